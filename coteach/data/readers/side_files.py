"""Loose images whose labels are in files beside them, x.jpg and x.json, as img2dataset writes them."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from coteach.core.errors import InputError
from coteach.core.places import Place
from coteach.data.readers.columns import TableOptions
from coteach.data.readers.folders import file_id, top_folders
from coteach.data.readers.side_records import LABEL_SUFFIXES, LARGEST_LABEL_BYTES, SideRecords
from coteach.data.source import Content, Source

SHARD_FOLDER = re.compile(r"\d{5,}")


def read_side_files(
    root: Place, images: Sequence[str], files: Sequence[str], options: TableOptions
) -> Source | None:
    """None if most images have no such file, or if their folders may be the classes."""
    folders, known = top_folders(images), set(files)
    are_numbered = bool(folders) and all(map(SHARD_FOLDER.fullmatch, folders))
    if options.class_level or (
        len(folders) > 1 and not (are_numbered or (options.label_column and not options.trusted))
    ):
        return None
    stems = (posixpath.splitext(image)[0] for image in images)
    sides = [{x: name for x in LABEL_SUFFIXES if (name := f"{stem}.{x}") in known} for stem in stems]
    if 2 * sum(map(bool, sides)) <= len(images):
        return None

    def read(name: str) -> bytes:
        with (root / name).open() as file:
            return file.read(LARGEST_LABEL_BYTES + 1)

    records = SideRecords(options)
    for names in sides:
        records.add(names, read, root)
    # Classes can be numbered too, as products are.
    are_shards = are_numbered and ("key" in records.keys or any(f"{x}_stats.json" in known for x in folders))
    if len(folders) > 1 and not (are_shards or options.label_column):
        return None
    if not any(records.labels):
        if not (are_shards or options.names_the_labels):
            return None
        raise InputError(f"The files beside the images of {root} hold no labels. {records.advice}")

    def contents() -> Iterator[Content]:
        return (root / image for image in images)

    source = records.as_source(root, list(map(file_id, images)), contents)
    tables = tuple(root / name for names in sides for name in names.values())
    return replace(source, reading={"layout": "images with a file of labels beside each"}, tables=tables)
