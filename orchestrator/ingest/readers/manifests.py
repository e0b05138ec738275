"""Manifests: CSV, TSV and JSON Lines files that list image paths and labels."""

import csv
import io
import json
import re
from collections.abc import Iterator
from itertools import islice

from orchestrator.errors import InputError
from orchestrator.ingest.readers.columns import TableOptions, label_text
from orchestrator.ingest.source import Content, Source
from orchestrator.places import Place
from orchestrator.spreadsheet import unescape_cell

DELIMITED, JSON_LINES = (".csv", ".tsv", ".txt"), (".jsonl", ".ndjson")
DELIMITERS = ",;\t|"
LINES_BEFORE_HEADER = 20

Row = tuple[str, str | None]


def read_text(file: Place) -> str:
    try:
        return file.read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{file} is not UTF-8 text (see line {line}). Save it as UTF-8.") from None


def read_manifest(file: Place, options: TableOptions) -> Source:
    read_rows = _json_rows if file.name.lower().endswith(JSON_LINES) else _delimited_rows
    text = read_text(file)
    if "\0" in text:
        raise InputError(f"{file} is not UTF-8 text. Save it as UTF-8.")
    paths, labels, folder = [], [], options.folder(file)
    for path, label in read_rows(text, file, options):
        paths.append(path)
        labels.append(label)

    def contents() -> Iterator[Content]:
        return (folder.follow(path) if path else b"" for path in paths)

    ids = [path or f"{file.name}#{number}" for number, path in enumerate(paths)]
    return Source.of(file, ids, labels, contents)


def _delimited_rows(text: str, file: Place, options: TableOptions) -> Iterator[Row]:
    above, delimiter, header = _find_header(text, file, options)
    image, label = map(header.index, options.find(header, file))
    # The strict reader finds a quote left open, which would swallow rows. It must not trip on `"a" ,`.
    lines = io.StringIO(re.sub(rf'" +(?=[{delimiter}\r\n]|$)', '"', text), newline=None)
    reader = csv.reader(
        islice(lines, above + 1, None), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    width, line = max(number for number, name in enumerate(header, 1) if name), above + 2
    try:
        for row in reader:
            cells = [cell.strip() for cell in row] + [""] * (len(header) - len(row))
            if any(cells[width:]):
                raise csv.Error(f"it has more cells than the header. Quote any that contain {delimiter!r}")
            if "\n" in cells[image] + cells[label]:
                raise csv.Error("a path or a label has a line break. Is a quote left open?")
            # Files that were joined repeat their header.
            if (cells[image] or cells[label]) and cells[1:] != header[1:]:
                yield unescape_cell(cells[image]), unescape_cell(cells[label])
            line = above + 2 + reader.line_num
    except csv.Error as error:
        raise InputError(f"Cannot read the row on line {line} of {file}: {error}") from None


def _find_header(text: str, file: Place, options: TableOptions) -> tuple[int, str, list[str]]:
    """The lines above the header, the delimiter, and the header: the first row that names both columns."""
    readings = [
        (number, delimiter, [cell.strip() for cell in cells])
        for number, line in enumerate(islice(io.StringIO(text[: 1 << 17], newline=None), LINES_BEFORE_HEADER))
        for delimiter in DELIMITERS
        for cells in csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    ]
    if not any(any(cells) for _, _, cells in readings):
        raise InputError(f"{file} is empty.")

    def likeness(reading: tuple[int, str, list[str]]) -> tuple[int, int]:
        cells = reading[2]
        found = bool(options.images(cells)) + bool(options.labels(cells))
        return found, 0 if found == 2 else sum(map(bool, cells))

    return max(readings, key=likeness)


def _json_rows(text: str, file: Place, options: TableOptions) -> Iterator[Row]:
    def records() -> Iterator[tuple[int, dict[str, object]]]:
        for line, content in enumerate(io.StringIO(text, newline=None), 1):
            if not content.strip():
                continue
            try:
                record = json.loads(content)
            except ValueError as error:
                raise InputError(f"Line {line} of {file} is not JSON: {error}") from None
            if not isinstance(record, dict):
                raise InputError(f"Line {line} of {file} is not a JSON object.")
            yield line, record

    # Any record may leave its label out, so the keys are those of all of them.
    keys = list(dict.fromkeys(key for _, record in records() for key in record))
    if not keys:
        raise InputError(f"{file} is empty.")
    image, label = options.find(keys, file)
    for line, record in records():
        try:
            yield str(record.get(image) or "").strip(), label_text(record.get(label))
        except ValueError as error:
            raise InputError(f"Line {line} of {file}: {error}.") from None
