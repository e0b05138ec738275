"""How large the user's images are, and at which size they are stored and cropped."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Self

import numpy as np

from orchestrator.errors import InputError
from orchestrator.ingest.decoding import DecodeError, open_picture
from orchestrator.ingest.source import Sample, Source, read_content

IMAGES_TO_MEASURE = 50
# Parquet cannot skip to a row, so a sample of all of a huge table would read all of it.
ROWS_TO_SAMPLE_FROM = 20_000
SMALLEST_SIDE, LARGEST_SIDE = 8, 1024
# Images up to this side are augmented by shifting. Larger ones are stored with a margin (256 for 224).
LARGEST_UNCROPPED_SIDE = 64


def sample_of(source: Source) -> Iterator[Sample]:
    """A few of its images, evenly spread."""
    wanted = np.zeros(len(source), bool)
    wanted[np.linspace(0, min(len(source), ROWS_TO_SAMPLE_FROM) - 1, IMAGES_TO_MEASURE).astype(int)] = True
    return islice(source.select(wanted), int(wanted.sum()))


@dataclass(frozen=True)
class Sides:
    """The shorter side of a sample of the training images."""

    typical: int
    largest: int

    @classmethod
    def measure(cls, train: Source) -> Self:
        sides, problem = [], ""
        for sample in sample_of(train):
            try:
                sides.append(
                    max(SMALLEST_SIDE, min(open_picture(read_content(sample.content), LARGEST_SIDE).size))
                )
            except DecodeError as error:
                problem = problem or f"{sample.id} ({error})"
        if not sides:
            raise InputError(
                f"None of {min(len(train), IMAGES_TO_MEASURE)} train images can be read. "
                f"For example: {problem}. "
                "A table's paths start from its own folder, or from data.image_root."
            )
        return cls(statistics.median_low(sides), max(sides))


@dataclass(frozen=True)
class Sizes:
    stored: int
    crop: int
    input: int
    """What the backbone sees. If larger than the crop, the device enlarges each batch."""

    @classmethod
    def for_input(cls, size: int, sides: Sides) -> Self:
        # Storing 32-pixel images at 256 would take 64 times the disk, and add nothing.
        if 2 * sides.largest <= size:
            return cls(sides.largest, sides.largest, size)
        return cls(size if size <= LARGEST_UNCROPPED_SIDE else round(size * 8 / 7), size, size)
