"""Keeping users' text as text in CSV files, which a spreadsheet would otherwise run as formulas."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import TextIO

from coteach.core.files import write_atomically
from coteach.core.storage import Location

# The apostrophe is here so that the escape, which is a leading apostrophe, can always be undone.
ESCAPED_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n", "'")


def write_csv(path: Location, header: Sequence[str], rows: Iterable[Iterable[str]]) -> None:
    write_rows(text := io.StringIO(), header, rows)
    write_atomically(path, text.getvalue().encode())


def write_rows(text: TextIO, header: Sequence[str], rows: Iterable[Iterable[str]]) -> None:
    table = csv.writer(text)
    table.writerow(header)
    table.writerows(map(escape_cell, row) for row in rows)


def as_line(cells: Iterable[str]) -> str:
    """One row, without its line break."""
    csv.writer(text := io.StringIO()).writerow(map(escape_cell, cells))
    return text.getvalue().removesuffix("\r\n")


def read_own_csv(path: Location) -> Iterator[list[str]]:
    """The rows below the header, of a file that `write_csv` wrote."""
    rows = csv.reader(io.StringIO(path.read_bytes().decode("utf-8-sig"), newline=""))
    return (list(map(unescape_cell, row)) for row in islice(rows, 1, None))


def escape_cell(text: str) -> str:
    return f"'{text}" if text.startswith(ESCAPED_STARTS) else text


def unescape_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell.startswith(ESCAPED_STARTS, 1) else cell
