"""Groups that the user names, such as patients. No group may be on both sides of a split."""

from collections.abc import Callable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coteach.core.errors import InputError
from coteach.data.findings import Skipped
from coteach.data.prepared import SplitName
from coteach.data.source import Source
from coteach.quality.sampling import grouping_by
from coteach.quality.types import Labels

LEAST_GROUPS = 5
Sources = Mapping[SplitName, Source]


def first_of_each_group(names: pa.Array) -> Labels:
    """For each row, the first row with the same name. A row with no name is alone."""
    numbers_N = names.dictionary_encode().indices.fill_null(-1).to_numpy()
    return grouping_by(np.where(numbers_N < 0, -1 - np.arange(len(names)), numbers_N))


def check_groups(sources: Sources, column: str | None, warn: Callable[[str], None]) -> None:
    train = sources["train"]
    if train.groups is None or train.groups.null_count == len(train):
        if column:
            raise InputError(
                f"--group-column names {column!r}, but {train.origin} gives no image such a group."
            )
        return
    if (count := len(np.unique(first_of_each_group(train.groups)))) < LEAST_GROUPS:
        raise InputError(
            f"The train data has only {count} groups. Each is judged and held out whole, "
            "which takes at least "
            f"{LEAST_GROUPS}. Name smaller ones with --group-column, or none with --group-column ''."
        )
    for split, source in sources.items():
        if source.groups is None:
            warn(f"The {split} data names no groups, so nothing checks that it shares none with train.")


def without_shared_groups(
    sources: Sources, warn: Callable[[str], None]
) -> tuple[dict[SplitName, Source], list[Skipped]]:
    """A group that is in two splits stays in test, or else in val. Also returns the images that leave."""
    kept, leaks = dict(sources), list[Skipped]()
    pairs: tuple[tuple[SplitName, SplitName], ...] = ("train", "test"), ("train", "val"), ("val", "test")
    for split, scored in pairs:
        source, other = kept.get(split), kept.get(scored)
        if source is None or other is None or source.groups is None or other.groups is None:
            continue
        twins = other.ids.take(pc.index_in(source.groups, other.groups, skip_nulls=True))
        is_leak_N = twins.is_valid().to_numpy(zero_copy_only=False)
        if is_leak_N.all() and split == "val":
            warn(
                "Every group of val is also in test. Choices are made on val, "
                "so the test scores will be too high."
            )
            continue
        if is_leak_N.all():
            raise InputError(
                f"Every group of the train data is also in {scored}, so its scores would mean little. Give "
                f"{scored} groups of its own, or ignore the groups with --group-column ''."
            )
        leaks += [
            Skipped(split, id, "shared_group", f"it is of the same group as {twin} in {scored}")
            for id, twin in zip(
                source.ids.filter(is_leak_N).to_pylist(), twins.drop_null().to_pylist(), strict=True
            )
        ]
        kept[split] = source.select(~is_leak_N)
    return kept, leaks
