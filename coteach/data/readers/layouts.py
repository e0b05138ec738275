"""Telling what a path holds: one split in some format, or a whole dataset with several."""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice

import pyarrow as pa

from coteach.core.errors import InputError
from coteach.core.places import Place
from coteach.data.classes import some
from coteach.data.prepared import SplitName
from coteach.data.readers import clothing1m, manifests, parquet, suffixes, torchvision_sets, webdataset
from coteach.data.readers.columns import TableOptions
from coteach.data.readers.folders import file_id, image_files, images_in, read_folder, top_folders
from coteach.data.readers.side_files import read_side_files
from coteach.data.readers.side_records import LABEL_SUFFIXES
from coteach.data.readers.split_names import SPLIT_NAMES, splits_mentioned
from coteach.data.readers.suffixes import has_suffix
from coteach.data.readers.text import parse_json
from coteach.data.source import Content, NoLabelsError, Source

Opener = Callable[[TableOptions], Source]

SHARDS = suffixes.COLUMNAR + suffixes.WEBDATASET
SIDE_FILES, MOST_TABLES_TO_TRY = tuple(f".{suffix}" for suffix in LABEL_SUFFIXES), 50
CACHE = re.compile(r"(^|/)cache-\w+\.arrow$")


def open_split(place: Place, options: TableOptions) -> Source:
    """Read a path that holds one split."""
    if not place.exists():
        raise InputError(f"{place} does not exist.")
    if not place.is_folder():
        if has_suffix(place.name, suffixes.MANIFESTS):
            return manifests.read_manifest(place, options)
        if has_suffix(place.name, SHARDS):
            return _read_shards_as_one(place, [place], options)
        known = ", ".join(suffixes.MANIFESTS + SHARDS)
        raise InputError(
            f"{place} is neither a folder nor a table ({known}). If it is an archive, unpack it."
        )

    links: list[str] = []
    source = _open_folder(place, list(place.files(links.append)), options)
    if not links:
        return source
    return source.warning(
        f"These links in {place} are not followed, as they lead to a folder above them "
        f"or to one that is read anyway: {some(sorted(links))}."
    )


def _open_folder(place: Place, files: list[str], options: TableOptions) -> Source:
    images = images_in(place, files)
    has_classes = len(top_folders(images)) > 1
    own = sorted(file for file in files if "/" not in file)
    tables = list(filter(_is_table, own))
    shards = _current(place, sorted(file for file in files if has_suffix(file, suffixes.COLUMNAR)), own)
    tars = sorted(file for file in files if has_suffix(file, suffixes.WEBDATASET))
    # img2dataset describes each tar in a table of the same name.
    if shards and set(map(_stem, shards)) <= set(map(_stem, tars)):
        shards = tars
    has_side_files = 2 * sum(has_suffix(file, SIDE_FILES) for file in files) > len(images) > 0
    if (
        has_side_files
        and not any(
            x.startswith("metadata.") or (not has_classes and _names_images(place / x, options))
            for x in tables
        )
        and (source := read_side_files(place, images, files, options))
    ):
        return source
    # Beside its images, Hugging Face keeps metadata.csv. Its labels outrank the folders' names.
    metadata = [file for file in tables if file.startswith("metadata.")][:1]
    if images and metadata:
        try:
            return open_split(place / metadata[0], options)
        except NoLabelsError:  # It holds captions or the like.
            if not has_classes:
                raise
    elif images and (nested := _by_nested_metadata(place, files, options)):
        return nested
    if not (shards or top_folders(images) or any(_names_images(place / x, options) for x in tables)):
        shards = tars
    if shards and not has_classes:
        _refuse_mixed_splits(place, shards, options)
        return _read_shards_as_one(place, [place / shard for shard in shards], options)
    if not (tables or has_classes):
        others = [file for file in own if has_suffix(file, suffixes.MANIFESTS)][:MOST_TABLES_TO_TRY]
        tables = [file for file in others if _names_images(place / file, options)]
    if len(tables) == 1 and not has_classes:
        return open_split(place / tables[0], options)
    if tables and not has_classes:
        raise InputError(f"{place} holds no class folders, and the tables {some(tables)}. Name one.")
    if options.label_column and not options.trusted:
        raise InputError(f"--label-column is for tables, but {place} is a folder of images.")
    if files and not images:
        kinds = Counter(posixpath.splitext(file)[1].lower() or "no suffix" for file in files)
        raise InputError(
            f"{place} holds no images or tables that are read. Its files end in {some(list(kinds))}."
        )
    return read_folder(place, images, options)


def _current(folder: Place, shards: list[str], own: list[str]) -> list[str]:
    """Hugging Face leaves earlier saves and the results of `map` beside the files that its state names."""
    if shards and "state.json" in own:
        with suppress(KeyError, TypeError, ValueError):
            return [entry["filename"] for entry in parse_json((folder / "state.json").read())["_data_files"]]
    return [shard for shard in shards if not CACHE.search(shard)]


def _stem(file: str) -> str:
    return posixpath.splitext(file)[0]


def _is_table(name: str) -> bool:
    return has_suffix(name, suffixes.SURE_TABLES)


def _names_images(file: Place, options: TableOptions) -> bool:
    """Whether a file that may hold anything, such as notes.txt, is a table of labels of images that exist."""
    try:
        source = open_split(file, options)
        return any(not isinstance(x, bytes) and x.exists() for x in islice(source.contents(), 20))
    except InputError:
        return False


def _by_nested_metadata(root: Place, files: list[str], options: TableOptions) -> Source | None:
    """None if the folders may be classes, unless each of them has a table that plainly holds labels."""
    tables = sorted(x for x in files if _is_table(x) and posixpath.basename(x).startswith("metadata."))
    folders = top_folders(image_files(files))
    if not tables or top_folders(tables) < folders:
        return None
    _refuse_mixed_splits(root, tables, options)
    try:
        joined = _joined(root, tables, options)
    except InputError:
        if len(folders) > 1 and not any(_names_images(root / table, options) for table in tables):
            return None
        raise
    is_plain = options.names_the_labels or joined.reading.get("label_column", "").lower().startswith("label")
    return joined if is_plain or len(folders) < 2 else None


def _joined(root: Place, tables: list[str], options: TableOptions) -> Source:
    """Each table's ids begin with its folder."""
    parts = [open_split(root / table, options) for table in tables]
    folders = (posixpath.dirname(table) for table in tables)
    ids = [
        posixpath.join(file_id(folder), id)
        for folder, part in zip(folders, parts, strict=True)
        for id in part.ids.to_pylist()
    ]

    def column(name: str) -> list[str | None]:
        cells = (getattr(part, name) or pa.nulls(len(part)) for part in parts)
        return [cell for of_part in cells for cell in of_part.to_pylist()]

    def contents() -> Iterator[Content]:
        return chain.from_iterable(part.contents() for part in parts)

    groups = column("groups") if options.group_column else ()
    source = Source.of(
        root, ids, column("labels"), contents, (), column("splits"), column("annotators"), groups
    )
    return replace(
        source,
        reading={
            **parts[0].reading,
            "layout": f"the tables {some(tables)}",
            "paths_start_from": "each table's folder",
        },
        tables=tuple(root / table for table in tables),
        rows_left_out=sum((part.rows_left_out for part in parts), Counter()),
    )


def _refuse_mixed_splits(folder: Place, files: list[str], options: TableOptions) -> None:
    kinds = {frozenset(splits_mentioned(file)): file for file in files}
    if len(kinds) > 1:
        advice = (
            "the files to predict"
            if options.to_predict
            else "each split's path, with --train, --val and --test"
        )
        raise InputError(
            f"{folder} holds files of different splits, such as {some(list(kinds.values()))}. Name {advice}."
        )


def _read_shards_as_one(origin: Place, shards: list[Place], options: TableOptions) -> Source:
    read = (
        parquet.read_parquet if has_suffix(shards[0].name, suffixes.COLUMNAR) else webdataset.read_webdataset
    )
    return read(origin, shards, options)


def find_splits(root: Place, wrappers: int = 2) -> Mapping[SplitName, Opener]:
    """The splits of a whole dataset, not read yet. Empty if the path is no such root."""
    if not root.is_folder():
        return {}
    children = root.children()
    if clothing1m.MARKER in children:
        present = [split for split, name in clothing1m.LISTS.items() if name in children or split == "train"]
        return {
            split: _as_distributed("Clothing1M", clothing1m.read_clothing1m, root, split) for split in present
        }
    if splits := _torchvision_splits(root, children) or _named_splits(root, children):
        return splits
    # A Hugging Face repository, or an unpacked archive, wraps its splits in one more folder.
    folders = [name for name, is_folder in children.items() if is_folder]
    if wrappers and len(folders) == 1 and not any(map(_is_table, children)):
        return find_splits(root / folders[0], wrappers - 1)
    return {}


def _as_distributed(layout: str, read: Callable[..., Source], *arguments: object) -> Opener:
    def open_it(options: TableOptions) -> Source:
        return replace(read(*arguments), reading={"layout": f"{layout}, as it is distributed"})

    return open_it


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
        split: _as_distributed(name, torchvision_sets.read_torchvision_set, folder, name, split)
        for folder, name in found.items()
        for split in SPLIT_NAMES
        if split != "val"
    }


def _named_splits(root: Place, children: Mapping[str, bool]) -> Mapping[SplitName, Opener]:
    """train/, train.csv, or shards such as train-00000-of-00002.parquet; likewise val and test."""
    found = {split: names for split, word in SPLIT_NAMES.items() if (names := _candidates(children, word))}
    # Beside class folders, train.txt is as often a bare list of names as a table.
    for split, names in list(found.items()):
        is_unsure = not (children[names[0]] or _is_table(names[0]) or has_suffix(names[0], SHARDS))
        if is_unsure and not _names_images(root / names[0], TableOptions()):
            del found[split]
    # Among other class folders, one called train is a class, as in CIFAR-100.
    is_a_class = list(found) == ["train"] and children[found["train"][0]] and sum(children.values()) > 1
    if "train" not in found or is_a_class:
        return {}
    splits: dict[SplitName, Opener] = {}
    for split, names in found.items():
        if len(names) == 1:
            others = [
                root / x
                for x in _candidates_among_other_tables(children, SPLIT_NAMES[split])
                if x != names[0]
            ]
            splits[split] = partial(_first_with_labels, [root / names[0], *others[:1]])
        elif all(has_suffix(name, SHARDS) for name in names):
            splits[split] = partial(_read_shards_as_one, root, [root / name for name in names])
        else:
            raise InputError(
                f"{root} holds {' and '.join(names)}. Name each split's path, as with --{split}."
            )
    return splits


def _candidates(children: Mapping[str, bool], word: str) -> list[str]:
    """Tables come before folders: beside a table, a folder holds just its images."""
    suffix = "|".join(map(re.escape, suffixes.SURE_TABLES))
    shard = rf"{word}([-_]\d[\w-]*)?"
    for pattern, folders in (
        (rf"{shard}({suffix})", False),
        (rf"(split=)?{word}", True),
        (rf".*[-_.]{shard}\.parquet", False),
        (rf"(.*[-_.])?{shard}\.tar", False),
    ):
        names = [
            n for n, is_folder in children.items() if is_folder == folders and re.fullmatch(pattern, n, re.I)
        ]
        if names:
            return sorted(names)
    return _candidates_among_other_tables(children, word)


def _candidates_among_other_tables(children: Mapping[str, bool], word: str) -> list[str]:
    names = (
        name for name in sorted(children) if has_suffix(name, suffixes.MANIFESTS) and not _is_table(name)
    )
    return [name for name in names if re.fullmatch(word, posixpath.splitext(name)[0], re.I)]


def _first_with_labels(places: list[Place], options: TableOptions) -> Source:
    """A folder with no classes in it may have train.xlsx or the like beside it."""
    try:
        return open_split(places[0], options)
    except NoLabelsError:
        if not (places[1:] and _names_images(places[1], options)):
            raise
        return open_split(places[1], options)
