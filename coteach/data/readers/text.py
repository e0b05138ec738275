"""Reading a text table line by line, within limits that keep a wrong file from filling the memory."""

import io
import json
import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import charset_normalizer
import ftfy

from coteach.core.errors import InputError
from coteach.core.places import Place

# A column that is not read may hold a mask, or a photograph in base64.
MAX_CHARACTERS_PER_ROW = 32_000_000
TOO_LONG = f"longer than the limit of {MAX_CHARACTERS_PER_ROW:,} characters"
MAX_JSON_LEVELS = 100
BUFFER_BYTES, BYTES_TO_TELL_BY = 4 << 20, 64 << 20
ENCODINGS = {"utf_8": "utf-8", "utf_16": "utf-16", "cp1252": "windows-1252"}
OTHER_ENCODING = "Save it as UTF-8, or name its encoding, as with --set data.encoding=shift_jis."


def encoding_of(file: Place) -> str:
    """The first of `ENCODINGS` that fits. The library's own best guess garbles some valid UTF-8."""
    with file.open() as raw:
        stream = io.BufferedReader(raw)  # type: ignore[type-var]
        start = stream.read(BYTES_TO_TELL_BY) + stream.readline(BUFFER_BYTES)
    matches = charset_normalizer.from_bytes(
        start + bytes(len(start) % 2), threshold=math.inf, cp_isolation=[*ENCODINGS]
    )
    if fitting := [
        name for key, name in ENCODINGS.items() if any(key in x.could_be_from_charset for x in matches)
    ]:
        return fitting[0]
    raise InputError(f"{file} is not UTF-8, UTF-16 or Windows-1252 text. {OTHER_ENCODING}")


def read_lines(file: Place, encoding: str | None = None) -> Iterator[str]:
    """Each ends in a line feed, whatever the file's own line breaks are."""
    encoding, number = encoding or encoding_of(file), 0
    raw: Any = file.open()
    with io.TextIOWrapper(io.BufferedReader(raw, BUFFER_BYTES), encoding, "surrogateescape") as text:
        try:
            for number, line in enumerate(iter(partial(text.readline, MAX_CHARACTERS_PER_ROW + 1), ""), 1):
                if len(line) > MAX_CHARACTERS_PER_ROW:
                    raise InputError(f"Line {number} of {file} is {TOO_LONG}.")
                if "\0" in line:
                    raise InputError(
                        f"Line {number} of {file} holds NUL bytes, so it is damaged, "
                        f"or is not {encoding}. {OTHER_ENCODING}"
                    )
                line.encode()  # It refuses the escapes of bytes that could not be decoded.
                # One stray byte makes a file of UTF-8 pass for Windows-1252.
                yield (ftfy.fix_encoding(line) if encoding == ENCODINGS["cp1252"] else line).lstrip("\ufeff")
        except UnicodeError as error:
            where = f"Line {number} of " * isinstance(error, UnicodeEncodeError)
            raise InputError(f"{where}{file} is not {encoding} text. {OTHER_ENCODING}") from None
        except OSError as error:
            raise InputError(f"Cannot read {file}: {error}") from None


def read_text(file: Place, encoding: str | None = None) -> str:
    return "".join(read_lines(file, encoding))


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
