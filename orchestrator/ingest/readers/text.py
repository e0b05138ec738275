"""Reading a text table line by line, within limits that keep a wrong file from filling the memory."""

import io
import json
from collections.abc import Iterator
from functools import partial
from typing import Any

from orchestrator.errors import InputError
from stored_data.places import Place

# A column that is not read may hold a mask, or a photograph in base64.
MAX_CHARACTERS_PER_ROW = 32_000_000
TOO_LONG = f"longer than the limit of {MAX_CHARACTERS_PER_ROW:,} characters"
MAX_JSON_LEVELS = 100
BUFFER_BYTES = 4 << 20


def read_lines(file: Place) -> Iterator[str]:
    """Each ends in a line feed, whatever the file's own line breaks are."""
    raw: Any = file.open()
    with io.TextIOWrapper(io.BufferedReader(raw, BUFFER_BYTES), "utf-8-sig", "surrogateescape") as text:
        number = 0
        try:
            for number, line in enumerate(iter(partial(text.readline, MAX_CHARACTERS_PER_ROW + 1), ""), 1):
                if len(line) > MAX_CHARACTERS_PER_ROW:
                    raise InputError(f"Line {number} of {file} is {TOO_LONG}.")
                line.encode()  # It fails on the stand-ins for bytes that are not UTF-8.
                if "\0" in line:
                    raise InputError(f"{file} holds NUL bytes, so it is UTF-16 or damaged. Save it as UTF-8.")
                yield line
        except UnicodeEncodeError:
            raise InputError(f"{file} is not UTF-8 text (see line {number}). Save it as UTF-8.") from None
        except OSError as error:
            raise InputError(f"Cannot read {file}: {error}") from None


def read_text(file: Place) -> str:
    return "".join(read_lines(file))


def parse_json(text: str | bytes) -> Any:
    """Raises `ValueError` for bad JSON, and for any that is nested too deep."""
    too_deep = ValueError(f"it is nested deeper than the limit of {MAX_JSON_LEVELS} levels")
    try:
        level = [value := json.loads(text)]
    except RecursionError:
        raise too_deep from None
    for _ in range(MAX_JSON_LEVELS):
        children = (
            item.values() if isinstance(item, dict) else item
            for item in level
            if isinstance(item, dict | list)
        )
        if not (level := [child for group in children for child in group if isinstance(child, dict | list)]):
            return value
    raise too_deep
