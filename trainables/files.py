"""Rules for everything that coteach stores: writes are atomic, and formats have versions."""

import os
import uuid
from typing import Self

from pydantic import BaseModel, ValidationError

from trainables.storage import Location, S3Path


class FormatError(ValueError):
    """A stored file is damaged, or was written by a newer release."""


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

    def save(self, path: Location) -> None:
        write_atomically(path, self.model_dump_json(indent=1).encode())

    @classmethod
    def read(cls, path: Location) -> Self:
        return cls.parse(path.read_bytes(), path)

    @classmethod
    def parse(cls, text: str | bytes, origin: Location) -> Self:
        supported = cls.model_fields["format"].default
        try:
            if (found := Stored.model_validate_json(text).format) != supported:
                raise FormatError(
                    f"{origin} has format {found}, and this release of coteach reads format {supported}. "
                    "Upgrade coteach."
                )
            return cls.model_validate_json(text)
        except ValidationError as error:
            problem = error.errors()[0]
            detail = ": ".join([*map(str, problem["loc"]), problem["msg"]])
            raise FormatError(f"{origin} was not written by coteach, or is damaged ({detail}).") from None
