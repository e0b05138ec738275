"""Where a run's files lie: a `Path` on a disk, or an `S3Path`, which has the part of its interface we use."""

import errno
import posixpath
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import parse_qsl, quote, urlencode

from pydantic import BaseModel, PlainSerializer, PlainValidator, PositiveFloat, PositiveInt, ValidationError

S3 = "s3://"


class StorageError(OSError):
    """S3 refused a request or did not answer, after its client's own retries."""


class S3Options(BaseModel):
    """What an `s3://` URI may end in, beside PyArrow's own options."""

    request_timeout: PositiveFloat = 60
    connect_timeout: PositiveFloat = 10
    max_attempts: PositiveInt = 12
    """The waits between them grow to 20 s, and add up to about two minutes."""
    anonymous: bool = False
    force_virtual_addressing: bool = False


ONLY_IN_A_URI = {"smart_defaults", "tls_ca_dir_path", "tls_verify_certificates"}


def is_storage_fault(error: BaseException) -> bool:
    """Whether the storage is to blame, so that the same work can succeed once that is mended."""
    is_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
    return is_full or isinstance(error, StorageError)


@cache
def connect(bucket: str, options: str) -> Any:
    """PyArrow's file system, with patient defaults. It takes those only as arguments, and not from a URI."""
    from pyarrow.fs import AwsStandardS3RetryStrategy, FileSystem, S3FileSystem

    given = dict(parse_qsl(options, keep_blank_values=True))
    ours = {name: given.pop(name) for name in S3Options.model_fields if name in given}
    try:
        arguments = S3Options.model_validate(ours).model_dump()
    except ValidationError as error:
        raise ValueError("{loc[0]}: {msg}".format_map(error.errors()[0])) from None
    # A small file then takes one request, where a multipart upload takes three.
    query = urlencode({"allow_delayed_open": "true"} | given, quote_via=quote)
    impatient = FileSystem.from_uri(f"{S3}{bucket}?{query}")[0]
    if only_in_a_uri := given.keys() & ONLY_IN_A_URI:
        if ours:
            raise ValueError(f"PyArrow cannot take both {min(only_in_a_uri)} and {min(ours)}")
        return impatient
    # The arguments with which it would be unpickled, which hold the region that it has looked up.
    from_uri = {name: value for name, value in impatient.__reduce__()[1][0].items() if value}
    arguments = from_uri | arguments
    attempts = arguments.pop("max_attempts")
    _check_reachable(S3FileSystem(**arguments, retry_strategy=AwsStandardS3RetryStrategy(2)), bucket)
    return S3FileSystem(**arguments, retry_strategy=AwsStandardS3RetryStrategy(attempts))


def _check_reachable(s3: Any, bucket: str) -> None:
    """A mistyped address must fail in seconds. Any answer of a server passes, since it may be busy."""
    try:
        s3.get_file_info(bucket)
    except OSError as error:
        if re.search(r"curlCode: [67],", str(error)):  # No such host, or no connection.
            raise


@dataclass(frozen=True)
class S3Path:
    """`path` is bucket/key, and `options` are PyArrow's, such as `region=eu-west-1`."""

    path: str
    options: str = ""

    def __str__(self) -> str:
        return f"{S3}{self.path}" + (f"?{self.options}" if self.options else "")

    def __truediv__(self, relative: str) -> "S3Path":
        return S3Path(f"{self.path}/{relative}", self.options)

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    def exists(self) -> bool:
        with self.connected() as s3:
            return s3.get_file_info(self.path).type.name != "NotFound"

    def read_bytes(self) -> bytes:
        """PyArrow asks for the size and then for so many bytes, by when the object may be a longer one."""
        while True:
            with self.connected() as s3, s3.open_input_file(self.path) as file:
                content = file.read()
                if s3.open_input_file(self.path).metadata()["ETag"] == file.metadata()["ETag"]:
                    return content

    def write_bytes(self, content: bytes) -> None:
        """Atomic, like every write to S3."""
        with self.connected() as s3, s3.open_output_stream(self.path, compression=None) as file:
            file.write(content)

    def unlink(self, missing_ok: bool = False) -> None:
        with suppress(*[FileNotFoundError] * missing_ok), self.connected() as s3:
            s3.delete_file(self.path)

    @contextmanager
    def connected(self) -> Iterator[Any]:
        """PyArrow's file system for the bucket."""
        try:
            yield connect(self.path.partition("/")[0], self.options)
        except FileNotFoundError:
            raise FileNotFoundError(errno.ENOENT, "No such file or directory", str(self)) from None
        except (OSError, ValueError) as error:
            raise StorageError(f"Cannot use {self}: {error}") from None


def location_of(text: str | Path | S3Path) -> Path | S3Path:
    if not str(text).startswith(S3):
        return Path(str(text))
    path, _, options = str(text).removeprefix(S3).partition("?")
    return S3Path(path.rstrip("/"), options)


Location = Annotated[
    Path | S3Path, PlainValidator(location_of), PlainSerializer(str, return_type=str, when_used="json")
]


def files_in(folder: Location) -> list[Location]:
    """Those directly in it, and none if there is no such folder."""
    if isinstance(folder, Path):
        return [file for file in folder.glob("*") if file.is_file()]
    from pyarrow.fs import FileSelector

    with folder.connected() as s3:
        entries = s3.get_file_info(FileSelector(folder.path, allow_not_found=True))
    return [folder / entry.base_name for entry in entries if entry.is_file]


def remove_folder(folder: Location) -> None:
    """With all that it holds."""
    with suppress(FileNotFoundError):
        if isinstance(folder, S3Path):
            with folder.connected() as s3:
                s3.delete_dir(folder.path)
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
