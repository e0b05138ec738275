"""A table as a header and rows, be it delimited text, a spreadsheet or JSON."""

import csv
import io
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from typing import Any

from coteach.core.errors import InputError
from coteach.core.places import Place
from coteach.core.spreadsheet import unescape_cell
from coteach.data.classes import some
from coteach.data.readers import suffixes
from coteach.data.readers.columns import TableOptions
from coteach.data.readers.json_records import flat_records
from coteach.data.readers.suffixes import has_suffix
from coteach.data.readers.text import (
    MAX_CHARACTERS_PER_ROW,
    TOO_LONG,
    encoding_of,
    parse_json,
    read_lines,
    read_text,
)

DELIMITERS, SPACES = ",;\t|", " "
LINES_BEFORE_HEADER, LONGEST_HEADER = 20, 1 << 17
PATH_AND_LABEL = re.compile(rf"(.*(?:{'|'.join(map(re.escape, suffixes.IMAGES))}))\s+(.*)", re.IGNORECASE)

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


def open_table(file: Place, options: TableOptions) -> Table:
    if has_suffix(file.name, suffixes.SPREADSHEETS):
        return _spreadsheet(file, options)
    encoding = options.encoding or encoding_of(file)
    if has_suffix(file.name, suffixes.JSON + suffixes.JSON_LINES):
        return _json(file, encoding)
    lines = list(islice(read_lines(file, encoding), LINES_BEFORE_HEADER))
    readings = [
        (number, delimiter, [cell.strip() for cell in next(_reader([line[:LONGEST_HEADER]], delimiter))])
        for number, line in enumerate(lines)
        for delimiter in DELIMITERS + SPACES
    ]
    above, delimiter, header, has_header = _find_header(readings, options, file)
    image = header.index(next(iter(options.images(header)), header[0]))
    rows = partial(_delimited_rows, file, encoding, above + has_header, delimiter, header, image)
    kind = {"\t": "tabs", SPACES: "spaces"}.get(delimiter, repr(delimiter))
    layout = f"a table divided by {kind}{'' if has_header else ', with no header'}"
    return Table(header, rows, {"layout": layout, "encoding": encoding}, has_header)


def _find_header(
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
    if data and likeness(best)[0] < 2:
        first = max(data, key=lambda reading: (-reading[0], sum(map(bool, reading[2]))))
        width = sum(map(bool, first[2]))
        least = max(width - 1, min(width, 2))  # A title has one cell.
        above = [r for r in filled if r[0] < first[0] and r[1] == first[1] and sum(map(bool, r[2])) >= least]
        if not (above := [r for r in above if not r[2][0].startswith("#")]):
            return *first[:2], [f"column{number}" for number in range(1, len(first[2]) + 1)], False
        best = best if likeness(best)[0] and best[0] < first[0] else above[-1]
    return *best, True


def _reader(lines: Iterable[str], delimiter: str, strict: bool = False) -> Iterator[list[str]]:
    if delimiter != SPACES:
        rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
        return iter(partial(_next_row, rows), None)
    return (list(found.groups()) if (found := PATH_AND_LABEL.match(x)) else x.split(None, 1) for x in lines)


def _next_row(rows: Iterator[list[str]]) -> list[str] | None:
    """With `MAX_CHARACTERS_PER_ROW` as the only limit. That of `csv` belongs to the whole process."""
    limit = csv.field_size_limit(2**31 - 1)
    try:
        return next(rows, None)
    finally:
        csv.field_size_limit(limit)


def _delimited_rows(
    file: Place, encoding: str, skipped: int, delimiter: str, header: list[str], image: int
) -> Iterator[Row]:
    # The strict reader finds a quote left open, which would swallow rows. It must not trip on `"a" ,`.
    space_after_quote, characters, read = re.compile(rf'" +(?=[{delimiter}\n]|$)'), 0, skipped

    def lines() -> Iterator[str]:
        nonlocal characters, read
        for text in islice(read_lines(file, encoding), skipped, None):
            characters, read = characters + len(text), read + 1
            if characters > MAX_CHARACTERS_PER_ROW:
                raise csv.Error(f"it is {TOO_LONG}. Is a quote left open?")
            yield space_after_quote.sub('"', text)

    width, line = max(number for number, name in enumerate(header, 1) if name), skipped + 1
    try:
        for row in _reader(lines(), delimiter, strict=True):
            cells = [cell.strip() for cell in row] + [""] * (len(header) - len(row))
            if any(cells[width:]):
                raise csv.Error(f"it has more cells than the header. Quote any that contain {delimiter!r}")
            if read > line and _swallows_a_row(cells, delimiter, image):
                raise csv.Error("a quoted cell holds the rows after it. Is a quote left open?")
            if any(cells) and cells[: len(header)] != header:  # Files that were joined repeat their header.
                yield line, list(map(unescape_cell, cells))
            line, characters = read + 1, 0
    except csv.Error as error:
        raise InputError(f"Cannot read the row on line {line} of {file}: {error}") from None


def _swallows_a_row(cells: Sequence[str], delimiter: str, image: int) -> bool:
    """Two stray quotes make valid CSV. A cell's later line that has a path like this row's gives it away."""
    suffix = posixpath.splitext(cells[image])[1]
    lines = [line.split(delimiter) for cell in cells for line in cell.split("\n")[1:]]
    return any(len(line) > max(image, 1) and line[image].strip().endswith(suffix) for line in lines)


def _spreadsheet(file: Place, options: TableOptions) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(file.read()))
        sheets = {
            name: book.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in book.sheet_names
        }
    except CalamineError as error:
        raise InputError(f"{file} is no spreadsheet that can be read ({error}).") from None
    if options.sheet in sheets:
        sheets = {options.sheet: sheets[options.sheet]}
    elif options.sheet and len(sheets) > 1:
        raise InputError(f"{file} has no sheet {options.sheet!r}. It has: {some(list(sheets))}.")
    tables = {
        name: _sheet(name, cells, options, file) for name, cells in sheets.items() if any(map(any, cells))
    }
    fitting = {
        name: x for name, x in tables.items() if options.images(x.header) or not x.has_header
    } or tables
    if len(fitting) != 1:
        problem = f"has the sheets {some(list(fitting))}. Name one with --set data.sheet=NAME"
        raise InputError(f"{file} {problem if fitting else 'is empty'}.")
    others = {
        f"rows of the sheet {x!r}": sum(1 for _ in tables[x].rows()) for x in tables if x not in fitting
    }
    return replace(next(iter(fitting.values())), left_out=Counter(others))


def _sheet(name: str, cells: Sequence[Sequence[Any]], options: TableOptions, file: Place) -> Table:
    def text(cell: Any) -> str:
        """A spreadsheet has only floats."""
        is_whole = isinstance(cell, float) and cell.is_integer()
        return str(cell).lower() if isinstance(cell, bool) else str(int(cell) if is_whole else cell).strip()

    rows = [(number, texts) for number, row in enumerate(cells, 1) if any(texts := list(map(text, row)))]
    readings = [(place, "", row) for place, (_, row) in enumerate(rows[:LINES_BEFORE_HEADER])]
    above, _, header, has_header = _find_header(readings, options, file)
    below = [row for row in rows[above + has_header :] if row[1] != header]
    return Table(header, partial(iter, below), {"layout": "a spreadsheet", "sheet": name}, has_header, "row")


def _json(file: Place, encoding: str) -> Table:
    def parse(text: str, where: str) -> Any:
        try:
            return parse_json(text)
        except ValueError as error:
            raise InputError(f"{where} is not JSON that can be read: {error}") from None

    def of_lines() -> Iterator[tuple[int, dict[str, Any]]]:
        for line, content in enumerate(read_lines(file, encoding), 1):
            if content.strip():
                if not isinstance(record := parse(content, f"Line {line} of {file}"), dict):
                    raise InputError(f"Line {line} of {file} is not a JSON object.")
                yield line, record

    layout, unit, records, left_out = "JSON Lines", "line", of_lines, Counter[str]()
    start = list(islice((line.strip() for line in read_lines(file, encoding) if line.strip()), 2))
    is_lines = len(start) == 2 and all(line[0] + line[-1] == "{}" for line in start)
    if has_suffix(file.name, suffixes.JSON) and start and not is_lines:
        layout, flat = flat_records(parse(read_text(file, encoding), str(file)), file, left_out)
        unit, records = "record", partial(iter, flat)
    # Any record may leave its label out, so the keys are those of all of them.
    if not (keys := list(dict.fromkeys(chain.from_iterable(record for _, record in records())))):
        raise InputError(f"{file} is empty.")

    def rows() -> Iterator[Row]:
        return ((number, list(map(record.get, keys))) for number, record in records())

    return Table(keys, rows, {"layout": layout, "encoding": encoding}, True, unit, left_out)
