"""Which of a manifest's columns are which, by their names and by what their first cells hold."""

import posixpath
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

from coteach.core.errors import InputError
from coteach.core.places import Place
from coteach.data.readers import suffixes
from coteach.data.readers.columns import (
    LABEL_STUDIO_COLUMNS,
    SPLIT_FLAGS,
    TRUTHS,
    Columns,
    TableOptions,
    named,
    split_columns,
    split_text,
)
from coteach.data.readers.companions import COMPANION_COLUMNS
from coteach.data.readers.finding_files import Whereabouts, by_their_ends, locate
from coteach.data.readers.split_names import columns_like_splits, splits_mentioned, unused_split_warnings
from coteach.data.readers.suffixes import has_suffix
from coteach.data.readers.table import Table

ROWS_TO_LOOK_AT, PATHS_TO_TRY, LEAST_ONE_HOT_SHARE = 200, 8, 0.8
ROW_NUMBERS = re.compile(r"unnamed: \d+|index|idx|row|level_0|no?\.?|#", re.IGNORECASE)
TAXONOMY = re.compile(r"\[?\{.taxonomy.:")
MISSING = re.compile("nan?|n/a|null|#.*", re.IGNORECASE)


@dataclass(frozen=True)
class ManifestColumns:
    named: Columns
    whereabouts: Whereabouts | None
    """None if none of the first files is where the table says, or in a usual place."""
    one_hot: list[str]
    """If there are any, these are the classes."""
    annotator: str | None
    group: str | None = None

    @classmethod
    def of(cls, table: Table, file: Place, options: TableOptions) -> Self:
        rows = [cells for _, cells in islice(table.rows(), ROWS_TO_LOOK_AT)]
        cells = {name: [_text(row[place]) for row in rows] for place, name in enumerate(table.header) if name}
        if options.of_predictions:
            return cls(options.find(table.header, file, None, _only_answer(table, cells, [])), None, [], None)
        image, whereabouts = _image_column(cells, file, options, table.has_header)
        one_hot = [] if options.names_the_labels else _whole_one_hot(cells, image, options)
        header = [name for name in table.header if name not in one_hot]
        annotator, group = options.annotators(header, file), options.groups(header, file)
        is_known = [image, annotator, *one_hot, *options.labels(header)]
        others = ["" if name in is_known or options.to_predict else name for name in table.header]
        splits, doubtful = columns_like_splits(others, (row for _, row in table.rows()))
        taken = [image, annotator, group, *splits, *named(header, list(SPLIT_FLAGS))]
        if not (one_hot or options.labels(header)):
            one_hot = _one_hot(cells, taken)
        if table.has_header:
            others = one_hot[:1] or _only_answer(table, cells, taken)
        else:
            others = [name for name in cells if name not in taken and any(cells[name])]
            # Tiny ImageNet's has a box after the label.
            has_box = all(x.isdigit() for name in others[1:] for x in cells[name])
            others = others[:1] if has_box and file.name.endswith("annotations.txt") else others
        if len(table.answers) > 1 and not (options.names_the_labels or named(table.answers, ["label"])):
            raise InputError(
                f"{file} has the answers {' and '.join(table.answers)}. Use {options.label_flag}."
            )
        columns = options.find(header, file, image, table.answers or others)
        if not options.to_predict:
            columns = _with_split(columns, {name: cells[name] for name in header if name}, splits)
            doubtful = [] if columns.split else [x for x in doubtful if x not in (columns.label, *one_hot)]
            unused = _unused_answers(table, cells, columns.label, file, options)
            columns = columns._replace(
                warnings=columns.warnings + unused_split_warnings(doubtful, file) + unused
            )
        return cls(columns, whereabouts, one_hot * bool(columns.label), annotator, group)


def _with_split(columns: Columns, cells: dict[str, list[str]], splits: Sequence[str]) -> Columns:
    """A column whose cells name splits outranks one that only has a usual name, as `dataset` may."""
    usual = split_columns(list(cells))
    telling = [
        name
        for name in usual
        if name in splits or any(splits_mentioned(split_text(name, x)) for x in cells[name])
    ]
    split = next((name for name in [*telling, *splits, *usual] if name != columns.label), None)
    return columns._replace(split=split)


def _unused_answers(
    table: Table, cells: dict[str, list[str]], label: str, file: Place, options: TableOptions
) -> tuple[str, ...]:
    """A flat export does not say which columns are answers, but a taxonomy's cells show it."""
    answers = table.answers or [name for name, texts in cells.items() if any(map(TAXONOMY.match, texts))]
    return tuple(
        f"The labels of {file} are the answers to {label!r}. For those to {name!r}, use {options.label_flag}."
        for name in answers
        if name != label and not options.names_the_labels
    )


def _text(cell: Any) -> str:
    return "" if cell is None else str(cell).strip()


def _image_column(
    cells: dict[str, list[str]], file: Place, options: TableOptions, has_header: bool
) -> tuple[str | None, Whereabouts | None]:
    """A column that names its files outranks one of bare ids, and a usual name outranks another."""
    usual = options.images(list(cells))
    is_named = bool(options.image_column and named(usual[:1], [options.image_column]))
    if is_named or (options.image_column and not options.trusted):
        candidates = usual[:1]
    else:
        unusual = (
            name for name in cells if _names_images(cells[name]) and not COMPANION_COLUMNS.search(name)
        )
        candidates = list(dict.fromkeys([*usual, *unusual]))
        if named(list(cells), ["annotation_id"]):  # Label Studio's id is that of the task.
            candidates = [name for name in candidates if name != "id"]
        if not (candidates or has_header):  # Bare ids. Labels may be files' names too, but they repeat.
            most = max(len(set(texts)) for texts in cells.values())
            candidates = [name for name, texts in cells.items() if len(set(texts)) == most]
    rows = [row for row in range(len(next(iter(cells.values())))) if any(cells[x][row] for x in candidates)]
    rows = rows[:: max(1, len(rows) // PATHS_TO_TRY)][:PATHS_TO_TRY]
    readings = {
        name: found
        for name in candidates
        if (found := locate([cells[name][row] for row in rows], file, options))
    }
    with_suffixes = [name for name in candidates if _names_images(cells[name])]
    if not readings:
        return next(iter(with_suffixes + candidates), None), None

    def rank(name: str) -> tuple[bool, bool, bool]:
        found = readings[name][0]
        return 2 * found.found > len(rows), not found.suffix, name in usual

    best = max(readings, key=rank)
    rivals = {name: found[0] for name, found in readings.items() if rank(name) == rank(best)}
    if readings[best][0].suffix:  # Bare ids fit by chance where the paths beside them are another machine's.
        foreign = (name for name in with_suffixes if name not in readings)
        rivals |= {name: _by_ends([cells[name][row] for row in rows], file, options) for name in foreign}
        if named([best], ["id"]) and not is_named:  # It may be the row's own.
            rivals |= _other_ids(cells, rows, file, options)
        if locate([best], file, options):
            raise InputError(f"The first row of {file} names an image. Put a header above it: image,label.")
    for name, rival in rivals.items():
        if rival.differs_from(readings[best][0]):
            raise InputError(
                f"The columns {best!r} and {name!r} of {file} both name images. Choose with --image-column."
            )
    # Of columns that lead to the same files, the most usual gives the ids.
    name = next(
        x
        for x in readings
        if rank(x)[0] == rank(best)[0] and not readings[x][0].differs_from(readings[best][0])
    )
    first, *others = readings[name]
    if elsewhere := [x for x in others if x.folder != first.folder and x.differs_from(first)]:
        raise InputError(
            f"The images that {file} names are in both {first.folder} and {elsewhere[0].folder}. "
            "Choose with --set data.image_root=FOLDER."
        )
    return name, first


def _other_ids(
    cells: dict[str, list[str]], rows: Sequence[int], file: Place, options: TableOptions
) -> dict[str, Whereabouts]:
    """The columns in which every row has a name of its own, and all of those that are tried are files'."""
    readings = {
        name: locate([posixpath.splitext(texts[row])[0] for row in rows], file, options)
        for name, texts in cells.items()
        if len(set(texts)) == len(texts)
        and not (
            ROW_NUMBERS.fullmatch(name)
            or COMPANION_COLUMNS.search(name)
            or name in options.labels(list(cells))
        )
    }
    return {name: found[0] for name, found in readings.items() if found and found[0].found == len(rows)}


def _by_ends(paths: Sequence[str], file: Place, options: TableOptions) -> Whereabouts:
    find = None
    with suppress(InputError):
        find = by_their_ends(paths, options.folder(file), file)
    return Whereabouts(options.folder(file), "", tuple(find(path) if find else None for path in paths))


def _names_images(texts: Sequence[str]) -> bool:
    return any(has_suffix(re.sub(r"^(http[^?]*)\?(?!d=).*", r"\1", text), suffixes.IMAGES) for text in texts)


def _binary(cells: dict[str, list[str]]) -> list[str]:
    """The columns of zeros and ones. A cell such as #N/A is reported later, with its row."""
    return [
        name
        for name, texts in cells.items()
        if any(x and x.lower() in TRUTHS for x in texts)
        and all(x.lower() in TRUTHS or MISSING.fullmatch(x) for x in texts)
    ]


def _ones(cells: dict[str, list[str]], names: Sequence[str]) -> list[int]:
    rows = zip(*map(cells.__getitem__, names), strict=True)
    return [sum(TRUTHS.get(text.lower(), 0) for text in row) for row in rows]


def _whole_one_hot(cells: dict[str, list[str]], image: str | None, options: TableOptions) -> list[str]:
    """If each row has a single one, these are classes, though one be called target, worker or set."""
    names = [name for name in _binary(cells) if name != image and not named([name], list(SPLIT_FLAGS))]
    labels = options.labels(list(cells))
    # `target` beside its opposite is a column of labels.
    is_free = set(labels) <= set(names) and len(names) > 1 + (len(labels) == 1)
    return names if is_free and set(_ones(cells, names)) == {1} else []


def _one_hot(cells: dict[str, list[str]], taken: Sequence[str | None]) -> list[str]:
    """Some rows may have no class, or several. Beside a column that could be the labels, few may."""
    names = [name for name in _binary(cells) if name not in taken]
    ones = _ones(cells, names)
    has_rival = any(
        1 < len(set(texts)) < len(texts) for n, texts in cells.items() if n not in [*names, *taken]
    )
    is_likely = ones.count(1) >= LEAST_ONE_HOT_SHARE * len(ones) if has_rival else any(ones)
    return names if len(names) > 1 and is_likely else []


def _only_answer(table: Table, cells: dict[str, list[str]], taken: Sequence[str | None]) -> list[str]:
    """In Label Studio's exports, the project names the labels' column."""
    if not named(table.header, ["annotation_id"]):
        return []
    own = named(table.header, LABEL_STUDIO_COLUMNS)
    return [name for name, texts in cells.items() if name not in [*own, *taken] and not _names_images(texts)]
