"""Which of a manifest's columns are which, by their names and by what their first cells hold."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

from orchestrator.errors import InputError
from orchestrator.ingest.readers import suffixes
from orchestrator.ingest.readers.columns import (
    LABEL_STUDIO_COLUMNS,
    SPLIT_FLAGS,
    TRUTHS,
    Columns,
    TableOptions,
    named,
)
from orchestrator.ingest.readers.finding_files import Whereabouts, by_their_ends, locate
from orchestrator.ingest.readers.split_names import ANY_SPLIT
from orchestrator.ingest.readers.suffixes import has_suffix
from orchestrator.ingest.readers.tables import Table
from stored_data.places import Place

ROWS_TO_LOOK_AT, PATHS_TO_TRY = 200, 8


@dataclass(frozen=True)
class ManifestColumns:
    named: Columns
    whereabouts: Whereabouts | None
    """None if none of the first files is where the table says, or in a usual place."""
    one_hot: list[str]
    """If there are any, these are the classes."""
    annotator: str | None

    @classmethod
    def of(cls, table: Table, file: Place, options: TableOptions) -> Self:
        rows = [cells for _, cells in islice(table.rows(), ROWS_TO_LOOK_AT)]
        cells = {name: [_text(row[place]) for row in rows] for place, name in enumerate(table.header) if name}
        if options.of_predictions:
            return cls(options.find(table.header, file, None, _only_answer(table, cells, [])), None, [], None)
        image, whereabouts = _image_column(cells, file, options)
        annotator = options.annotators(table.header, file)
        splits = [name for name, texts in cells.items() if texts and all(map(ANY_SPLIT.fullmatch, texts))]
        splits = [] if options.is_as_first_read else splits
        taken = [image, annotator, *splits, *named(table.header, list(SPLIT_FLAGS))]
        one_hot = [] if options.labels(table.header) else _one_hot(cells, taken)
        if table.has_header:
            others = one_hot[:1] or _only_answer(table, cells, taken)
        else:  # Tiny ImageNet's has a box after the label.
            others = [name for name in cells if name not in taken and any(cells[name])]
            others = others[:1] if file.name.endswith("annotations.txt") else others
        columns = options.find(table.header, file, image, others)
        split = columns.split or next((name for name in splits if name != columns.label), None)
        return cls(
            columns._replace(split=None if options.to_predict else split),
            whereabouts,
            one_hot * bool(columns.label),
            annotator,
        )


def _text(cell: Any) -> str:
    return "" if cell is None else str(cell).strip()


def _image_column(
    cells: dict[str, list[str]], file: Place, options: TableOptions
) -> tuple[str | None, Whereabouts | None]:
    """A column that names its files outranks one of bare ids, and a usual name outranks another."""
    usual = options.images(list(cells))
    is_named = bool(options.image_column and named(usual[:1], [options.image_column]))
    if is_named or (options.image_column and not options.trusted) or options.is_as_first_read:
        candidates = usual[:1]
    else:
        candidates = list(dict.fromkeys([*usual, *(name for name in cells if _names_images(cells[name]))]))
        if named(list(cells), ["annotation_id"]):  # Label Studio's id is that of the task.
            candidates = [name for name in candidates if name != "id"]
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
    if elsewhere := [
        x
        for x in others
        if x.folder != first.folder and x.differs_from(first) and not options.is_as_first_read
    ]:
        raise InputError(
            f"The images that {file} names are in both {first.folder} and {elsewhere[0].folder}. "
            "Choose with --set data.image_root=FOLDER."
        )
    return name, first


def _by_ends(paths: Sequence[str], file: Place, options: TableOptions) -> Whereabouts:
    find = None
    with suppress(InputError):
        find = by_their_ends(paths, options.folder(file), file)
    return Whereabouts(options.folder(file), "", tuple(find(path) if find else None for path in paths))


def _names_images(texts: Sequence[str]) -> bool:
    return any(has_suffix(re.sub(r"^(http[^?]*)\?(?!d=).*", r"\1", text), suffixes.IMAGES) for text in texts)


def _one_hot(cells: dict[str, list[str]], taken: Sequence[str | None]) -> list[str]:
    """The columns of zeros and ones, if there are several."""
    names = [n for n, texts in cells.items() if n not in taken and all(x.lower() in TRUTHS for x in texts)]
    ones = [
        sum(TRUTHS[text.lower()] for text in row) for row in zip(*map(cells.__getitem__, names), strict=True)
    ]
    return names if len(names) > 1 and any(ones) else []


def _only_answer(table: Table, cells: dict[str, list[str]], taken: Sequence[str | None]) -> list[str]:
    """In Label Studio's exports, the project names the labels' column."""
    if not named(table.header, ["annotation_id"]):
        return []
    own = named(table.header, LABEL_STUDIO_COLUMNS)
    return [name for name, texts in cells.items() if name not in [*own, *taken] and not _names_images(texts)]
