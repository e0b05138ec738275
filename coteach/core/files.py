"""Rules for everything that coteach stores: writes are atomic, and formats have versions."""

import hashlib
import io
import json
import os
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError

from coteach.core.migrations import MIGRATIONS, Document
from coteach.core.storage import CloudPath, Location


class FormatError(ValueError):
    """A stored file is damaged, or was written by a newer release."""


class DamagedError(FormatError):
    """A stored file is cut short, or is not ours."""

    @classmethod
    def of(cls, file: object, cause: object, remedy: str) -> "DamagedError":
        return cls(f"{file} was not written by coteach, or is damaged ({cause}). {remedy}")


RUN_AGAIN = "If its run has not finished, the run's command makes it again. Otherwise restore it from a copy."


def migrated(document: Document, found: int, current: int, origin: object, kind: str = "") -> Document:
    """The document in the current format. `kind` is its key in `MIGRATIONS`."""
    if found > current:
        raise FormatError(
            f"{origin} has format {found}, and this release of coteach reads formats up to {current}. "
            "Upgrade coteach."
        )
    for number, migration in sorted(MIGRATIONS.get(kind, {}).items()):
        if found <= number:
            document = migration(document)
    return document | {"format": current}


def digest(content: str | bytes, length: int = 20) -> str:
    """The start of its SHA-256, in hexadecimal."""
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()[:length]


def read_array(path: Location) -> np.ndarray:
    """A `.npy` file of a run."""
    try:
        return np.load(io.BytesIO(path.read_bytes()))
    except (ValueError, EOFError) as error:
        raise DamagedError.of(path, "it is no whole array", RUN_AGAIN) from error


def write_array(path: Location, array: np.ndarray) -> None:
    np.save(content := io.BytesIO(), array)
    write_atomically(path, content.getvalue())


def save_arrays(path: Location, format: int, arrays: Mapping[str, np.ndarray]) -> None:
    """A few named arrays and their format, as one safetensors file."""
    contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    write_atomically(path, safetensors.numpy.save({"format": np.array([format]), **contiguous}))


def load_arrays(path: Location, format: int, kind: str = "") -> dict[str, np.ndarray]:
    try:
        arrays = safetensors.numpy.load(path.read_bytes())
    except SafetensorError as error:
        raise DamagedError.of(path, error, RUN_AGAIN) from None
    return migrated(arrays, int(arrays["format"][0]), format, path, kind)


def write_atomically(path: Location, content: bytes) -> None:
    """Readers see the old file or the whole new one, whenever the writer is killed."""
    if isinstance(path, CloudPath):
        path.write_bytes(content)
        return
    with drafted(path) as draft:
        draft.write_bytes(content)


@contextmanager
def drafted(path: Location) -> Iterator[Path]:
    """A file on a disk to write, which then replaces `path` atomically."""
    if isinstance(path, CloudPath):
        with tempfile.TemporaryDirectory() as scratch:
            yield (draft := Path(scratch, path.name))
            path.upload(draft)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        yield draft
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        if error.filename in (None, str(draft)):
            error.filename = str(path)
        raise
    finally:
        draft.unlink(missing_ok=True)


class Stored(BaseModel):
    """A JSON document with a version. A subclass gives its own as the default of `format`."""

    format: int
    kind: ClassVar[str] = ""
    """Its key in `MIGRATIONS`, if it has any."""
    remedy: ClassVar[str] = "Restore it from a copy."
    """What the user can do about a damaged file."""

    def save(self, path: Location) -> None:
        write_atomically(path, self.model_dump_json(indent=1).encode())

    @classmethod
    def read(cls, path: Location) -> Self:
        return cls.parse(path.read_bytes(), path)

    @classmethod
    def parse(cls, text: str | bytes, origin: Location) -> Self:
        current = cls.model_fields["format"].default
        try:
            if (found := Stored.model_validate_json(text).format) == current:
                return cls.model_validate_json(text)
            return cls.model_validate(migrated(json.loads(text), found, current, origin, cls.kind))
        except ValidationError as error:
            problem = error.errors()[0]
            detail = ": ".join([*map(str, problem["loc"]), problem["msg"]])
            raise DamagedError.of(origin, detail, cls.remedy) from None
        except KeyError as error:
            raise DamagedError.of(origin, f"it lacks {error}", cls.remedy) from None
