"""Accounting for what the user gave: how each split was read, and every file and row that was not."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from coteach.core.places import Place
from coteach.data.classes import some
from coteach.data.prepared import SplitName
from coteach.data.readers import suffixes
from coteach.data.readers.folders import file_id
from coteach.data.readers.suffixes import has_suffix
from coteach.data.source import Source, plain_id

HIDDEN, UNREAD_TABLES = "hidden files", "tables that are not read"
UNUSED_IMAGES = "images that are in no split that is used, or that its table does not name"
NEIGHBOURS = "images that lie beside those of a table, and that it does not name"
DESCRIPTIONS = "files that describe the shards"
DESCRIBING = re.compile(r"(^|/)(dataset_dict|dataset_infos?|state|\d+_stats)\.json$")
MOST_FOLDERS_TO_LIST = 1000
# No dataset keeps images or labels in these.
HARMLESS_SUFFIXES = (".md", ".yaml", ".yml", ".ini", ".db", ".py", ".html", ".meta")
MAX_KINDS_SHOWN = 8


class PassedOver(NamedTuple):
    origin: str
    reason: str
    count: int  # type: ignore[assignment]
    examples: list[str]

    @property
    def matters(self) -> bool:
        return self.reason not in (HIDDEN, NEIGHBOURS, DESCRIPTIONS) and not self.reason.endswith(
            HARMLESS_SUFFIXES
        )


@dataclass(frozen=True)
class Account:
    readings: dict[str, dict[str, str]] = field(default_factory=dict)
    """By split: its `origin`, its `layout`, its columns, and every guess."""
    passed_over: list[PassedOver] = field(default_factory=list)

    @classmethod
    def of(cls, given: Iterable[Place], sources: Mapping[SplitName, Source]) -> "Account":
        readings = {
            str(split): {"origin": source.origin, **source.reading} for split, source in sources.items()
        }
        rows = {source.origin: source.rows_left_out for source in reversed(list(sources.values()))}
        passed_over = [
            PassedOver(origin, *item, []) for origin, counts in rows.items() for item in counts.items()
        ]
        folders = [place for place in dict.fromkeys(given) if place.is_folder()]
        used, homes = set[int](), set[Place]()
        for file in (file for source in sources.values() for file in _files_of(source)):
            used.add(hash(plain_id(file.path)))
            homes.update([file.parent] * has_suffix(file.path, suffixes.IMAGES))
        outside = [
            home for home in homes if not any(f"{home.path}/".startswith(f"{x.path}/") for x in folders)
        ]
        if len(outside) <= MOST_FOLDERS_TO_LIST:
            passed_over += _unused_neighbours(sources["train"].origin, outside, used)
        for folder in folders:
            if not any(folder.path.startswith(f"{other.path}/") for other in folders):
                passed_over += _unused_files(folder, used)
        return cls(readings, passed_over)

    def statements(self) -> Iterator[str]:
        for split, reading in self.readings.items():
            details = [
                f"{key.replace('_', ' ')}: {value}"
                for key, value in reading.items()
                if key not in ("origin", "layout")
            ]
            yield "; ".join(
                [f"Read {split} from {reading['origin']}, as {reading.get('layout', 'it is')}", *details]
            )
        yield from self._lines(matters=False)

    def warnings(self) -> Iterator[str]:
        yield from self._lines(matters=True)
        for item in self.passed_over:
            if item.reason == UNREAD_TABLES:
                yield f"To take the labels from {some(item.examples)}, give that file's own path."

    def _lines(self, matters: bool) -> Iterator[str]:
        by_origin = defaultdict[str, list[PassedOver]](list)
        for item in self.passed_over:
            by_origin[item.origin] += [item] * (item.matters == matters)
        for origin, items in by_origin.items():
            kinds = [
                f"{x.reason} ({x.count:,}{f', such as {some(x.examples[:1])}' * bool(x.examples)})"
                for x in items
            ]
            if rest := sum(item.count for item in items[MAX_KINDS_SHOWN:]):
                kinds[MAX_KINDS_SHOWN:] = [f"other kinds ({rest:,})"]
            if kinds:
                yield f"Passed over in {origin}: {'; '.join(kinds)}."


def _files_of(source: Source) -> Iterator[Place]:
    yield from source.tables
    if not source.holds_its_images:
        yield from (content for content in source.contents() if not isinstance(content, bytes))


def _unused_neighbours(origin: str, folders: Iterable[Place], used: set[int]) -> list[PassedOver]:
    files = (folder / name for folder in folders if folder.is_folder() for name in folder.children())
    unused = sorted(
        x.name for x in files if has_suffix(x.name, suffixes.IMAGES) and hash(plain_id(x.path)) not in used
    )
    return [PassedOver(origin, NEIGHBOURS, len(unused), list(map(file_id, unused[:3])))] * bool(unused)


def _unused_files(folder: Place, used: set[int]) -> list[PassedOver]:
    counts, examples = Counter[str](), defaultdict[str, list[str]](list)
    for file in sorted(
        file for file in folder.files() if hash(plain_id(f"{folder.path}/{file}")) not in used
    ):
        has_its_tar = hash(plain_id(f"{folder.path}/{posixpath.splitext(file)[0]}.tar")) in used
        counts[reason := DESCRIPTIONS if has_its_tar or DESCRIBING.search(file) else _reason(file)] += 1
        examples[reason] += [file_id(file)] * (counts[reason] <= 3)
    counts[HIDDEN] += folder.count_hidden()
    return [
        PassedOver(str(folder), reason, count, examples[reason]) for reason, count in (+counts).most_common()
    ]


def _reason(file: str) -> str:
    if has_suffix(file, suffixes.IMAGES):
        return UNUSED_IMAGES
    if posixpath.basename(file).startswith("~$"):  # Excel's, while a spreadsheet is open.
        return HIDDEN
    is_beside_the_classes = posixpath.dirname(file) in ("", "annotations") and has_suffix(
        file, suffixes.TABLES
    )
    if is_beside_the_classes or has_suffix(file, suffixes.SURE_TABLES + suffixes.SPREADSHEETS):
        return UNREAD_TABLES
    suffix = file_id(posixpath.splitext(file)[1].lower())
    return f"files that end in {suffix}" if suffix else "files with no suffix"
