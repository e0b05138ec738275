"""The contract of a reader: it returns a `Source`."""

import posixpath
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import compress
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from coteach.core.errors import InputError
from coteach.core.places import Place, read_any_spelling
from coteach.data.decoding import DecodeError

Content = bytes | Place
"""An image file's bytes, or where to read them."""

NO_LABEL = ("", "-1", "-1.0")
# Of a path or a label. No file system takes a longer path.
LONGEST_NAME = 32_767


class NoLabelsError(InputError):
    """There are images, but nothing that gives their classes."""


class Sample(NamedTuple):
    id: str
    label: str | None
    content: Content


@dataclass(frozen=True)
class Source:
    """One split of the user's data. Its ids and labels are known without reading any image."""

    origin: str
    """For messages: where it is."""
    ids: pa.Array
    """Each image's path as the user knows it."""
    labels: pa.Array
    """The name of each image's class, or null."""
    contents: Callable[[], Iterable[Content]]
    """The same images in the same order on every call, without holding them all in memory."""
    declared_classes: tuple[str, ...] = ()
    """The names that the format gives to the labels 0, 1, 2..., if it does."""
    splits: pa.Array | None = None
    """The cells of a table's split column, if it has one."""
    warnings: tuple[str, ...] = ()
    """What the reader had to choose, or left unread."""
    reading: Mapping[str, str] = field(default_factory=dict)
    """How it was understood: its `layout`, its columns, and every guess."""
    tables: tuple[Place, ...] = ()
    """The files that were read for it, beside the images' own."""
    holds_its_images: bool = False
    """Whether the images are inside those tables. Going through `contents` then reads them all."""
    rows_left_out: Counter[str] = field(default_factory=Counter)
    """By their reason."""
    annotators: pa.Array | None = None
    """Who gave each label, if the table says."""
    groups: pa.Array | None = None
    """The patient, scene or video of each image, or null. These names are never stored."""

    @classmethod
    def of(
        cls,
        origin: object,
        ids: Sequence[str],
        labels: Iterable[str | None],
        contents: Callable[[], Iterable[Content]],
        declared_classes: Sequence[str] = (),
        splits: Sequence[str | None] = (),
        annotators: Sequence[str | None] = (),
        groups: Sequence[object] = (),
    ) -> Self:
        names = pa.array(map(class_name, labels), pa.string(), size=len(ids))
        declared = tuple(class_name(name) or name for name in declared_classes)
        cells = pa.array(splits, pa.string()) if any(splits) else None
        paths = pa.array(ids, pa.string())
        for what, column in ("path", paths), ("label", names):
            if (row := pc.index(pc.greater(pc.utf8_length(column), LONGEST_NAME), True).as_py()) >= 0:
                raise InputError(
                    f"The {what} of image {row + 1:,} in {origin} is longer than the limit of "
                    f"{LONGEST_NAME:,} characters. Is that the right column?"
                )
        who = pa.array(annotators, pa.string()) if any(annotators) else None
        together = pa.array(map(_group_name, groups), pa.string()) if groups else None
        return cls(str(origin), paths, names, contents, declared, cells, annotators=who, groups=together)

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[Sample]:
        for id, label, content in zip(self.ids, self.labels, self.contents(), strict=True):
            yield Sample(id.as_py(), label.as_py(), content)

    def select(self, wanted: NDArray[np.bool_]) -> Self:
        return replace(
            self,
            ids=self.ids.filter(wanted),
            labels=self.labels.filter(wanted),
            contents=lambda: compress(self.contents(), wanted),
            annotators=None if self.annotators is None else self.annotators.filter(wanted),
            groups=None if self.groups is None else self.groups.filter(wanted),
            splits=None,
        )

    def warning(self, *texts: str) -> Self:
        return replace(self, warnings=self.warnings + texts)


@lru_cache(maxsize=1 << 16)
def class_name(label: str | None) -> str | None:
    """One spelling for a name, whether macOS or Linux wrote it. None for what means "unlabelled"."""
    name = unicodedata.normalize("NFC", label or "").strip()
    return None if name in NO_LABEL else name


def _group_name(cell: object) -> str | None:
    """pandas writes 12 as 12.0 when the column has a blank."""
    name = re.sub(r"^(-?\d+)\.0+$", r"\1", unicodedata.normalize("NFC", str(cell)).strip())
    return None if name in ("", "None", "nan") else name


def plain_id(id: str) -> str:
    """One spelling, whether Windows, macOS or Linux wrote the path."""
    return posixpath.normpath(unicodedata.normalize("NFC", id.strip()).replace("\\", "/"))


def read_content(content: Content) -> bytes:
    if isinstance(content, bytes):
        return content
    try:
        return read_any_spelling(content)
    except (FileNotFoundError, NotADirectoryError):
        raise DecodeError(f"there is no file {content}") from None
    except OSError as error:
        raise DecodeError(f"the file cannot be opened: {error.strerror}") from None


def is_among(ids: pa.Array, wanted: Collection[str]) -> NDArray[np.bool_]:
    return pc.is_in(ids, pa.array(wanted, pa.string())).to_numpy(zero_copy_only=False)
