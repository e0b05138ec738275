"""Telling train, val and test by name: in paths, and in a table's split column."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from coteach.data.prepared import SplitName
from coteach.data.source import Source

SPLIT_NAMES: dict[SplitName, str] = {
    "train": "train(ing)?",
    "val": "val(id(ation)?)?",
    "test": "test(ing)?",
}
# Some use these for val and some for test, so they are noticed but never taken for either.
UNCLEAR_NAMES = "dev|eval(uation)?|holdout"
ANY_SPLIT = re.compile("|".join([*SPLIT_NAMES.values(), UNCLEAR_NAMES, "unassigned"]), re.IGNORECASE)


def splits_mentioned(path: str) -> set[str]:
    """The splits that a path names, as do seg_train, split=test/1.parquet and the like."""
    words = re.findall("[a-z]+", path.lower())
    patterns = [*SPLIT_NAMES.items(), ("unclear", UNCLEAR_NAMES)]
    return {split for split, pattern in patterns if any(re.fullmatch(f"({pattern})(set)?", w) for w in words)}


def divide(source: Source) -> dict[SplitName, Source]:
    """A table's rows by its split column. Empty unless that sets some rows apart from a named split."""
    if source.splits is None:
        return {}
    rows = {split: _matching(source.splits, pattern) for split, pattern in SPLIT_NAMES.items()}
    if not rows["train"].any():  # Only the rows that are set apart are marked.
        rows["train"] = ~_matching(source.splits, r".*\S.*")
    parts = {split: source.select(wanted) for split, wanted in rows.items() if wanted.any()}
    has_others = (_matching(source.splits, r".*\S.*") & ~np.any(list(rows.values()), axis=0)).any()
    return parts if len(parts) + has_others > 1 else {}


def _matching(cells: pa.Array, pattern: str) -> NDArray[np.bool_]:
    matches = pc.match_substring_regex(cells, rf"^\s*({pattern})\s*$", ignore_case=True)
    return matches.fill_null(False).to_numpy(zero_copy_only=False)
