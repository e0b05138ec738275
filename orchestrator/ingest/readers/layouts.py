"""Telling what a path holds: one split in some format, or a whole dataset with several."""

import re
from collections.abc import Callable, Mapping
from functools import partial

from orchestrator.errors import InputError
from orchestrator.ingest.readers import clothing1m, manifests, parquet, torchvision_sets
from orchestrator.ingest.readers.columns import TableOptions
from orchestrator.ingest.readers.folders import image_files, read_folder
from orchestrator.ingest.source import Source
from orchestrator.places import Place
from trainables.shards import SplitName

Opener = Callable[[TableOptions], Source]

SPLIT_NAMES: dict[SplitName, str] = {
    "train": "train(ing)?",
    "val": "val(id(ation)?)?",
    "test": "test(ing)?",
}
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

    files = list(place.files())
    images = image_files(files)
    shards = sorted(file for file in files if file.lower().endswith(parquet.SUFFIXES))
    if shards and not images:
        return parquet.read_parquet(place, [place / shard for shard in shards], options)
    # Beside its images, Hugging Face keeps metadata.csv. Its labels outrank the folders' names.
    if tables := [file for file in files if re.fullmatch(r"metadata\.(csv|jsonl|parquet)", file)]:
        return open_split(place / tables[0], options)
    if options.label_column and not options.trusted:
        raise InputError(f"--label-column is for tables, but {place} is a folder of images.")
    return read_folder(place, images)


def find_splits(root: Place) -> Mapping[SplitName, Opener]:
    """The splits of a whole dataset, not read yet. Empty if the path is no such root."""
    if not root.is_folder():
        return {}
    children = root.children()
    if clothing1m.MARKER in children:
        present = [split for split, name in clothing1m.LISTS.items() if name in children or split == "train"]
        return {split: _ignoring_options(clothing1m.read_clothing1m, root, split) for split in present}
    if splits := _torchvision_splits(root, children) or _named_splits(root, children):
        return splits
    if [name for name, is_folder in children.items() if is_folder] == ["data"]:  # A Hugging Face repository.
        return find_splits(root / "data")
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
    """The tables with this name. Failing those, the folders: beside a table, one holds just its images."""
    suffix = "|".join(map(re.escape, TABLES_IN_A_ROOT))
    for pattern, folders in (rf"{word}([-_]\d[\w-]*)?({suffix})", False), (word, True):
        names = [
            n for n, is_folder in children.items() if is_folder == folders and re.fullmatch(pattern, n, re.I)
        ]
        if names:
            return sorted(names)
    return []
