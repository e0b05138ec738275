"""The contract of a reader."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol


class Sample(NamedTuple):
    id: str
    """The image's path as the user knows it."""
    label: str | None
    """The name of its class, or None where the label is blank."""
    encoded: bytes
    """The image file's content. Empty when there is none to read."""


class Source(Protocol):
    """One split of the user's data. Construction refuses what is plainly not such a split."""

    @property
    def declared_classes(self) -> Sequence[str]:
        """The order of the classes, if the format records one."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Sample]:
        """The same samples in the same order every time, without holding them all in memory."""
