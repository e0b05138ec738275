"""How large the user's images are, and at which size they are stored and cropped."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Self

import numpy as np

from coteach.core.errors import InputError
from coteach.data.decoding import DecodeError, is_deep_grey, open_picture, opening
from coteach.data.grey_range import measure_grey_range
from coteach.data.source import Sample, Source, read_content

IMAGES_TO_MEASURE, DEEP_IMAGES_TO_MEASURE = 50, 500
# Parquet cannot skip to a row, so a sample of all of a huge table would read all of it.
ROWS_TO_SAMPLE_FROM = 20_000
SMALLEST_SIDE, LARGEST_SIDE = 8, 1024
# Images up to this side are augmented by shifting. Larger ones are stored with a margin (256 for 224).
LARGEST_UNCROPPED_SIDE, USUAL_MARGIN = 64, 8 / 7
# A central square leaves out a third of a camera's 3:2, which seldom matters, and 44% of a screen's 16:9.
ELONGATED_FROM, SHARE_THAT_NEEDS_THE_WHOLE = 1.6, 0.25
SMALLEST_COLOUR_PHOTOGRAPH, SMALLEST_GREY_PHOTOGRAPH = 32, 64
# Below this, the teacher's view of the pixels holds about all that there is.
SMALLEST_SIDE_FOR_AN_ENCODER = 20


def sample_of(source: Source, count: int = IMAGES_TO_MEASURE) -> Iterator[Sample]:
    """A few of its images, evenly spread."""
    wanted = np.zeros(len(source), bool)
    wanted[np.linspace(0, min(len(source), ROWS_TO_SAMPLE_FROM) - 1, count).astype(int)] = True
    return islice(source.select(wanted), int(wanted.sum()))


@dataclass(frozen=True)
class ImageStatistics:
    """What a sample of the training images is like."""

    typical: int
    """The median of their shorter sides."""
    largest: int
    longest: int = 0
    """The largest of their longer sides."""
    elongated_share: float = 0
    has_colour: bool = True
    grey_range: tuple[float, float] | None = None
    """If deep grey images need another than their files'."""
    with_pages: str | None = None
    """The id of an image with several pages or frames, if there is one."""

    @property
    def are_photographs(self) -> bool:
        return self.typical >= (SMALLEST_COLOUR_PHOTOGRAPH if self.has_colour else SMALLEST_GREY_PHOTOGRAPH)

    @property
    def suit_an_encoder(self) -> bool:
        """Whether they get the default pretrained encoder."""
        return self.typical >= SMALLEST_SIDE_FOR_AN_ENCODER

    @property
    def lose_much_by_cropping(self) -> bool:
        return self.elongated_share >= SHARE_THAT_NEEDS_THE_WHOLE

    @classmethod
    def measure(cls, train: Source) -> Self:
        shapes, has_colour, has_depth, with_pages, problem = [], False, False, None, ""
        for sample in sample_of(train):
            try:
                picture = open_picture(encoded := read_content(sample.content), LARGEST_SIDE)
                with opening(encoded) as file:  # A camera's JPEG can have a preview as its second frame.
                    has_depth = has_depth or is_deep_grey(file)
                    has_pages = file.format in ("TIFF", "GIF", "WEBP", "PNG") and getattr(
                        file, "is_animated", False
                    )
                    has_pages = has_pages or file.info.get("frames", 1) > 1
                    with_pages = with_pages or (sample.id if has_pages else None)
            except DecodeError as error:
                problem = problem or f"{sample.id} ({error})"
            else:
                shapes.append(sorted(picture.size))
                has_colour = has_colour or bool(np.ptp(np.asarray(picture), axis=2).any())
        sides = [max(SMALLEST_SIDE, short) for short, _ in shapes]
        if not sides:
            hint = " A table's paths start from its own folder, or from data.image_root." * (
                "there is no file" in problem
            )
            raise InputError(
                f"None of {min(len(train), IMAGES_TO_MEASURE)} train images can be read. "
                f"For example: {problem}.{hint}"
            )
        elongated = statistics.fmean(long >= ELONGATED_FROM * short for short, long in shapes)
        longest = max(long for _, long in shapes)
        grey_range = measure_grey_range(sample_of(train, DEEP_IMAGES_TO_MEASURE)) if has_depth else None
        return cls(
            statistics.median_low(sides), max(sides), longest, elongated, has_colour, grey_range, with_pages
        )

    def warnings(self, fit: str) -> Iterator[str]:
        if self.with_pages:
            yield f"Only the first page of an image is read, and {self.with_pages} has several."
        if fit == "crop" and self.lose_much_by_cropping:
            yield (
                f"A central crop cuts off over a third of {self.elongated_share:.0%} of the pictures. "
                "--set data.fit=squash or pad keeps them whole."
            )


@dataclass(frozen=True)
class Sizes:
    stored: int
    crop: int
    input: int
    """What the backbone sees. If larger than the crop, the device enlarges each batch."""

    @classmethod
    def for_input(
        cls, size: int, sides: ImageStatistics, margin: float = USUAL_MARGIN, is_whole: bool = False
    ) -> Self:
        """A picture that `is_whole` has no margin to crop from."""
        largest = max(sides.largest, sides.longest) if is_whole else sides.largest
        # Storing 32-pixel images at 256 would take 64 times the disk, and add nothing.
        if 2 * largest <= size:
            return cls(largest, largest, size)
        return cls(size if is_whole or size <= LARGEST_UNCROPPED_SIDE else round(size * margin), size, size)
