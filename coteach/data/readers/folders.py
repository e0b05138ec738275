"""Class folders (ROOT/CLASS/.../image.jpg), and ANIMAL-10N's flat ones (training/CLASS_name.jpg)."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from coteach.core.errors import InputError
from coteach.core.places import Place
from coteach.data.classes import some
from coteach.data.decoding import DecodeError, is_dicom
from coteach.data.readers import suffixes
from coteach.data.readers.columns import TableOptions
from coteach.data.readers.companions import companions, variants
from coteach.data.readers.split_names import ANY_SPLIT, splits_mentioned
from coteach.data.source import Content, NoLabelsError, Source, read_content

ANIMAL_10N_FOLDERS = ("training", "testing")
FILLER = "(images?|imgs?|photos|pictures|pics|files|data|set|seg|jpe?g|png|v)*"
SPLIT_FOLDER = re.compile(f"{FILLER}({ANY_SPLIT.pattern}){FILLER}")
"""Without all but its letters. A class such as bullet_train is none."""
BARE_NAME = re.compile(r"[\w-]*\d|[\w.-]*\.\d+")
MAX_CLASS_LEVEL, FILES_TO_TELL_BY = 5, 5


def image_files(files: Iterable[str]) -> list[str]:
    return sorted(file for file in files if file.lower().endswith(suffixes.IMAGES))


def images_in(root: Place, files: Sequence[str]) -> list[str]:
    """Also the DICOM files that scanners name with a number and no suffix, if a sample of those has one."""
    bare = sorted(file for file in files if BARE_NAME.fullmatch(file.rpartition("/")[2]))
    for file in bare[:: max(1, len(bare) // FILES_TO_TELL_BY)]:
        with suppress(DecodeError):
            if is_dicom(read_content(root / file)):
                return sorted([*image_files(files), *bare])
    return image_files(files)


def read_folder(root: Place, images: list[str], options: TableOptions) -> Source:
    masks = companions(images, options.class_level or 1)
    images = [image for image in images if image not in masks]
    level = options.class_level or 1
    if 2 * sum(image.count("/") >= level for image in images) <= len(images) and level > 1:
        if not options.trusted:
            raise InputError(
                f"data.class_level is {level}, but most images of {root} are not so many folders down."
            )
        level = 1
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
    labels = (parts[level - 1] if len(parts := id.split(separator, level)) > level else None for id in ids)
    reading = {"layout": "class folders" if separator == "/" else "files named CLASS_name, as in ANIMAL-10N"}
    warnings = list(_about_companions(root, images, masks))
    if level > 1:
        reading["class_level"] = str(level)
        splits = _splits_at(ids, range(level + 1))
    else:
        splits = _splits_at(ids, [1])
        _refuse_false_classes(root, images)
        warnings += [*_doubts(root, images), *([] if options.class_level else _deeper_classes(root, images))]
    if splits:
        reading["splits"] = "the folders within each class" if level == 1 else "the folders"
    return replace(Source.of(root, ids, labels, contents, splits=splits), reading=reading).warning(*warnings)


def _about_companions(root: Place, images: list[str], masks: set[str]) -> Iterator[str]:
    if masks:
        yield (
            f"{len(masks):,} files of {root}, such as {min(masks)!r}, seem to be masks or the like of other "
            "images, and are not read. To use them, list them in a table."
        )
    for example, count in variants(images):
        yield (
            f"{count:,} files of {root}, such as {example!r}, are named after another image, and are read as "
            "images too. If they are masks or the like, move them out, or list the others in a table."
        )


def _deeper_classes(root: Place, images: list[str]) -> Iterator[str]:
    """A level whose few names come again under each of the top folders, as 0/ and 1/ under each patient."""
    folders = [folder.split("/") for folder in {image.rpartition("/")[0] for image in images} if folder]
    for level in range(1, MAX_CLASS_LEVEL):
        tops = defaultdict[str, set[str]](set)
        for parts in folders:
            if len(parts) > level:
                tops[parts[level]].add(parts[0])
        names = sorted(
            name for name, under in tops.items() if len(under) > 1 and not ANY_SPLIT.fullmatch(name)
        )
        is_everywhere = 2 * len(set().union(*tops.values())) > len({parts[0] for parts in folders})
        if len(names) > 1 and 2 * len(names) > len(tops) and is_everywhere:
            yield (
                f"The folders of {root} are read as the classes, "
                f"but {some(names)} repeat inside them. If those "
                f"are the classes, use --set data.class_level={level + 1}. If not, set it to 1."
            )
            return


def _splits_at(ids: list[str], levels: Iterable[int]) -> list[str]:
    """As in cat/train/1.jpg and cat/test/2.jpg, at level 1. An image in no such folder is train's."""
    for level in levels:
        inner = [
            parts[level].lower() if len(parts := id.split("/", level + 1)) > level + 1 else "" for id in ids
        ]
        splits = {name: name if ANY_SPLIT.fullmatch(name) else "train" for name in set(inner)}
        is_divided = any(name.startswith("train") for name in splits.keys() & splits.values())
        if is_divided and len(set(splits.values())) > 1:
            return [splits[name] for name in inner]
    return []


def _refuse_false_classes(root: Place, images: list[str]) -> None:
    classes = top_folders(images)
    like_splits = {name: splits_mentioned(name) for name in sorted(classes)}
    is_plain = all(SPLIT_FOLDER.fullmatch(re.sub("[^a-z]", "", name.lower())) for name in classes)
    if is_plain and len(set().union(*like_splits.values())) > 1:
        raise InputError(
            f"{root} holds {some(list(like_splits))}, which look like splits and not classes. Name each "
            "one's path, with --train, --val and --test. Each needs class folders, or a table of its labels."
        )
    if {"images", "masks"} <= {name.lower() for name in classes}:
        raise InputError(
            f"{root} holds images and their masks, and no classes. Give a table of the images' labels."
        )
    inner = defaultdict[str, set[str]](set)
    for folder in {image.rpartition("/")[0] for image in images if image.count("/") > 1}:
        inner[folder.partition("/")[0]].update(folder.split("/")[1:])
    for name in sorted(inner):
        if len(classes) > 2 and 2 * len(inner[name] & classes - {name}) > len(classes):
            raise InputError(
                f"{root / name} holds the other classes again, so it is no class. Move it out of {root}."
            )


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
    set_apart = (
        image for image in images if image.count("/") > 1 and ANY_SPLIT.fullmatch(image.split("/")[1])
    )
    if (example := next(set_apart, None)) and not _splits_at(images, [1]) and "train" not in example.lower():
        yield f"{root / example} lies in a folder named like a split, and is read with all the others."
    if like_splits or (nested == classes and len(classes) == 1):
        name = min(like_splits or nested)
        yield f"{name!r} is read as a class. If the classes are the folders in it, give {root / name}."
    elif odd := sorted(x for x in classes if ANY_SPLIT.fullmatch(x) and x.lower() != "train"):
        yield f"{odd[0]!r} is read as a class. If it is a split, move it out of {root}."
    if empty := sorted(
        name for name, is_folder in root.children().items() if is_folder and name not in classes
    ):
        yield f"These folders of {root} hold no images, so they are no classes: {some(empty)}."
