"""Rules for everything that coteach stores: writes are atomic, and formats have versions."""

import io
import json
import os
import uuid
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import BaseModel, ValidationError

from coteach.core.storage import Location, S3Path


class FormatError(ValueError):
    """A stored file is damaged, or was written by a newer release."""


class DamagedError(FormatError):
    """A stored file is cut short, or is not ours."""

    @classmethod
    def of(cls, file: object, cause: object, remedy: str) -> "DamagedError":
        return cls(f"{file} was not written by coteach, or is damaged ({cause}). {remedy}")


RUN_AGAIN = "If its run has not finished, the run's command makes it again. Otherwise restore it from a copy."

Document = dict[str, Any]
Migration = Callable[[Document], Document]


def migrated(
    document: Document, found: int, current: int, migrations: Mapping[int, Migration], origin: object
) -> Document:
    """The document in the current format. `migrations[n]` turns format n into n + 1.

    A format that only added fields with defaults needs none.
    """
    if found > current:
        raise FormatError(
            f"{origin} has format {found}, and this release of coteach reads formats up to {current}. "
            "Upgrade coteach."
        )
    for number in sorted(number for number in migrations if found <= number < current):
        document = migrations[number](document)
    return document | {"format": current}


def read_array(path: Location) -> np.ndarray:
    """A `.npy` file of a run."""
    try:
        return np.load(io.BytesIO(path.read_bytes()))
    except (ValueError, EOFError) as error:
        raise DamagedError.of(path, "it is no whole array", RUN_AGAIN) from error


def write_array(path: Location, array: np.ndarray) -> None:
    np.save(content := io.BytesIO(), array)
    write_atomically(path, content.getvalue())


def write_atomically(path: Location, content: bytes) -> None:
    """Readers see the old file or the whole new one, whenever the writer is killed."""
    if isinstance(path, S3Path):
        path.write_bytes(content)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


class Stored(BaseModel):
    """A JSON document with a version. A subclass gives its own as the default of `format`."""

    format: int
    migrations: ClassVar[Mapping[int, Migration]] = {}
    """By the format that each starts from. They run on reading, and the file stays as it is."""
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
            return cls.model_validate(migrated(json.loads(text), found, current, cls.migrations, origin))
        except ValidationError as error:
            problem = error.errors()[0]
            detail = ": ".join([*map(str, problem["loc"]), problem["msg"]])
            raise DamagedError.of(origin, detail, cls.remedy) from None
