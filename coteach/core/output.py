"""The file that a command's `--output` names."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

from coteach.core.errors import InputError
from coteach.core.storage import Location, location_of
from coteach.core.values import disk_or_cloud


def output_file(name: str, inputs: Iterable[str] = (), flag: str = "--output", *suffixes: str) -> Location:
    """Refuses it before the work, if writing would fail or destroy an input, or its suffix is wrong."""
    if suffixes and not name.partition("?")[0].lower().endswith(suffixes):
        raise InputError(f"{flag} must end in {' or '.join(suffixes)}.")
    try:
        file = location_of(disk_or_cloud(name))
    except ValueError as error:
        raise InputError(f"{flag} {error}.") from None
    if not isinstance(file, Path):
        if file in map(location_of, inputs):
            raise InputError(f"{flag} would overwrite the input {name}.")
        return file
    if file.exists() and not file.is_file():
        raise InputError(f"{flag} must be a plain file, and {file} is none.")
    if file.exists() and any(Path(item).exists() and file.samefile(item) for item in inputs):
        raise InputError(f"{flag} would overwrite the input {name}.")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=file.parent).close()
    except OSError as error:
        raise InputError(f"Cannot write {file}: {error.strerror}.") from None
    return file
