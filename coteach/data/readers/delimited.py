"""Text tables: CSV and its kin, and lists whose cells are divided by spaces."""

import csv
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice

from coteach.core.errors import InputError
from coteach.core.places import Place
from coteach.core.spreadsheet import unescape_cell
from coteach.data.readers.columns import TableOptions
from coteach.data.readers.finding_files import locate
from coteach.data.readers.suffixes import ANY_IMAGE_SUFFIX, IMAGES, has_suffix
from coteach.data.readers.table import LINES_BEFORE_HEADER, Row, Table, find_header
from coteach.data.readers.text import MAX_CHARACTERS_PER_ROW, TOO_LONG, read_lines

DELIMITERS = ",;\t|"
# Spaces may also be part of a path or a class. These are the ways of dividing a line by them.
PATH_AND_REST, PATH_AND_WORDS, WORDS = " ", "  ", "   "
LONGEST_HEADER, LINES_TO_LOOK_AT = 1 << 17, 200
PATH_AND_LABEL = re.compile(rf"(.*(?:{ANY_IMAGE_SUFFIX}))\s+(.*)", re.IGNORECASE)


def open_delimited(file: Place, encoding: str, options: TableOptions) -> Table:
    lines = [line[:LONGEST_HEADER] for line in islice(read_lines(file, encoding), LINES_TO_LOOK_AT)]
    readings = [
        (number, delimiter, _cells(line, delimiter))
        for number, line in enumerate(lines[:LINES_BEFORE_HEADER])
        for delimiter in (*DELIMITERS, PATH_AND_REST)
    ]
    above, delimiter, header, has_header = find_header(readings, options, file)
    warnings = []
    filled = [line for line in lines[above:] if line.strip()]
    has_words = len(header) == 1 and not has_header and _use_of_spaces(filled, False, file, options) == WORDS
    if delimiter == PATH_AND_REST or has_words:
        delimiter = _use_of_spaces(filled, has_header, file, options)
        width = max(len(_cells(line, delimiter)) for line in filled)
        header = _cells(lines[above], delimiter) if has_header else [f"column{x + 1}" for x in range(width)]
        if delimiter == PATH_AND_REST and _may_be_columns([_cells(x, PATH_AND_WORDS)[1:] for x in filled]):
            warnings = [
                f"All that follows a path in {file} is read as its class, "
                f"as in {_cells(filled[-1], delimiter)[1]!r}. "
                f"Only if those are several columns, name one, as with {options.label_flag} column2."
            ]
    image = header.index(next(iter(options.images(header)), header[0]))
    exists = partial(_names_a_file, file, options)
    rows = partial(_rows, file, encoding, above + has_header, delimiter, header, image, exists)
    kind = "tabs" if delimiter == "\t" else "spaces" if delimiter.isspace() else repr(delimiter)
    layout = f"a table divided by {kind}{'' if has_header else ', with no header'}"
    return Table(header, rows, {"layout": layout, "encoding": encoding}, has_header, warnings=warnings)


def _names_a_file(table: Place, options: TableOptions, path: str) -> bool:
    return bool(locate([path], table, options))


def _use_of_spaces(lines: Sequence[str], has_header: bool, file: Place, options: TableOptions) -> str:
    """Words are columns if one is named, if they are numbers, or if a path is among them."""
    words, after_paths = ([_cells(line, way) for line in lines] for way in (WORDS, PATH_AND_WORDS))
    is_named = any((options.label_column, options.trusted_label_column, options.group_column))
    if is_named or len(set(map(len, words))) == 1:
        images = [word for word in words[-1][1:] if has_suffix(word, IMAGES)]
        is_one_path = not images or _names_a_file(file, options, after_paths[-1][0])
        is_one_path = is_one_path or (len(words[0]) < 4 and not _names_a_file(file, options, images[0]))
        if (has_header and len(set(map(len, words))) == 1) or not is_one_path:
            return WORDS
    rests = [cells[1:] for cells in after_paths]
    are_numbers = all(re.fullmatch(r"-?[\d.]+", word) for rest in rests for word in rest)
    is_divided = (is_named and not has_header) or (are_numbers and len(set(map(len, rests))) == 1)
    return PATH_AND_WORDS if is_divided and max(map(len, rests)) > 1 else PATH_AND_REST


def _may_be_columns(rests: Sequence[Sequence[str]]) -> bool:
    """In names such as `red oak` and `Glider 20`, one word mostly tells the others."""
    if len(set(map(len, rests))) > 1 or len(rests[0]) < 2:
        return False
    return len(set(map(tuple, rests))) > min(len(set(words)) for words in zip(*rests, strict=True))


def _cells(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(_reader([line], delimiter))]


def _reader(lines: Iterable[str], delimiter: str, strict: bool = False) -> Iterator[list[str]]:
    if delimiter in DELIMITERS:
        rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
        return iter(partial(_next_row, rows), None)
    return (_divided_by_spaces(line, delimiter) for line in lines)


def _divided_by_spaces(line: str, way: str) -> list[str]:
    if way == WORDS:
        return line.split()
    cells = list(found.groups()) if (found := PATH_AND_LABEL.match(line)) else line.split(None, 1)
    return cells if way == PATH_AND_REST else cells[:1] + "".join(cells[1:]).split()


def _next_row(rows: Iterator[list[str]]) -> list[str] | None:
    """With `MAX_CHARACTERS_PER_ROW` as the only limit. That of `csv` belongs to the whole process."""
    limit = csv.field_size_limit(2**31 - 1)
    try:
        return next(rows, None)
    finally:
        csv.field_size_limit(limit)


def _rows(
    file: Place,
    encoding: str,
    skipped: int,
    delimiter: str,
    header: list[str],
    image: int,
    exists: Callable[[str], bool],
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
            if read > line and _swallows_a_row(cells, delimiter, image, exists):
                raise csv.Error("a quoted cell holds the rows after it. Is a quote left open?")
            if any(cells) and cells[: len(header)] != header:  # Files that were joined repeat their header.
                yield line, list(map(unescape_cell, cells))
            line, characters = read + 1, 0
    except csv.Error as error:
        raise InputError(f"Cannot read the row on line {line} of {file}: {error}") from None


def _swallows_a_row(cells: Sequence[str], delimiter: str, image: int, exists: Callable[[str], bool]) -> bool:
    """Two stray quotes make valid CSV. A cell's later line that has a path like this row's gives it away."""
    suffix = posixpath.splitext(cells[image])[1]
    lines = [line.split(delimiter) for cell in cells for line in cell.split("\n")[1:]]
    paths = (line[image].strip() for line in lines if len(line) > max(image, 1))
    return any(path.endswith(suffix) if has_suffix(suffix, IMAGES) else exists(path) for path in paths)
