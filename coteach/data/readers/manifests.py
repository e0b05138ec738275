"""Manifests: tables that list image paths and labels."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from coteach.core.errors import InputError
from coteach.core.places import Place
from coteach.data.classes import some
from coteach.data.readers.columns import (
    TRUTHS,
    Columns,
    SeveralLabelsError,
    TableOptions,
    has_boxes,
    label_text,
    named,
    split_text,
)
from coteach.data.readers.finding_files import Whereabouts, by_their_ends
from coteach.data.readers.manifest_columns import ManifestColumns
from coteach.data.readers.suffixes import ANY_IMAGE_SUFFIX
from coteach.data.readers.table import Table
from coteach.data.readers.tables import open_table
from coteach.data.source import Content, Source, class_name, plain_id

SEVERAL_CLASSES = "rows with several classes, where an image can have one label"
BY_ENDS = "paths_found_by_their_ends_below"
SEVERAL_PATHS = re.compile(rf"({ANY_IMAGE_SUFFIX})['\"]?[;,|\s].*({ANY_IMAGE_SUFFIX})", re.IGNORECASE)

Statement = tuple[str, str | None, str, str | None, object]
"""A path, a label, a split, an annotator and a group."""


def read_manifest(file: Place, options: TableOptions) -> Source:
    table = open_table(file, options)
    columns, left_out = ManifestColumns.of(table, file, options), Counter(table.left_out)
    paths, labels, splits, annotators = list[str](), list[str | None](), list[str](), list[str | None]()
    groups: list[object] = []
    rows, warnings = _statements(table, columns, file, left_out), list(table.warnings)
    are_boxes = has_boxes(table.header) and not columns.one_hot
    if (are_boxes or table.has_several_labels) and not options.to_predict:
        rows = _one_for_each_image(rows, left_out, "boxes" if are_boxes else "labels", file, warnings)
    for path, label, split, annotator, group in rows:
        paths.append(path)
        labels.append(label)
        splits += [split] * bool(columns.named.split)
        annotators += [annotator] * bool(columns.annotator)
        groups += [group] * bool(columns.group)
    if left_out[SEVERAL_CLASSES] > len(paths):
        several = f"several of {some(columns.one_hot)}" if columns.one_hot else "several classes"
        raise InputError(f"Most images of {file} have {several}. An image can have one label.")
    file_of, how = _files(
        paths, columns, file, options, is_needed=options.to_predict or any(map(class_name, labels))
    )

    start = columns.whereabouts.folder if columns.whereabouts else options.folder(file)
    for path in paths:
        if "\n" in path and not file_of(path).exists():
            raise InputError(f"The path {path[:200]!r} in {file} has a line break. Is a quote left open?")
        if SEVERAL_PATHS.search(path) and not options.follow(start, path).exists():
            raise InputError(
                f"{path[:200]!r} in {file} names several images. A row can have one: give each its own."
            )

    def contents() -> Iterator[Content]:
        return (file_of(path) if path else b"" for path in paths)

    used = columns.named
    names = {
        "image_column": used.image,
        "label_column": f"one-hot: {some(columns.one_hot)}" if columns.one_hot else used.label,
        "split_column": used.split,
        "annotator_column": columns.annotator,
        "group_column": columns.group,
    }
    ids = [path or f"{file.name}#{number}" for number, path in enumerate(paths)]
    source = Source.of(file, ids, labels, contents, splits=splits, annotators=annotators, groups=groups)
    reading = table.reading | {key: value for key, value in names.items() if value} | how
    return replace(source, reading=reading, tables=(file,), rows_left_out=+left_out).warning(
        *used.warnings, *warnings
    )


def read_records(file: Place, options: TableOptions) -> tuple[Columns, list[dict[str, str]]]:
    """Every cell of a table as text, by its column."""
    table = open_table(file, options)
    columns, records = ManifestColumns.of(table, file, options).named, []
    for number, cells in table.rows():
        record = dict(zip(table.header, cells, strict=False))
        try:
            record[columns.label] = label_text(record[columns.label])
        except ValueError as error:
            raise _bad_row(table, number, file, error) from None
        records.append({name: "" if cell is None else str(cell) for name, cell in record.items()})
    return columns, [record for record in records if record[columns.image] or record[columns.label]]


def _statements(
    table: Table, columns: ManifestColumns, file: Place, left_out: Counter[str]
) -> Iterator[Statement]:
    names = (
        *columns.named[:3],
        columns.annotator,
        columns.group,
        *named(table.header, ["AssignmentStatus"])[:1],
        None,
    )
    image, label, split, annotator, group, status = (
        table.header.index(name) if name else None for name in names[:6]
    )
    one_hot = {table.header.index(name): name for name in columns.one_hot}
    assert image is not None
    for number, cells in table.rows():
        try:
            cell = (
                cells[image][0] if isinstance(cells[image], list) and len(cells[image]) == 1 else cells[image]
            )
            path = "" if cell is None else str(cell).strip()
            if one_hot:
                given = _hot_classes(cells, one_hot)
            else:
                given = [None if label is None else label_text(cells[label])]
            (text := path + (given[0] or "")).encode()  # JSON can escape half of a character.
        except ValueError as error:
            if not (isinstance(error, SeveralLabelsError) and table.answers):
                raise _bad_row(table, number, file, error) from None
            given = [None, None]
        if len(given) > 1:
            left_out[SEVERAL_CLASSES] += 1
        elif status is not None and cells[status] == "Rejected":
            left_out["assignments that were rejected"] += 1
        elif not text:
            left_out["rows with neither an image nor a label"] += 1
        else:
            who = None if annotator is None or cells[annotator] in (None, "") else str(cells[annotator])
            part = "" if split is None else split_text(table.header[split], cells[split])
            yield path, given[0], part, who, None if group is None else cells[group]


def _one_for_each_image(
    rows: Iterable[Statement], left_out: Counter[str], things: str, file: Place, warnings: list[str]
) -> Iterator[Statement]:
    """Where the rows are the things in an image, and no votes. An image of several classes is left out."""
    by_image, count = defaultdict[tuple[str, str | None], dict[str | None, Statement]](dict), 0
    for row in rows:
        by_image[row[0], row[3]].setdefault(class_name(row[1]), row)
        count += 1
    mixed = [path for (path, _), found in by_image.items() if len(found.keys() - {None}) > 1]
    left_out[SEVERAL_CLASSES] += len(mixed)
    if mixed or (things == "boxes" and count > len(by_image)):
        several = f" {len(mixed):,} images hold several classes, and are not used: {some(mixed)}." * bool(
            mixed
        )
        warnings.append(
            f"The rows of {file} are {things}, and each image gets the class of its {things}.{several}"
        )
    for found in by_image.values():
        if len(classes := found.keys() - {None}) < 2:
            yield found[classes.pop() if classes else None]


def _hot_classes(cells: Sequence[Any], classes: dict[int, str]) -> list[str | None]:
    try:
        return [name for place, name in classes.items() if TRUTHS[str(cells[place]).lower()]] or [None]
    except KeyError as error:
        raise ValueError(f"its classes' columns must hold 0 or 1, but one holds {error}") from None


def _bad_row(table: Table, number: int, file: Place, error: Exception) -> InputError:
    return InputError(
        f"{table.unit.capitalize()} {number} of {file}: {str(error).rstrip('.')}.".replace("?.", "?")
    )


def _files(
    paths: Sequence[str], columns: ManifestColumns, table: Place, options: TableOptions, is_needed: bool
) -> tuple[Callable[[str], Place], dict[str, str]]:
    """The file that each path names, and how that was understood."""
    home = options.folder(table)
    found = columns.whereabouts
    if found:
        how = {"paths_start_from": str(found.folder)} | (
            {"added_suffix": found.suffix} if found.suffix else {}
        )
        elsewhere = (
            _found_elsewhere(paths, found, home, table) if found.suffix or found.folder != home else {}
        )
        how |= {BY_ENDS: str(home)} if elsewhere else {}
        return lambda path: elsewhere.get(path) or options.follow(found.folder, path + found.suffix), how
    if is_needed and not options.of_predictions and (find := by_their_ends(paths, home, table)):
        return lambda path: find(path) or options.follow(home, path), {BY_ENDS: str(home)}
    return lambda path: options.follow(home, path), {"paths_start_from": str(home)}


def _found_elsewhere(paths: Sequence[str], guess: Whereabouts, home: Place, table: Place) -> dict[str, Place]:
    """The images that a guessed folder and suffix miss may lie in another folder, or have another suffix."""
    there = set(map(plain_id, guess.folder.files()))
    # With the folder's name, no image of train is found in test.
    missing = {x: f"{guess.folder.name}/{x}" for x in paths if x and plain_id(x + guess.suffix) not in there}
    find = by_their_ends(missing.values(), home, table) if missing else None
    return {path: file for path, spelling in missing.items() if find and (file := find(spelling))}
