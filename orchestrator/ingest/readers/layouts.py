"""Telling what a path holds: one split in some format, or a whole dataset with several."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from orchestrator.errors import InputError
from orchestrator.ingest.classes import some
from orchestrator.ingest.readers import clothing1m, manifests, parquet, torchvision_sets
from orchestrator.ingest.readers.columns import TableOptions
from orchestrator.ingest.readers.folders import image_files, read_folder, top_folders
from orchestrator.ingest.readers.split_names import SPLIT_NAMES, splits_mentioned
from orchestrator.ingest.source import NoLabelsError, Source
from stored_data.places import LocalPlace, Place
from stored_data.shards import SplitName

Opener = Callable[[TableOptions], Source]

MANIFESTS = manifests.DELIMITED + manifests.JSON_LINES
# In a dataset's root, train.txt is as often a bare list of names as a table.
TABLES_IN_A_ROOT = tuple(suffix for suffix in MANIFESTS + parquet.SUFFIXES if suffix != ".txt")


def open_split(place: Place, options: TableOptions) -> Source:
    """Read a path that holds one split."""
    if not place.exists():
        raise InputError(f"{place} does not exist.")
    if not place.is_folder():
        if place.name.lower().endswith(MANIFESTS):
            return manifests.read_manifest(place, options)
        if place.name.lower().endswith(parquet.SUFFIXES):
            return parquet.read_parquet(place, [place], options)
        suffixes = ", ".join(MANIFESTS + parquet.SUFFIXES)
        raise InputError(f"{place} is neither a folder nor a table ({suffixes}). Unpack an archive first.")

    if options.follows_every_link and isinstance(place, LocalPlace):
        return _open_folder(place, list(place.files_by_every_link()), options)
    links: list[str] = []
    source = _open_folder(place, list(place.files(links.append)), options)
    if not links:
        return source
    return replace(source, has_unfollowed_links=True).warning(
        f"These links in {place} are not followed, as they lead to a folder above them "
        f"or to one that is read anyway: {some(sorted(links))}."
    )


def _open_folder(place: Place, files: list[str], options: TableOptions) -> Source:
    images = image_files(files)
    has_classes = len(top_folders(images)) > 1
    tables = sorted(file for file in files if "/" not in file and _is_table(file))
    shards = sorted(file for file in files if file.lower().endswith(parquet.SUFFIXES))
    # Beside its images, Hugging Face keeps metadata.csv. Its labels outrank the folders' names.
    if metadata := [file for file in tables if images and file.startswith("metadata.")]:
        try:
            return open_split(place / metadata[0], options)
        except NoLabelsError:  # It holds captions or the like.
            if not has_classes:
                raise
    if shards and not has_classes:
        return _read_shards(place, shards, options)
    if len(tables) == 1 and not has_classes:
        return open_split(place / tables[0], options)
    if tables and not has_classes:
        raise InputError(f"{place} holds no class folders, and the tables {some(tables)}. Name one.")
    if options.label_column and not options.trusted:
        raise InputError(f"--label-column is for tables, but {place} is a folder of images.")
    source = read_folder(place, images)
    hint = f"The labels in {place} are its folders' names. For a table's, give its path: {some(tables)}."
    return source.warning(hint) if tables else source


def _is_table(name: str) -> bool:
    return name.lower().endswith(TABLES_IN_A_ROOT)


def _read_shards(folder: Place, shards: list[str], options: TableOptions) -> Source:
    kinds = {frozenset(splits_mentioned(shard)): shard for shard in shards}
    if len(kinds) > 1:
        advice = (
            "the files to predict"
            if options.to_predict
            else "each split's path, with --train, --val and --test"
        )
        raise InputError(
            f"{folder} holds files of different splits, such as {some(list(kinds.values()))}. Name {advice}."
        )
    return parquet.read_parquet(folder, [folder / shard for shard in shards], options)


def find_splits(root: Place, wrappers: int = 2) -> Mapping[SplitName, Opener]:
    """The splits of a whole dataset, not read yet. Empty if the path is no such root."""
    if not root.is_folder():
        return {}
    children = root.children()
    if clothing1m.MARKER in children:
        present = [split for split, name in clothing1m.LISTS.items() if name in children or split == "train"]
        return {split: _ignoring_options(clothing1m.read_clothing1m, root, split) for split in present}
    if splits := _torchvision_splits(root, children) or _named_splits(root, children):
        return splits
    # A Hugging Face repository, or an unpacked archive, wraps its splits in one more folder.
    folders = [name for name, is_folder in children.items() if is_folder]
    if wrappers and len(folders) == 1 and not any(map(_is_table, children)):
        return find_splits(root / folders[0], wrappers - 1)
    return {}


def _ignoring_options(read: Callable[..., Source], *arguments: object) -> Opener:
    return lambda options: read(*arguments)


def _torchvision_splits(root: Place, children: Mapping[str, bool]) -> Mapping[SplitName, Opener]:
    inside = [root / name for name in torchvision_sets.FOLDERS if children.get(name.partition("/")[0])]
    listings = {root: children} | {folder: folder.children() for folder in inside if folder.is_folder()}
    found = {
        folder: name
        for folder, listing in listings.items()
        if (
            name := torchvision_sets.recognise([file for file, is_folder in listing.items() if not is_folder])
        )
    }
    if len(found) > 1:
        raise InputError(f"{root} holds several datasets. Name one: {', '.join(map(str, found))}.")
    return {
        split: _ignoring_options(torchvision_sets.read_torchvision_set, folder, name, split)
        for folder, name in found.items()
        for split in SPLIT_NAMES
        if split != "val"
    }


def _named_splits(root: Place, children: Mapping[str, bool]) -> Mapping[SplitName, Opener]:
    """train/, train.csv, or shards such as train-00000-of-00002.parquet; likewise val and test."""
    found = {split: names for split, word in SPLIT_NAMES.items() if (names := _candidates(children, word))}
    # Among other class folders, one called train is a class, as in CIFAR-100.
    is_a_class = list(found) == ["train"] and children[found["train"][0]] and sum(children.values()) > 1
    if "train" not in found or is_a_class:
        return {}
    splits: dict[SplitName, Opener] = {}
    for split, names in found.items():
        if len(names) == 1:
            splits[split] = partial(open_split, root / names[0])
        elif all(name.lower().endswith(parquet.SUFFIXES) for name in names):
            splits[split] = partial(parquet.read_parquet, root, [root / name for name in names])
        else:
            raise InputError(
                f"{root} holds {' and '.join(names)}. Name each split's path, as with --{split}."
            )
    return splits


def _candidates(children: Mapping[str, bool], word: str) -> list[str]:
    """Tables come before folders: beside a table, a folder holds just its images."""
    suffix = "|".join(map(re.escape, TABLES_IN_A_ROOT))
    shard = rf"{word}([-_]\d[\w-]*)?"
    for pattern, folders in (
        (rf"{shard}({suffix})", False),
        (rf"(split=)?{word}", True),
        (rf".*[-_.]{shard}\.parquet", False),
    ):
        names = [
            n for n, is_folder in children.items() if is_folder == folders and re.fullmatch(pattern, n, re.I)
        ]
        if names:
            return sorted(names)
    return []
