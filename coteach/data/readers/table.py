"""What every kind of manifest is read into, a header and rows, and finding the header among the rows."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from coteach.core.errors import InputError
from coteach.core.places import Place
from coteach.data.readers import suffixes
from coteach.data.readers.columns import TableOptions
from coteach.data.readers.finding_files import are_files
from coteach.data.readers.suffixes import has_suffix

LINES_BEFORE_HEADER, CELLS_TO_TRY_AS_IDS = 20, 4

Row = tuple[int, Sequence[Any]]
"""Its number in the file, and a cell for each name of the header. Only JSON has cells that are no text."""


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: Callable[[], Iterator[Row]]
    reading: dict[str, str]
    """How it was understood."""
    has_header: bool = True
    """If not, its columns are called column1, column2 and so on."""
    unit: str = "line"
    """What the rows' numbers count."""
    left_out: Counter[str] = field(default_factory=Counter)
    """Records that are no rows, by their reason."""
    answers: Sequence[str] = ()
    """The columns that a labelling tool's users have filled in."""
    has_several_labels: bool = False
    """Whether an image's rows are all true of it, as tags are. Otherwise they are votes."""
    warnings: Sequence[str] = ()


def table_of_records(
    records: Callable[[], Iterator[tuple[int, dict[str, Any]]]], file: Place, **more: Any
) -> Table:
    """Any record may leave its label out, so the columns are the keys of all of them."""
    if not (keys := list(dict.fromkeys(chain.from_iterable(record for _, record in records())))):
        raise InputError(f"{file} is empty.")

    def rows() -> Iterator[Row]:
        return ((number, list(map(record.get, keys))) for number, record in records())

    return Table(keys, rows, **more)


def find_header(
    readings: Sequence[tuple[int, str, list[str]]], options: TableOptions, file: Place
) -> tuple[int, str, list[str], bool]:
    """The rows above it, the delimiter, the header, and whether the file has one.

    It is the first row that names both columns. A row that holds an image's name is data, and no header.
    """

    def likeness(reading: tuple[int, str, list[str]]) -> tuple[int, int]:
        cells = reading[2]
        found = bool(options.images(cells)) + bool(options.to_predict or options.labels(cells))
        return found, 0 if found == 2 else sum(map(bool, cells))

    if not (filled := [reading for reading in readings if any(reading[2])]):
        raise InputError(f"{file} is empty.")
    data = [reading for reading in filled if any(has_suffix(cell, suffixes.IMAGES) for cell in reading[2])]
    best = max(filled, key=likeness)
    if not (data or likeness(best)[0]):
        data = [x for x in filled if x[0] == filled[0][0] and _has_a_bare_id(x[2], options, file)]
    if data and likeness(best)[0] < 2:
        first = max(data, key=lambda reading: (-reading[0], sum(map(bool, reading[2]))))
        width = sum(map(bool, first[2]))
        least = max(width - 1, min(width, 2))  # A title has one cell.
        above = [r for r in filled if r[0] < first[0] and r[1] == first[1] and sum(map(bool, r[2])) >= least]
        if not (above := [r for r in above if not r[2][0].startswith("#")]):
            return *first[:2], [f"column{number}" for number in range(1, len(first[2]) + 1)], False
        best = best if likeness(best)[0] and best[0] < first[0] else above[-1]
    return *best, True


def _has_a_bare_id(cells: list[str], options: TableOptions, file: Place) -> bool:
    """pandas calls unnamed columns 0, 1 and so on, and there may be images of those names."""
    is_numbering = list(filter(None, cells)) == [str(number) for number in range(sum(map(bool, cells)))]
    return not is_numbering and are_files(cells[:CELLS_TO_TRY_AS_IDS], file, options) > 0
