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
from orchestrator.places import place_of

Input = str | os.PathLike[str] | bytes
"""A path, or an image file's content."""


def open_images(
    inputs: Sequence[Input], image_column: str | None = None, image_root: str | None = None
) -> Source:
    """Ids are as in `label_issues.csv`, but with several inputs those in a folder begin with the folder."""
    options = TableOptions(
        image_column, image_root=place_of(image_root) if image_root else None, to_predict=True
    )
    sources = [_open(item, number, options, len(inputs) > 1) for number, item in enumerate(inputs)]
    ids = [id for source in sources for id in source.ids.to_pylist()]

    def contents() -> Iterator[Content]:
        return chain.from_iterable(source.contents() for source in sources)

    return Source.of("the images", ids, [None] * len(ids), contents)


def _open(item: Input, number: int, options: TableOptions, is_one_of_several: bool) -> Source:
    if isinstance(item, bytes):
        return Source.of(number, [f"#{number}"], [None], lambda: [item])
    place = place_of(os.fspath(item))
    if not place.exists():
        raise InputError(f"{place} does not exist.")
    if not place.is_folder():
        if place.name.lower().endswith(MANIFESTS + parquet.SUFFIXES):
            return open_split(place, options)
        return Source.of(place, [file_id(str(place))], [None], lambda: [place])
    if not (images := image_files(place.files())):
        return open_split(place, options)
    prefix = f"{str(place).rstrip('/')}/" if is_one_of_several else ""
    ids = [file_id(prefix + image) for image in images]
    return Source.of(place, ids, [None] * len(ids), lambda: (place / image for image in images))
