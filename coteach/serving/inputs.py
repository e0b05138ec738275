"""The images that `predict` is given: files, folders, tables, PIL images and arrays. No label is read."""

import io
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from coteach.core.errors import InputError
from coteach.core.places import place_of
from coteach.data.chunks import square_chunk
from coteach.data.decoding import DecodeError, Framing
from coteach.data.parallel import start_decoding_pool
from coteach.data.readers import suffixes
from coteach.data.readers.columns import TableOptions
from coteach.data.readers.folders import file_id, images_in
from coteach.data.readers.layouts import SHARDS, open_split
from coteach.data.sizes import ImageStatistics
from coteach.data.source import Content, Source

Input = str | os.PathLike[str] | bytes | bytearray | Image.Image | np.ndarray
"""A path, an image file's content, or a picture."""

# With fewer images, measuring them takes longer than helpers could save.
MIN_IMAGES_TO_MEASURE = 200


def as_inputs(images: Any) -> list[Input]:
    """One input or several. An array of numbers is one picture, unless it has four dimensions."""
    is_numbers = isinstance(images, np.ndarray) and images.dtype.kind in "biuf"
    is_one = isinstance(images, str | bytes | bytearray | os.PathLike) or hasattr(images, "columns")
    return (
        [images]
        if is_one or (is_numbers and images.ndim != 4) or not isinstance(images, Iterable)
        else list(images)
    )


@contextmanager
def squares_of(
    images: Source, size: int, framing: Framing, give_way: bool
) -> Iterator[Iterator[tuple[str, bytes | DecodeError]]]:
    """Each image's id and pixels, in order. Other processes decode, if there is enough to do."""
    side = size
    if len(images) >= MIN_IMAGES_TO_MEASURE:
        with suppress(InputError):
            side = ImageStatistics.measure(images).typical
    with start_decoding_pool(len(images), side, give_way=give_way) as helpers:
        chunks = helpers.map(partial(square_chunk, size=size, framing=framing), images.contents(), size)
        yield zip(images.ids.to_pylist(), chain.from_iterable(chunks), strict=True)


def open_images(
    inputs: Sequence[Input], image_column: str | None = None, image_root: str | None = None
) -> Source:
    """Ids are as in `label_issues.csv`. With several inputs, a folder's or table's begin with its path."""
    options = TableOptions(
        image_column, image_root=place_of(image_root) if image_root else None, to_predict=True
    )
    opened = [_open(item, number, options) for number, item in enumerate(inputs)]
    sources = [source for source, _ in opened]
    ids = [prefix * (len(opened) > 1) + id for source, prefix in opened for id in source.ids.to_pylist()]

    def contents() -> Iterator[Content]:
        return chain.from_iterable(source.contents() for source in sources)

    return Source.of("the images", ids, [None] * len(ids), contents)


def tables_within(paths: Sequence[str]) -> Iterator[str]:
    """The files that stand for a folder which has no image of its own."""
    for place in map(place_of, paths):
        if place.exists() and place.is_folder() and not images_in(place, files := list(place.files())):
            yield from (str(place / file) for file in files)


def _open(item: Input, number: int, options: TableOptions) -> tuple[Source, str]:
    """One input's images, and the prefix that tells its ids from those of other inputs."""
    if isinstance(item, bytes | bytearray):
        return Source.of(number, [f"#{number}"], [None], lambda: [bytes(item)]), ""
    if isinstance(item, Image.Image | np.ndarray):
        picture = item if isinstance(item, Image.Image) else _checked(item, number)
        return Source.of(number, [f"#{number}"], [None], lambda: [_as_file(picture)]), ""
    if not isinstance(item, str | os.PathLike):
        raise InputError(
            f"An image must be a path or an image file's bytes, "
            f"a PIL image or a NumPy array, not {type(item).__name__}."
        )
    place = place_of(os.fspath(item))
    if not place.exists():
        raise InputError(f"{place} does not exist.")
    prefix = file_id(f"{str(place).rstrip('/')}/")
    if not place.is_folder():
        if place.name.lower().endswith(suffixes.MANIFESTS + SHARDS):
            return open_split(place, options), prefix
        return Source.of(place, [file_id(str(place))], [None], lambda: [place]), ""
    files = list(place.files())
    if not (images := images_in(place, files)):
        return open_split(place, options), prefix
    if shards := [file for file in files if file.lower().endswith(suffixes.PARQUET)]:
        raise InputError(
            f"{place} holds image files, such as {images[0]}, and Parquet, such as {shards[0]}. "
            "Name the files or folders that you mean."
        )
    ids = list(map(file_id, images))
    return Source.of(place, ids, [None] * len(ids), lambda: (place / image for image in images)), prefix


def _checked(pixels: np.ndarray, number: int) -> np.ndarray:
    """Floats are refused, since their range and any normalisation would have to be guessed."""
    is_shaped = pixels.size and (pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in (1, 3, 4)))
    if pixels.dtype != np.uint8 or not is_shaped:
        raise InputError(
            f"Image #{number} is {pixels.dtype} of shape {list(pixels.shape)}. An array must be uint8, and "
            "[height, width] or [height, width, channels] with 1, 3 (RGB) or 4 channels."
        )
    return pixels[:, :, 0] if pixels.shape[2:] == (1,) else pixels


def _as_file(picture: Image.Image | np.ndarray) -> bytes:
    """Uncompressed. The one decoder then treats it as it would the picture's own file."""
    picture = (
        ImageOps.exif_transpose(picture) if isinstance(picture, Image.Image) else Image.fromarray(picture)
    )
    if not picture.mode.startswith(("I", "F")):
        picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
    picture.info.clear()
    picture.save(file := io.BytesIO(), "TIFF")
    return file.getvalue()
