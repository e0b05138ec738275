"""Class folders (ROOT/CLASS/.../image.jpg), and ANIMAL-10N's flat ones (training/CLASS_name.jpg)."""

import os
import re
from collections.abc import Iterable, Iterator

from orchestrator.errors import InputError
from orchestrator.ingest.classes import some
from orchestrator.ingest.readers.split_names import splits_mentioned
from orchestrator.ingest.source import Content, NoLabelsError, Source
from stored_data.places import Place

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".avif"),
    *(".ppm", ".pgm", ".pbm"),
    *(".heic", ".heif"),  # Not readable, but these must be reported as skipped, not ignored.
)
ANIMAL_10N_FOLDERS = ("training", "testing")


def image_files(files: Iterable[str]) -> list[str]:
    return sorted(file for file in files if file.lower().endswith(SUFFIXES))


def read_folder(root: Place, images: list[str]) -> Source:
    if any("/" in image for image in images):
        separator = "/"
    elif root.name.lower() in ANIMAL_10N_FOLDERS and _numbered(images):
        separator = "_"
    else:
        found = "images, but no class folders" if images else "no images"
        refusal = NoLabelsError if images else InputError
        raise refusal(f"{root} holds {found}. Expected a layout such as {root / 'cat/1.jpg'}, or a table.")

    def contents() -> Iterator[Content]:
        return (root / image for image in images)

    ids = list(map(file_id, images))
    labels = (id.partition(separator)[0] if separator in id else None for id in ids)
    return Source.of(root, ids, labels, contents).warning(*_doubts(root, images))


def file_id(name: str) -> str:
    """Bytes that are not UTF-8 become escapes such as \\xe9, so that the id can be stored."""
    return name if name.isascii() else os.fsencode(name).decode(errors="backslashreplace")


def top_folders(files: Iterable[str]) -> set[str]:
    return {file.partition("/")[0] for file in files if "/" in file}


def _numbered(images: list[str]) -> bool:
    """IMG_1.jpg and DSC_2.jpg are no two classes, nor are two dates."""
    return 2 * sum(bool(re.match(r"\d_", image)) for image in images) > len(images)


def _doubts(root: Place, images: list[str]) -> Iterator[str]:
    """Signs that the classes lie one level further down, or that one is lost."""
    classes = top_folders(images)
    nested = classes - top_folders(image for image in images if image.count("/") == 1)
    like_splits = {name: splits for name in sorted(nested) if (splits := splits_mentioned(name))}
    if len(set().union(*like_splits.values())) > 1:
        raise InputError(
            f"{root} holds {some(list(like_splits))}, which look like splits and not classes. "
            "Name each one's path, with --train, --val and --test."
        )
    if like_splits or (nested == classes and len(classes) == 1):
        name = min(like_splits or nested)
        yield f"{name!r} is read as a class. If the classes are the folders in it, give {root / name}."
    if empty := sorted(
        name for name, is_folder in root.children().items() if is_folder and name not in classes
    ):
        yield f"These folders of {root} hold no images, so they are no classes: {some(empty)}."
