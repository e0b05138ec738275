"""Rules for everything that coteach stores: writes are atomic, and formats have versions."""

import os
import uuid
from pathlib import Path


class FormatError(ValueError):
    """A stored file is damaged, or was written by a newer release."""


def write_atomically(path: Path, content: bytes) -> None:
    """Readers see the old file or the whole new one, whenever the writer is killed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def check_format(path: Path, found: object, supported: int) -> None:
    if found != supported:
        raise FormatError(
            f"{path} has format {found}, and this release of coteach reads format {supported}. "
            "Upgrade coteach."
        )
