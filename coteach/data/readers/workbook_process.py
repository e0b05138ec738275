"""A script that prints a workbook's cells, in a process of its own with a cap on its memory.

The library lays each sheet out whole, so one distant cell or one huge one can ask for any amount, and it
aborts the process if that is refused.

It takes the workbook on its standard input, and the name of a sheet if only that is wanted. It prints JSON
lines: each sheet's name and whether it is visible, and then that sheet's rows as their number and cells.
"""

import io
import json
import resource
import sys
from contextlib import suppress

MEMORY_BYTES, LONGEST_CELL = 1_500_000_000, 1_000_000
UNREADABLE = 3
"""The exit status for a file that is no workbook."""


def _text(cell: object) -> str:
    """A spreadsheet has only floats."""
    is_whole = isinstance(cell, float) and cell.is_integer()
    text = str(cell).lower() if isinstance(cell, bool) else str(f"{cell:z.0f}" if is_whole else cell).strip()
    if len(text) > LONGEST_CELL:
        raise MemoryError
    return text


def _print_sheets(wanted: list[str]) -> None:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    with suppress(ValueError):  # macOS has no such cap.
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(sys.stdin.buffer.read()))
        for sheet in book.sheets_metadata:
            is_visible = sheet.visible == SheetVisibleEnum.Visible
            print(json.dumps({"name": sheet.name, "is_visible": is_visible}), flush=True)
            if sheet.name in wanted if wanted and len(book.sheet_names) > 1 else is_visible:
                cells = book.get_sheet_by_name(sheet.name)
                for number, row in enumerate(cells.iter_rows() if cells.height else (), 1):
                    if row.count("") < len(row):
                        last = max(place for place, cell in enumerate(row) if cell != "")
                        print(json.dumps([number, list(map(_text, row[: last + 1]))]))
    except CalamineError as error:
        if "limit exceeded" in str(error):
            raise MemoryError from None
        print(error, file=sys.stderr)
        sys.exit(UNREADABLE)


if __name__ == "__main__":
    _print_sheets(sys.argv[1:])
