"""Where the paths in a table's column lead. Every guess is tried against the files that exist."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from urllib.parse import unquote

from coteach.core.errors import InputError
from coteach.core.places import Place, exists_in_any_spelling, follow
from coteach.data.readers.columns import TableOptions
from coteach.data.readers.companions import COMPANION_FOLDER
from coteach.data.readers.split_names import splits_mentioned
from coteach.data.readers.suffixes import IMAGES, has_suffix
from coteach.data.source import plain_id, read_content

GUESSED_SUFFIXES = ("", ".jpg", ".png", ".jpeg", ".JPEG", ".JPG", ".tif", ".webp", ".bmp", ".dcm")
LONGEST_PATH = 4096
UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")


@dataclass(frozen=True)
class Whereabouts:
    folder: Place
    suffix: str
    files: tuple[Place | None, ...] = ()
    """Those of the paths that were tried. None where there is no such file."""

    @property
    def found(self) -> int:
        return sum(file is not None for file in self.files)

    def differs_from(self, other: "Whereabouts") -> bool:
        pairs = zip(self.files, other.files, strict=True)
        return any(a and b and plain_id(a.path) != plain_id(b.path) for a, b in pairs)


def locate(paths: Sequence[str], table: Place, options: TableOptions) -> list[Whereabouts]:
    """The readings that find the most of these files, the likeliest first. Empty if none finds any.

    Competitions list bare ids in train.csv, for the files train/ID.jpg.
    """
    home, stem = options.folder(table), posixpath.splitext(table.name)[0]
    beside = (
        []
        if options.image_root
        else [home / name for name in dict.fromkeys((stem, f"{stem}_images", "images", "data"))]
    )
    readings = []
    for folder, suffix in product([home, *(x for x in beside if x.is_folder())], GUESSED_SUFFIXES):
        readings.append(
            reading := Whereabouts(folder, suffix, tuple(_existing(folder, path, suffix) for path in paths))
        )
        if len(readings) == 1 and reading.found:  # As written, which is no guess.
            break
    most = max(reading.found for reading in readings)
    return [reading for reading in readings if reading.found == most > 0]


def are_files(paths: Sequence[str], table: Place, options: TableOptions) -> int:
    """How many of them name a file, in a usual place or anywhere below."""
    if readings := locate(paths, table, options):
        return readings[0].found
    try:
        find = by_their_ends(paths, options.folder(table), table)
    except InputError:  # Each is several files.
        return len(paths)
    return sum(bool(find and (file := find(path)) and has_suffix(file.name, IMAGES)) for path in paths)


def _existing(folder: Place, path: str, suffix: str) -> Place | None:
    try:
        file = follow(folder, path + suffix)
    except InputError:
        return None
    is_there = 0 < len(path) < LONGEST_PATH and exists_in_any_spelling(file) and not file.is_folder()
    return file if is_there else None


def by_their_ends(paths: Iterable[str], root: Place, table: Place) -> Callable[[str], Place | None] | None:
    """For bare ids, and paths of another machine or of a labelling tool: the file that ends most alike.

    It lies below the root, and an image's suffix may be left out. None if no path has one. A file never
    serves two paths.
    """
    by_name = defaultdict[str, list[tuple[str, list[str]]]](list)
    for file in root.files() if root.is_folder() else ():
        is_an_image = has_suffix(file, IMAGES) and not COMPANION_FOLDER.fullmatch(
            posixpath.basename(posixpath.dirname(file))
        )
        for name in file, *[posixpath.splitext(file)[0]] * is_an_image:
            parts = plain_id(name).split("/")[::-1]
            for depth in range(1, len(parts) + 1):
                by_name["/".join(parts[:depth])].append((file, parts))
    claims = defaultdict[str, dict[str, int]](dict)
    spellings = {path: _spelling(path) for path in paths if path}
    for spelling in set(spellings.values()):
        name, *folders = spelling.split("/")[::-1]
        parts = [name if name in by_name else UPLOAD_PREFIX.sub("", name), *folders]
        ends = ("/".join(parts[:depth]) for depth in range(len(parts), 0, -1))
        if end := next((end for end in ends if end in by_name), None):
            whole = [file for file, its in by_name[end] if "/".join(its) == end]
            fitting = whole or sorted(file for file, _ in by_name[end])
            if not (fitting := [file for file in fitting if not _are_of_different_splits(spelling, file)]):
                continue
            first, *others = fitting
            others = [x for x in others if not _are_equal(root / x, root / first, spelling)]
            if others:
                raise InputError(
                    f"{spelling} in {table} could be {root / first} or {root / others[0]}. "
                    "Set data.image_root to the folder that holds the right one."
                )
            claims[first][spelling] = end.count("/")
    files = {}
    for file, depths in claims.items():
        best, *rivals = sorted(depths, key=lambda spelling: (-depths[spelling], spelling))
        if rivals and depths[rivals[0]] == depths[best]:
            raise InputError(
                f"{best} and {rivals[0]} in {table} could both be {root / file}. Mend their paths."
            )
        files[best] = root / file
    return (lambda path: files.get(spellings.get(path, ""))) if files else None


def _are_equal(first: Place, second: Place, spelling: str) -> bool:
    """Competitions' downloads can hold a folder twice. Which of the two a bare id means is then all one."""
    return not has_suffix(spelling, IMAGES) and read_content(first) == read_content(second)


def _are_of_different_splits(*paths: str) -> bool:
    """train/4.jpg is not test/4.jpg."""
    first, second = (splits_mentioned(posixpath.dirname(path)) for path in paths)
    return bool(first and second and first.isdisjoint(second))


def _spelling(path: str) -> str:
    """Label Studio's local files are /data/local-files/?d=PATH."""
    if "?d=" in path:
        return plain_id(unquote(path.partition("?d=")[2]))
    return plain_id(unquote(path.partition("?")[0]) if path.startswith(("/data/", "http")) else path)
