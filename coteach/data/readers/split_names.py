"""Telling train, val and test by name: in paths, and in a table's split column."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from coteach.data.prepared import SplitName
from coteach.data.readers.columns import TRUTHS
from coteach.data.readers.suffixes import IMAGES, has_suffix
from coteach.data.source import Source

SPLIT_NAMES: dict[SplitName, str] = {
    "train": "train(ing)?",
    "val": "val(id(ation)?)?",
    "test": "test(ing)?",
}
# Some use these for val and some for test, so they are noticed but never taken for either.
UNCLEAR_NAMES = "dev|eval(uation)?|holdout"
ANY_SPLIT = re.compile("|".join([*SPLIT_NAMES.values(), UNCLEAR_NAMES, "unassigned"]), re.IGNORECASE)
# In a table, with what people write around them. Rows for both train and val are divided by us.
SPLIT_CELLS: dict[SplitName, str] = {
    split: rf"({names})([ _-]?(set|data|split))?" for split, names in SPLIT_NAMES.items()
}
SPLIT_CELLS["train"] += r"|train(ing)?[ _+/&-]?val(id(ation)?)?"
SPLIT_WORDS = re.compile(r"split|partition|(?<![a-z])(subset|fold|phase|usage)(?![a-z])", re.IGNORECASE)
_ANY_CELL = "|".join(SPLIT_CELLS.values()).replace("(", "(?:")
MOST_SPLITS, LONGEST_SPLIT_NAME = 12, 40


def splits_mentioned(path: str) -> set[str]:
    """The splits that a path names, as do seg_train, split=test/1.parquet and the like."""
    words = re.findall(
        "[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", path).lower().replace("trainval", "train")
    )
    patterns = [*SPLIT_NAMES.items(), ("unclear", UNCLEAR_NAMES)]
    return {split for split, pattern in patterns if any(re.fullmatch(f"({pattern})(set)?", w) for w in words)}


def columns_like_splits(
    names: Sequence[str], rows: Iterable[Sequence[object]]
) -> tuple[list[str], list[str]]:
    """By all their cells: those that surely are, with most splits first, and those that may be."""
    values = {place: set[str]() for place, name in enumerate(names) if name}
    for cells in rows:
        for place, seen in list(values.items()):
            if cells[place] is not None and (text := str(cells[place]).strip()) and text not in seen:
                seen.add(text)
                if len(seen) > MOST_SPLITS or len(text) > LONGEST_SPLIT_NAME:
                    del values[place]
        if not values:
            break
    found, doubtful = {}, []
    for place, seen in values.items():
        name, mentions = names[place], [splits_mentioned(x) for x in seen if not has_suffix(x, IMAGES)]
        count, is_so_called = len(set().union(*mentions)), bool(SPLIT_WORDS.search(name))
        if count > (not is_so_called) and 2 * sum(map(bool, mentions)) > len(seen):
            found[name] = count
        elif (
            any(re.fullmatch(SPLIT_CELLS["test"] + "|val(idation)?", text, re.IGNORECASE) for text in seen)
            or (is_so_called and len(seen) > 1 and not all(map(str.isdigit, seen)))
            or (splits_mentioned(name) and seen and all(text.lower() in TRUTHS for text in seen))
        ):
            doubtful.append(name)
    return sorted(found, key=lambda name: -found[name]), doubtful


def unused_split_warnings(columns: Iterable[str], file: object) -> tuple[str, ...]:
    return tuple(
        f"The column {name!r} of {file} sets no rows apart. If it should, "
        "call it split and write train, val or "
        "test there, or call a column of 0 and 1 is_train, is_valid or is_test."
        for name in columns
    )


def splits_in_paths(ids: pa.Array) -> list[str]:
    """The folders that are named like splits, if there are several."""
    found = pc.extract_regex(ids, rf"(?i)(?:^|[/\\])(?P<name>{_ANY_CELL})[/\\]").drop_null()
    names = sorted(found.field("name").unique().to_pylist())
    return names if len(set().union(*map(splits_mentioned, names))) > 1 else []


def divide(source: Source) -> dict[SplitName, Source]:
    """A table's rows by its split column. Empty unless that sets some rows apart from a named split."""
    if source.splits is None:
        return {}
    rows = {split: _matching(source.splits, pattern) for split, pattern in SPLIT_CELLS.items()}
    if not rows["train"].any():  # Only the rows that are set apart are marked.
        rows["train"] = ~_matching(source.splits, r".*\S.*")
    parts = {split: source.select(wanted) for split, wanted in rows.items() if wanted.any()}
    has_others = (_matching(source.splits, r".*\S.*") & ~np.any(list(rows.values()), axis=0)).any()
    return parts if len(parts) + has_others > 1 else {}


def _matching(cells: pa.Array, pattern: str) -> NDArray[np.bool_]:
    matches = pc.match_substring_regex(cells, rf"^\s*({pattern})\s*$", ignore_case=True)
    return matches.fill_null(False).to_numpy(zero_copy_only=False)
