"""Class folders (ROOT/CLASS/.../image.jpg), and ANIMAL-10N's flat ones (training/CLASS_name.jpg)."""

import os
from collections.abc import Iterable, Iterator

from orchestrator.errors import InputError
from orchestrator.ingest.source import Content, Source
from orchestrator.places import Place

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".avif"),
    *(".ppm", ".pgm", ".pbm"),
    *(".heic", ".heif"),  # Not readable, but these must be reported as skipped, not ignored.
)
# In any other flat folder, IMG_1.jpg and DSC_2.jpg are no two classes.
ANIMAL_10N_FOLDERS = ("training", "testing")


def image_files(files: Iterable[str]) -> list[str]:
    return sorted(file for file in files if file.lower().endswith(SUFFIXES))


def read_folder(root: Place, images: list[str]) -> Source:
    if any("/" in image for image in images):
        separator = "/"
    elif root.name.lower() in ANIMAL_10N_FOLDERS and any("_" in image for image in images):
        separator = "_"
    else:
        found = "images, but no class folders" if images else "no images"
        raise InputError(f"{root} holds {found}. Expected a layout such as {root / 'cat/1.jpg'}, or a table.")

    def contents() -> Iterator[Content]:
        return (root / image for image in images)

    # Bytes of a file name that are not UTF-8 become escapes such as \xe9, so that the id can be stored.
    ids = [name if name.isascii() else os.fsencode(name).decode(errors="backslashreplace") for name in images]
    labels = (id.partition(separator)[0] if separator in id else None for id in ids)
    return Source.of(root, ids, labels, contents)
