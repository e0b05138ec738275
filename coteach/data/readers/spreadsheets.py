"""A workbook's one sheet that lists images."""

import json
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import islice

from coteach.core.errors import InputError
from coteach.core.places import Place
from coteach.data.classes import some
from coteach.data.readers import workbook_process
from coteach.data.readers.columns import TableOptions
from coteach.data.readers.finding_files import are_files
from coteach.data.readers.suffixes import IMAGES, has_suffix
from coteach.data.readers.table import LINES_BEFORE_HEADER, Table, find_header

ROWS_TO_TELL_BY = 8
Rows = list[tuple[int, list[str]]]


def open_spreadsheet(file: Place, options: TableOptions) -> Table:
    sheets, hidden = _read_sheets(file, options.sheet)
    if options.sheet and options.sheet not in sheets and len(sheets) > 1:
        raise InputError(f"{file} has no sheet {options.sheet!r}. It has: {some(list(sheets))}.")
    tables = {name: _table(name, rows, options, file) for name, rows in sheets.items() if rows}
    fitting = list(tables)
    for fits in _names_images, _is_no_legend, _has_a_column_of_images:
        if len(fitting) > 1:
            fitting = [name for name in fitting if fits(tables[name], file, options)] or fitting
    if len(fitting) != 1:
        names = fitting or hidden
        problem = (
            f"has the {'hidden ' * (not fitting)}sheets {some(names)}. Name one with --set data.sheet=NAME"
        )
        raise InputError(f"{file} {problem if names else 'is empty'}.")
    others = Counter(
        {f"rows of the sheet {x!r}": sum(1 for _ in tables[x].rows()) for x in tables if x not in fitting}
    )
    others.update(f"the hidden sheet {name!r}" for name in hidden if name not in tables)
    return replace(tables[fitting[0]], left_out=others)


def _names_images(table: Table, file: Place, options: TableOptions) -> bool:
    """In most of its first rows. Bare ids must be those of files."""
    rows = [cells for _, cells in islice(table.rows(), ROWS_TO_TELL_BY)]
    if 2 * sum(any(has_suffix(cell, IMAGES) for cell in cells) for cells in rows) > len(rows):
        return True
    places = map(table.header.index, options.images(table.header)) if table.has_header else [0]
    found = (are_files([cells[place] for cells in rows], file, options) for place in places)
    return 2 * max(found, default=0) > len(rows)


def _is_no_legend(table: Table, file: Place, options: TableOptions) -> bool:
    """A legend of numbered classes may name files by chance, but it has each class once."""
    columns = (list(filter(None, texts)) for texts in zip(*(cells for _, cells in table.rows()), strict=True))
    return any(len(set(texts)) < len(texts) or any(has_suffix(x, IMAGES) for x in texts) for texts in columns)


def _has_a_column_of_images(table: Table, file: Place, options: TableOptions) -> bool:
    return bool(options.images(table.header)) or not table.has_header


def _read_sheets(file: Place, wanted: str | None) -> tuple[dict[str, Rows], list[str]]:
    """The rows of the wanted sheet, or else of the visible ones, and the names of the hidden ones."""
    command = [sys.executable, "-P", "-Wignore", workbook_process.__file__, *[wanted or ""] * bool(wanted)]
    result = subprocess.run(command, input=file.read(), capture_output=True, check=False)
    if result.returncode == workbook_process.UNREADABLE:
        raise InputError(f"{file} is no spreadsheet that can be read ({result.stderr.decode().strip()}).")
    sheets, hidden, name = dict[str, Rows](), [], None
    for line in result.stdout.splitlines():
        if line.startswith(b"{"):
            sheets[name := (sheet := json.loads(line))["name"]] = []
            hidden += [name] * (not sheet["is_visible"])
        elif name is not None and not result.returncode:
            sheets[name].append(tuple(json.loads(line)))
    if result.returncode:
        raise InputError(
            f"{f'The sheet {name!r} of ' if name else ''}{file} takes more than the limit of "
            f"{workbook_process.MEMORY_BYTES / 1e9:g} GB of memory. Delete any huge cell, "
            "and any stray one far "
            "from the others, or save the labels as CSV."
        )
    return sheets, hidden


def _table(name: str, rows: Rows, options: TableOptions, file: Place) -> Table:
    readings = [(place, "", row) for place, (_, row) in enumerate(rows[:LINES_BEFORE_HEADER])]
    above, _, header, has_header = find_header(readings, options, file)
    width = len(header) if has_header else max(len(row) for _, _, row in readings)
    below = [(n, (row + [""] * width)[:width]) for n, row in rows[above + has_header :] if row != header]
    header = header if has_header else [f"column{number}" for number in range(1, width + 1)]
    reading = {"layout": "a spreadsheet", "sheet": name}
    return Table(header, partial(iter, [row for row in below if any(row[1])]), reading, has_header, "row")
