"""Where users' data lies: a `LocalPlace` or a `CloudPath`, which are read in the same way."""

import errno
import heapq
import os
import posixpath
import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

from coteach.core.cloud_clients import AZURE_DATA_LAKE, SCHEMES
from coteach.core.errors import InputError
from coteach.core.storage import CloudPath, is_visible, location_of

# Of one image's file, which is read whole. The largest picture takes less with no compression.
MAX_FILE_BYTES = 1 << 30
TOO_LARGE = "larger than the limit of 1 GB"


@dataclass(frozen=True)
class LocalPlace:
    """A file or folder on a disk. It is plain text, since `pathlib` is too slow for a million files."""

    path: str

    def __str__(self) -> str:
        return self.path

    def __truediv__(self, relative: str) -> "LocalPlace":
        return LocalPlace(f"{self.path}/{relative}")

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> "LocalPlace":
        return LocalPlace(posixpath.dirname(self.path) or ".")

    def exists(self) -> bool:
        return os.path.exists(self.path)  # noqa: PTH110  (`Path.exists` raises on a name that is too long.)

    def is_folder(self) -> bool:
        return Path(self.path).is_dir()

    def children(self) -> dict[str, bool]:
        """The visible names in this folder, each with whether it is a folder."""
        with os.scandir(self.path) as entries:
            return {entry.name: _is_folder(entry) for entry in entries if is_visible(entry.name)}

    def files(self, passed_over: Callable[[str], None] = lambda link: None) -> Iterator[str]:
        """The relative path of every visible file below this folder, in no particular order.

        Each folder is read once, under the path with the fewest links, and no link is followed upwards.
        `passed_over` is told of each link that is not followed.
        """
        top = Path(self.path).absolute()
        done = {folder.resolve() for folder in Path(os.path.normpath(top)).parents} | set(
            top.resolve().parents
        )
        done.discard(top.resolve())
        waiting = [(0, 0, "")]  # The links on the way to a folder, its depth, and its relative path.
        while waiting:
            links, depth, prefix = heapq.heappop(waiting)
            folder = top / prefix
            if (real := folder.resolve()) in done or (prefix and real in folder.parent.resolve().parents):
                passed_over(prefix.rstrip("/"))
                continue
            done.add(real)
            for name, is_folder in LocalPlace(str(folder)).children().items():
                if is_folder:
                    heapq.heappush(
                        waiting, (links + (folder / name).is_symlink(), depth + 1, f"{prefix}{name}/")
                    )
                else:
                    yield prefix + name

    def count_hidden(self) -> int:
        """The files below this folder that `files` leaves out for their names, or for their folders'."""
        count = 0
        for folder, _, names in os.walk(self.path):
            is_shown = all(map(is_visible, Path(folder).relative_to(self.path).parts))
            count += sum(not (is_shown and is_visible(name)) for name in names)
        return count

    def open(self) -> BinaryIO:
        return open(self.path, "rb", buffering=0)  # noqa: PTH123

    def read(self) -> bytes:
        with self.open() as file:
            if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
                raise OSError(errno.EFBIG, f"it is {TOO_LARGE}", self.path)
            return file.read()


Place = LocalPlace | CloudPath


def place_of(location: str | Path) -> Place:
    """From a path, or from `s3://bucket/key`, which may end in options: `?region=eu-west-1`."""
    found = location_of(location)
    return replace(found, is_input=True) if isinstance(found, CloudPath) else LocalPlace(str(location))


def follow(folder: Place, written: str) -> Place:
    """Where a path in a user's table leads from this folder. It may be absolute, or from Windows."""
    path = written.replace("\\", "/")
    if AZURE_DATA_LAKE.fullmatch(path):
        return place_of(path)
    for scheme in SCHEMES:
        if path.startswith(scheme):
            options = folder.options if isinstance(folder, CloudPath) and folder.scheme == scheme else ""
            return CloudPath(path.removeprefix(scheme), options, is_input=True, scheme=scheme)
    if "\0" in path:
        raise InputError(f"The path {written!r} holds a NUL character.")
    if re.match(r"\w+://", path):
        raise InputError(
            f"{written} is a URL. A table can name files on a disk, or by s3://, gs:// or az://."
        )
    return LocalPlace(path) if path.startswith("/") else folder / path


def read_any_spelling(file: Place) -> bytes:
    """The content, under this name or under its spelling on macOS or Linux."""
    try:
        return file.read()
    except FileNotFoundError:
        for spelling in {unicodedata.normalize(form, file.path) for form in ("NFC", "NFD")} - {file.path}:
            if (respelled := replace(file, path=spelling)).exists():
                return respelled.read()
        raise


def exists_in_any_spelling(file: Place) -> bool:
    spellings = dict.fromkeys(
        [file.path, *(unicodedata.normalize(form, file.path) for form in ("NFC", "NFD"))]
    )
    return any(replace(file, path=spelling).exists() for spelling in spellings)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A link to itself, say. It is then reported as a file that cannot be read.
        return False
