"""The images that `predict` is given: files, folders, manifests and Parquet. Labels are not read."""

import os
from collections.abc import Iterator, Sequence
from itertools import chain

from orchestrator.errors import InputError
from orchestrator.ingest.readers import parquet
from orchestrator.ingest.readers.columns import TableOptions
from orchestrator.ingest.readers.folders import file_id, image_files
from orchestrator.ingest.readers.layouts import MANIFESTS, open_split
from orchestrator.ingest.source import Content, Source
from stored_data.places import place_of

Input = str | os.PathLike[str] | bytes | bytearray
"""A path, or an image file's content."""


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
        if place.exists() and place.is_folder() and not image_files(files := list(place.files())):
            yield from (str(place / file) for file in files)


def _open(item: Input, number: int, options: TableOptions) -> tuple[Source, str]:
    """One input's images, and the prefix that tells its ids from those of other inputs."""
    if isinstance(item, bytes | bytearray):
        return Source.of(number, [f"#{number}"], [None], lambda: [bytes(item)]), ""
    if not isinstance(item, str | os.PathLike):
        raise InputError(f"An image must be a path or an image file's bytes, not {type(item).__name__}.")
    place = place_of(os.fspath(item))
    if not place.exists():
        raise InputError(f"{place} does not exist.")
    prefix = file_id(f"{str(place).rstrip('/')}/")
    if not place.is_folder():
        if place.name.lower().endswith(MANIFESTS + parquet.SUFFIXES):
            return open_split(place, options), prefix
        return Source.of(place, [file_id(str(place))], [None], lambda: [place]), ""
    files = list(place.files())
    if not (images := image_files(files)):
        return open_split(place, options), prefix
    if shards := [file for file in files if file.lower().endswith(parquet.SUFFIXES)]:
        raise InputError(
            f"{place} holds image files, such as {images[0]}, and Parquet, such as {shards[0]}. "
            "Name the files or folders that you mean."
        )
    ids = list(map(file_id, images))
    return Source.of(place, ids, [None] * len(ids), lambda: (place / image for image in images)), prefix
