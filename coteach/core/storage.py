"""Where a run's files lie: a `Path` on a disk, or a `CloudPath`, which has the same few methods."""

import errno
import posixpath
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, BinaryIO

from pydantic import PlainSerializer, PlainValidator

from coteach.core.cloud_clients import AZURE, S3, SCHEMES, as_our_uri, connect
from coteach.core.errors import InputError

LITTER = {"__MACOSX", "$RECYCLE.BIN", "System Volume Information", "@eaDir", "#recycle", "_temporary"}
UPLOAD_BYTES = 16 << 20


class StorageError(OSError):
    """A cloud's storage refused a request or did not answer, after its client's own retries."""


def is_visible(name: str) -> bool:
    """False for hidden files, and for what macOS, Windows, Synology and Spark leave beside the real ones."""
    return not name.startswith(".") and name not in LITTER


def is_storage_fault(error: BaseException) -> bool:
    """Whether the storage is to blame, so that the same work can succeed once that is mended."""
    is_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
    return is_full or isinstance(error, StorageError)


@dataclass(frozen=True)
class CloudPath:
    """`path` is bucket/key, and `options` follow the URI's `?`, such as `region=eu-west-1`.

    Credentials come from each cloud's usual variables, files and roles.
    """

    path: str
    options: str = ""
    is_input: bool = False
    """Whether it is the user's data. Its text then omits the options, and a failure is an `InputError`,
    which cannot pass for a missing image and be cached as one."""
    scheme: str = S3

    def __str__(self) -> str:
        return f"{self.scheme}{self.path}" + (
            f"?{self.options}" if self.options and not self.is_input else ""
        )

    def __truediv__(self, relative: str) -> "CloudPath":
        return replace(self, path=posixpath.normpath(f"{self.path}/{relative}"))

    @property
    def parent(self) -> "CloudPath":
        return replace(self, path=posixpath.dirname(self.path))

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    def exists(self) -> bool:
        with self.connected() as cloud:
            return cloud.get_file_info(self.path).type.name != "NotFound"

    def is_folder(self) -> bool:
        with self.connected() as cloud:
            return cloud.get_file_info(self.path).type.name == "Directory"

    def children(self) -> dict[str, bool]:
        """The visible names in this folder, each with whether it is a folder."""
        return {name: not is_file for name, is_file in self._list(recursive=False)}

    def files(self, passed_over: Callable[[str], None] = lambda link: None) -> Iterator[str]:
        """The relative path of every visible file below this folder. A bucket has no links to pass over."""
        return (name for name, is_file in self._list(recursive=True) if is_file)

    def count_hidden(self) -> int:
        """The files below this folder that `files` leaves out for their names, or for their folders'."""
        return sum(is_file for _, is_file in self._list(recursive=True, visible=False))

    def open(self) -> BinaryIO:
        with self.connected() as cloud:
            return cloud.open_input_file(self.path)

    def read(self) -> bytes:
        """The content of a file that nobody is replacing, in one request fewer than `read_bytes`."""
        with self.connected() as cloud, cloud.open_input_file(self.path) as file:
            return file.read()

    def read_bytes(self) -> bytes:
        """PyArrow asks for the size and then for so many bytes, by when the object may be a longer one."""
        while True:
            with self.connected() as cloud, cloud.open_input_file(self.path) as file:
                content = file.read()
                if _version(cloud.open_input_file(self.path)) == _version(file):
                    return content

    def write_bytes(self, content: bytes) -> None:
        with self._replacing() as file:
            file.write(content)

    def upload(self, source: Path) -> None:
        with source.open("rb") as content, self._replacing() as file:
            shutil.copyfileobj(content, file, UPLOAD_BYTES)

    @contextmanager
    def _replacing(self) -> Iterator[BinaryIO]:
        """Readers see the old object or the whole new one. On Azure, PyArrow would first empty it."""
        draft = self.parent / f".{self.name}.{uuid.uuid4().hex}.partial" if self.scheme == AZURE else self
        with self.connected() as cloud:
            with cloud.open_output_stream(draft.path, compression=None) as file:
                yield file
            if draft is not self:
                cloud.copy_file(draft.path, self.path)
                cloud.delete_file(draft.path)

    def unlink(self, missing_ok: bool = False) -> None:
        with suppress(*[FileNotFoundError] * missing_ok), self.connected() as cloud:
            cloud.delete_file(self.path)

    @contextmanager
    def connected(self) -> Iterator[Any]:
        """PyArrow's file system for the bucket."""
        try:
            yield connect(self.scheme, self.path.partition("/")[0], self.options)
        except FileNotFoundError:
            raise FileNotFoundError(errno.ENOENT, "No such file or directory", str(self)) from None
        except (OSError, ValueError) as error:
            if self.is_input:
                raise InputError(f"Cannot read {self}: {error}") from None
            raise StorageError(f"Cannot use {self}: {error}") from None

    def _list(self, recursive: bool, visible: bool = True) -> Iterator[tuple[str, bool]]:
        from pyarrow.fs import FileSelector

        with self.connected() as cloud:
            entries = cloud.get_file_info(FileSelector(self.path, recursive=recursive))
        for entry in entries:
            relative = entry.path[len(self.path) + 1 :]
            if all(map(is_visible, relative.split("/"))) == visible:
                yield relative, entry.is_file


def _version(file: Any) -> list[bytes]:
    return [value for key, value in file.metadata().items() if key.lower() == "etag"]


def location_of(text: str | Path | CloudPath) -> Path | CloudPath:
    if not (uri := as_our_uri(str(text))).startswith(SCHEMES):
        return Path(uri)
    scheme, separator, rest = uri.partition("://")
    path, _, options = rest.partition("?")
    return CloudPath(path.rstrip("/"), options, scheme=scheme + separator)


Location = Annotated[
    Path | CloudPath, PlainValidator(location_of), PlainSerializer(str, return_type=str, when_used="json")
]


def files_in(folder: Location) -> list[Location]:
    """The files directly in a folder, and none if there is no such folder."""
    if isinstance(folder, Path):
        return [file for file in folder.glob("*") if file.is_file()]
    from pyarrow.fs import FileSelector

    with folder.connected() as cloud:
        entries = cloud.get_file_info(FileSelector(folder.path, allow_not_found=True))
    return [folder / entry.base_name for entry in entries if entry.is_file]


def remove_folder(folder: Location) -> None:
    """With all that it holds."""
    with suppress(FileNotFoundError):
        if isinstance(folder, CloudPath):
            with folder.connected() as cloud:
                cloud.delete_dir(folder.path)
        else:
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def on_disk(file: Location) -> Iterator[Path]:
    """The file itself, or a temporary copy under the same name, for libraries that need a path."""
    if isinstance(file, Path):
        yield file
        return
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, file.name).write_bytes(file.read_bytes())
        yield Path(scratch, file.name)
