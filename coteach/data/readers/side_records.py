"""The labels, splits and groups in the small files that accompany images, in a tar or in a folder."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from coteach.core.errors import InputError
from coteach.data.classes import some
from coteach.data.readers.columns import TableOptions, label_text, split_columns, split_text
from coteach.data.readers.text import parse_json
from coteach.data.source import Content, Source

LABEL_SUFFIXES = ("cls", "cls.txt", "class", "label", "json")
LARGEST_LABEL_BYTES = 1 << 20


class SideRecords:
    """One entry for each image that is added."""

    def __init__(self, options: TableOptions) -> None:
        self._options, self.keys = options, dict[str, None]()
        self.labels, self._splits, self._groups = list[str | None](), list[str](), list[object]()

    @property
    def advice(self) -> str:
        keys = (
            f"Their JSON has the keys {some(list(self.keys))}. "
            f"Name the labels' with {self._options.label_flag}."
        )
        return keys if self.keys else ""

    def add(self, names: Mapping[str, str], read: Callable[[str], bytes], origin: object) -> str | None:
        """`names` are an image's files, by their suffix. Returns that of the one that gave the label."""
        options = self._options
        wanted = ("json",) if options.names_the_labels else LABEL_SUFFIXES
        suffix = None if options.to_predict else next((x for x in wanted if x in names), None)
        record: dict[str, Any] = {}
        for each in {suffix, "json"} & names.keys() if suffix else ():
            try:
                if len(content := read(names[each])) > LARGEST_LABEL_BYTES:
                    raise ValueError("it is too long for a label")
                if each != "json":
                    self.labels.append(content.decode())
                    continue
                record = found if isinstance(found := parse_json(content), dict) else {}
                if each == suffix:
                    keys = options.labels(list(record))
                    self.labels.append(label_text(record[keys[0]]) if keys else None)
            except ValueError as error:
                if each == suffix:  # Any other need not be a record.
                    raise InputError(f"{names[each]} in {origin}: {error}.") from None
        self.labels += [None] * (suffix is None)
        self.keys |= dict.fromkeys(record)
        split = next(iter(split_columns(list(record))), None)
        self._splits.append(sys.intern(split_text(split, record[split]) if split else ""))
        self._groups += [record.get(options.group_column)] if options.group_column else []
        return suffix

    def as_source(
        self, origin: object, ids: Sequence[str], contents: Callable[[], Iterable[Content]]
    ) -> Source:
        return Source.of(origin, ids, self.labels, contents, splits=self._splits, groups=self._groups)
