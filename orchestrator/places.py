"""Where users' data lies: a file or folder on a disk, or on S3, behind one small interface."""

import heapq
import os
import posixpath
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from orchestrator.errors import InputError
from trainables.storage import S3, connect

LITTER = {"__MACOSX", "$RECYCLE.BIN", "System Volume Information", "@eaDir", "#recycle", "_temporary"}


def place_of(location: str | Path) -> "Place":
    """From a path, or from `s3://bucket/key`, which may end in PyArrow's options: `?region=eu-west-1`."""
    location = str(location)
    if location.startswith(S3):
        path, _, options = location.removeprefix(S3).partition("?")
        return S3Place(path.rstrip("/"), options)
    return LocalPlace(location)


def is_visible(name: str) -> bool:
    """False for hidden files, and for what macOS, Windows, Synology and Spark leave beside the real ones."""
    return not name.startswith(".") and name not in LITTER


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A link to itself, say. It is then reported as a file that cannot be read.
        return False


@dataclass(frozen=True)
class Place(ABC):
    """Plain text, not `pathlib`, which is too slow for a million files."""

    path: str

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> "Place":
        return self._at(posixpath.dirname(self.path))

    def __truediv__(self, relative: str) -> "Place":
        return self._at(f"{self.path}/{relative}")

    def follow(self, written: str) -> "Place":
        """Where a path in a user's table leads from this folder. It may be absolute, or from Windows."""
        path = written.replace("\\", "/")
        if path.startswith(S3):
            return S3Place(path.removeprefix(S3), self.options if isinstance(self, S3Place) else "")
        if "\0" in path:
            raise InputError(f"The path {written!r} holds a NUL character.")
        if re.match(r"\w+://", path):
            raise InputError(f"{written} is a URL. A table can name files on a disk or on S3.")
        return LocalPlace(path) if path.startswith("/") else self / path

    def read(self) -> bytes:
        """The content, under this name or under its spelling on macOS or Linux."""
        try:
            return self._read()
        except FileNotFoundError:
            for spelling in {unicodedata.normalize(form, self.path) for form in ("NFC", "NFD")} - {self.path}:
                if self._at(spelling).exists():
                    return self._at(spelling)._read()
            raise

    def _read(self) -> bytes:
        with self.open() as file:
            return file.read()

    @abstractmethod
    def _at(self, path: str) -> "Place": ...

    @abstractmethod
    def exists(self) -> bool: ...

    @abstractmethod
    def is_folder(self) -> bool: ...

    @abstractmethod
    def children(self) -> dict[str, bool]:
        """The visible names in this folder, each with whether it is a folder."""

    @abstractmethod
    def files(self, passed_over: Callable[[str], None] = lambda link: None) -> Iterator[str]:
        """The relative path of every visible file below this folder, in no particular order.

        `passed_over` is told of each link that is not followed.
        """

    @abstractmethod
    def open(self) -> BinaryIO: ...


@dataclass(frozen=True)
class LocalPlace(Place):
    def __str__(self) -> str:
        return self.path

    def _at(self, path: str) -> Place:
        return LocalPlace(path)

    def exists(self) -> bool:
        return os.path.exists(self.path)  # noqa: PTH110  (`Path.exists` raises on a name that is too long.)

    def is_folder(self) -> bool:
        return Path(self.path).is_dir()

    def children(self) -> dict[str, bool]:
        with os.scandir(self.path) as entries:
            return {entry.name: _is_folder(entry) for entry in entries if is_visible(entry.name)}

    def files(self, passed_over: Callable[[str], None] = lambda link: None) -> Iterator[str]:
        """Each folder is read once, under the path with the fewest links. No link is followed upwards."""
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

    def open(self) -> BinaryIO:
        return open(self.path, "rb", buffering=0)  # noqa: PTH123


@dataclass(frozen=True)
class S3Place(Place):
    """`path` is bucket/key. Credentials come from the usual AWS variables, files and roles."""

    options: str = ""

    def __str__(self) -> str:
        return f"{S3}{self.path}"

    def _at(self, path: str) -> Place:
        return S3Place(posixpath.normpath(path), self.options)

    def exists(self) -> bool:
        with self._connected() as s3:
            return s3.get_file_info(self.path).type.name != "NotFound"

    def is_folder(self) -> bool:
        with self._connected() as s3:
            return s3.get_file_info(self.path).type.name == "Directory"

    def children(self) -> dict[str, bool]:
        return {name: not is_file for name, is_file in self._list(recursive=False)}

    def files(self, passed_over: Callable[[str], None] = lambda link: None) -> Iterator[str]:
        return (name for name, is_file in self._list(recursive=True) if is_file)

    def open(self) -> BinaryIO:
        with self._connected() as s3:
            return s3.open_input_file(self.path)

    def _read(self) -> bytes:
        with self._connected():
            return super()._read()

    def _list(self, recursive: bool) -> Iterator[tuple[str, bool]]:
        from pyarrow.fs import FileSelector

        with self._connected() as s3:
            entries = s3.get_file_info(FileSelector(self.path, recursive=recursive))
        for entry in entries:
            relative = entry.path[len(self.path) + 1 :]
            if all(map(is_visible, relative.split("/"))):
                yield relative, entry.is_file

    @contextmanager
    def _connected(self) -> Iterator[Any]:
        """A failure of the service stops the work. It must not pass for a missing image, and be cached."""
        try:
            yield connect(self.path.partition("/")[0], self.options)
        except (FileNotFoundError, InputError):
            raise
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read {self}: {error}") from None
