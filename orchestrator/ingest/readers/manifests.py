"""Manifests: CSV, TSV and JSON Lines files that list image paths and labels."""

import csv
import posixpath
import re
import sys
from collections.abc import Iterator, Sequence
from itertools import islice, product

from orchestrator.errors import InputError
from orchestrator.ingest.readers.columns import Columns, TableOptions, label_text
from orchestrator.ingest.readers.text import MAX_CHARACTERS_PER_ROW, TOO_LONG, parse_json, read_lines
from orchestrator.ingest.source import Content, Source
from stored_data.places import Place
from stored_data.spreadsheet import unescape_cell

DELIMITED, JSON_LINES = (".csv", ".tsv", ".txt"), (".jsonl", ".ndjson")
DELIMITERS = ",;\t|"
LINES_BEFORE_HEADER, LONGEST_HEADER = 20, 1 << 17

ROWS_TO_PROBE = 5

Row = tuple[str, str | None, str]
"""A path, a label and a split."""

csv.field_size_limit(2**31 - 1)  # `MAX_CHARACTERS_PER_ROW` is the limit.


def read_manifest(file: Place, options: TableOptions) -> Source:
    read_table = _json_table if file.name.lower().endswith(JSON_LINES) else _delimited_table
    paths, labels, splits = [], [], []
    columns, rows = read_table(file, options)
    for path, label, split in rows:
        paths.append(path)
        labels.append(label)
        splits.append(sys.intern(split))
    folder, suffix = _locate(list(islice(filter(None, paths), ROWS_TO_PROBE)), file, options)

    def contents() -> Iterator[Content]:
        return (options.follow(folder, path + suffix) if path else b"" for path in paths)

    ids = [path or f"{file.name}#{number}" for number, path in enumerate(paths)]
    source = Source.of(file, ids, labels, contents, splits=splits).warning(*columns.warnings)
    if repeats := len(ids) - len(source.ids.unique()):
        return source.warning(f"Rows of {file} that repeat a path count as more images: {repeats:,}.")
    return source


def read_records(file: Place, options: TableOptions) -> tuple[Columns, list[dict[str, str]]]:
    """Every cell of a delimited table, by its column."""
    above, delimiter, header = _find_header(file, options)
    columns = options.find(header, file)
    rows = _delimited_rows(file, above, delimiter, header, columns)
    return columns, [dict(zip(header, map(unescape_cell, cells), strict=False)) for cells in rows]


def _locate(paths: Sequence[str], file: Place, options: TableOptions) -> tuple[Place, str]:
    """The folder that the paths start from, and the suffix that they lack.

    Competitions list bare ids in train.csv, for the files train/ID.jpg.
    """
    home, stem = options.folder(file), posixpath.splitext(file.name)[0]
    beside = [] if options.image_root else [home / name for name in (stem, f"{stem}_images", "images")]
    for folder, suffix in product([home, *beside], ("", ".jpg", ".png", ".jpeg")):
        if any(options.follow(folder, path + suffix).exists() for path in paths):
            return folder, suffix
    return home, ""


def _delimited_table(file: Place, options: TableOptions) -> tuple[Columns, Iterator[Row]]:
    above, delimiter, header = _find_header(file, options)
    columns = options.find(header, file)
    image, label, split = (header.index(name) if name else None for name in columns[:3])

    def cell(cells: list[str], column: int | None) -> str:
        return "" if column is None else unescape_cell(cells[column])

    rows = _delimited_rows(file, above, delimiter, header, columns)
    return columns, ((cell(cells, image), cell(cells, label), cell(cells, split)) for cells in rows)


def _delimited_rows(
    file: Place, above: int, delimiter: str, header: list[str], columns: Columns
) -> Iterator[list[str]]:
    image, label = header.index(columns.image), header.index(columns.label or columns.image)
    # The strict reader finds a quote left open, which would swallow rows. It must not trip on `"a" ,`.
    space_after_quote, characters = re.compile(rf'" +(?=[{delimiter}\n]|$)'), 0

    def lines() -> Iterator[str]:
        nonlocal characters
        for text in islice(read_lines(file), above + 1, None):
            if (characters := characters + len(text)) > MAX_CHARACTERS_PER_ROW:
                raise csv.Error(f"it is {TOO_LONG}. Is a quote left open?")
            yield space_after_quote.sub('"', text)

    reader = csv.reader(lines(), delimiter=delimiter, skipinitialspace=True, strict=True)
    width, line = max(number for number, name in enumerate(header, 1) if name), above + 2
    try:
        for row in reader:
            cells = [cell.strip() for cell in row] + [""] * (len(header) - len(row))
            if any(cells[width:]):
                raise csv.Error(f"it has more cells than the header. Quote any that contain {delimiter!r}")
            if "\n" in cells[image] + cells[label]:
                raise csv.Error("a path or a label has a line break. Is a quote left open?")
            if above + 1 + reader.line_num > line and _swallows_a_row(cells, delimiter, image):
                raise csv.Error("a quoted cell holds the rows after it. Is a quote left open?")
            # Files that were joined repeat their header.
            is_header = cells[1:] == header[1:] if width > 1 else cells[0].strip('\ufeff"') == header[0]
            if (cells[image] or cells[label]) and not is_header:
                yield cells
            line, characters = above + 2 + reader.line_num, 0
    except csv.Error as error:
        raise InputError(f"Cannot read the row on line {line} of {file}: {error}") from None


def _swallows_a_row(cells: Sequence[str], delimiter: str, image: int) -> bool:
    """Two stray quotes make valid CSV. A cell's later line that has a path like this row's gives it away."""
    suffix = posixpath.splitext(cells[image])[1]
    lines = [line.split(delimiter) for cell in cells for line in cell.split("\n")[1:]]
    return any(len(line) > max(image, 1) and line[image].strip().endswith(suffix) for line in lines)


def _find_header(file: Place, options: TableOptions) -> tuple[int, str, list[str]]:
    """The lines above the header, the delimiter, and the header: the first row that names both columns."""
    readings = [
        (number, delimiter, [cell.strip() for cell in cells])
        for number, line in enumerate(islice(read_lines(file), LINES_BEFORE_HEADER))
        for delimiter in DELIMITERS
        for cells in csv.reader([line[:LONGEST_HEADER]], delimiter=delimiter, skipinitialspace=True)
    ]
    if not any(any(cells) for _, _, cells in readings):
        raise InputError(f"{file} is empty.")

    def likeness(reading: tuple[int, str, list[str]]) -> tuple[int, int]:
        cells = reading[2]
        found = bool(options.images(cells)) + bool(options.to_predict or options.labels(cells))
        return found, 0 if found == 2 else sum(map(bool, cells))

    return max(readings, key=likeness)


def _json_table(file: Place, options: TableOptions) -> tuple[Columns, Iterator[Row]]:
    def records() -> Iterator[tuple[int, dict[str, object]]]:
        for line, content in enumerate(read_lines(file), 1):
            if not content.strip():
                continue
            try:
                record = parse_json(content)
            except ValueError as error:
                raise InputError(f"Line {line} of {file} is not JSON that can be read: {error}") from None
            if not isinstance(record, dict):
                raise InputError(f"Line {line} of {file} is not a JSON object.")
            yield line, record

    # Any record may leave its label out, so the keys are those of all of them.
    keys = list(dict.fromkeys(key for _, record in records() for key in record))
    if not keys:
        raise InputError(f"{file} is empty.")
    columns = options.find(keys, file)

    def rows() -> Iterator[Row]:
        for line, record in records():
            path, split = (record.get(key) if key else None for key in (columns.image, columns.split))
            try:
                row = (
                    "" if path is None else str(path).strip(),
                    label_text(record.get(columns.label)) if columns.label else None,
                    str(split or ""),
                )
                "".join(filter(None, row)).encode()  # JSON can escape half of a character.
            except ValueError as error:
                raise InputError(f"Line {line} of {file}: {error}.") from None
            yield row

    return columns, rows()
