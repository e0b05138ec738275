"""Keeping users' text as text in CSV files, which a spreadsheet would otherwise run as formulas."""

import csv
import io
from collections.abc import Iterable, Sequence

from trainables.files import write_atomically
from trainables.storage import Location

# The apostrophe is here so that the escape, which is a leading apostrophe, can always be undone.
ESCAPED_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n", "'")


def write_csv(path: Location, header: Sequence[str], rows: Iterable[Iterable[str]]) -> None:
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow(header)
    table.writerows(map(escape_cell, row) for row in rows)
    write_atomically(path, text.getvalue().encode())


def escape_cell(text: str) -> str:
    return f"'{text}" if text.startswith(ESCAPED_STARTS) else text


def unescape_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell.startswith(ESCAPED_STARTS, 1) else cell
