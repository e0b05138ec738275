"""The one pass over every image: find what cannot be used, because it is unreadable or a copy."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from coteach.core.errors import InputError
from coteach.core.terminal import Terminal
from coteach.data.classes import join_classes, label_counts
from coteach.data.dataset import Dataset
from coteach.data.decoding import DecodeError, TooLargeError
from coteach.data.findings import Findings, Skipped, check_unreadable
from coteach.data.pixels import Reading, as_keys
from coteach.data.prepared import INDEX_SCHEMA, SplitName
from coteach.quality.sampling import grouping_by
from coteach.quality.types import UNLABELLED

# Each split is compared with the ones before it.
ORDER: tuple[SplitName, ...] = ("test", "val", "train", "unlabelled")

IMAGES_PER_LOOK = 512


def given_split(dataset: Dataset, split: SplitName) -> SplitName:
    return "train" if split == "val" and not dataset.trusted_val else split


def given_size(dataset: Dataset, given: SplitName) -> int:
    return sum(
        len(source) for split, source in dataset.sources.items() if given_split(dataset, split) == given
    )


class Scan:
    def __init__(self, dataset: Dataset, max_skipped_share: float, terminal: Terminal) -> None:
        """A val picture that is also in test leaves val, unless all of val would."""
        self.file_digests: dict[SplitName, bytes] = {}
        """The digests of each split's files, end to end."""
        self._dataset, self._max_skipped_share = dataset, max_skipped_share
        self._terminal, self._keeps_val_copies = terminal, False
        self._usable: dict[SplitName, NDArray[np.bool_]] = {}
        self._unreadable: dict[SplitName, list[Skipped]] = {split: [] for split in ORDER}
        self._duplicates: list[Skipped] = []
        self._scored: dict[bytes, tuple[SplitName, int]] = {}
        self._unused: dict[int, str] = {}
        self._val_also_in_test = 0
        self._pictures: dict[SplitName, NDArray[np.uint64]] = {}

    def run(self, read: Callable[[SplitName], Iterator[Reading]]) -> Findings:
        for split in ORDER:
            if split in self._dataset.sources:
                self._scan(split, read(split))
            if (
                split == "val"
                and self._dataset.trusted_val
                and self._duplicates
                and not self._usable[split].any()
            ):
                self._keeps_val_copies, self._duplicates, self._unreadable[split] = True, [], []
                self._scan(split, read(split))

        splits: list[SplitName] = [s for s in reversed(ORDER) if s in self._usable and s != "unlabelled"]
        counts = {split: label_counts(self._labels(split)) for split in splits}
        skipped = [item for split in splits for item in self._unreadable[split]] + self._duplicates
        try:
            classes = join_classes(counts, self._dataset.classes)
        except InputError as error:
            copies = Counter(item.split for item in self._duplicates)
            of_val = f" {copies['val']:,} val images that are also in test are left out too." * bool(
                copies["val"]
            )
            pictures = np.concatenate([self._pictures[split] for split in splits])
            if len(np.unique(pictures)) < len(self._dataset.classes):
                raise InputError(
                    "The images all decode to the same picture, or nearly all, so they are probably blank. "
                    "Look at them with `coteach check --contact-sheet sheet.html`."
                ) from None
            raise InputError(
                f"{error} This is after leaving out {len(skipped) - len(self._duplicates):,} unreadable "
                f"images, and {copies['train']:,} train images that are also in val or test.{of_val}"
            ) from None
        return Findings(
            classes=classes,
            class_counts={split: [counts[split].get(name, 0) for name in classes] for split in splits},
            trusted_val=self._dataset.trusted_val,
            val_also_in_test=self._val_also_in_test,
            skipped=skipped + self._dataset.leaks + self._unlabelled(),
            conflicts={split: pairs for split in splits if (pairs := self._conflicts(split))},
            unlabelled=int(self._usable["unlabelled"].sum()) if "unlabelled" in self._usable else 0,
        )

    def _unlabelled(self) -> list[Skipped]:
        """All of them, since the stages that need labels skip them. Train's come first."""
        listed = list(self._dataset.unlabelled)
        for row in range(len(self._usable.get("unlabelled", ()))):
            fate = self._unused.get(row, "so only relabel rounds use it")
            listed[row] = listed[row]._replace(reason=f"{listed[row].reason}, {fate}")
        return listed

    def index(self, split: SplitName, classes: tuple[str, ...]) -> pa.Table:
        """The ids and class numbers of the images that were kept."""
        ids = self._dataset.sources[split].ids.filter(self._usable[split])
        numbers = pc.index_in(self._labels(split), pa.array(classes)).fill_null(UNLABELLED)
        return pa.table([ids, numbers], schema=INDEX_SCHEMA)

    def keys(self, split: SplitName) -> pa.Array:
        """The digests of the files that were kept."""
        return as_keys(self.file_digests[split]).filter(self._usable[split])

    def _labels(self, split: SplitName) -> pa.Array:
        return self._dataset.sources[split].labels.filter(self._usable[split])

    def _scan(self, split: SplitName, readings: Iterator[Reading]) -> None:
        source, given = self._dataset.sources[split], given_split(self._dataset, split)
        usable, digests, pictures = list[bool](), bytearray(), bytearray()
        with self._terminal.progress(f"Decoding {split}", len(source)) as advance:
            while batch := list(islice(readings, IMAGES_PER_LOOK)):
                digests += b"".join(digest for digest, _ in batch)
                pictures += b"".join(x[:8] if isinstance(x, bytes) else bytes(8) for _, x in batch)
                usable += [
                    self._admit(split, row, outcome) for row, (_, outcome) in enumerate(batch, len(usable))
                ]
                check_unreadable(
                    self._unreadable[given], given_size(self._dataset, given), self._max_skipped_share
                )
                advance(len(batch))
        self._usable[split], self.file_digests[split] = np.array(usable, bool), bytes(digests)
        self._pictures[split] = np.frombuffer(pictures, np.uint64)

    def _conflicts(self, split: SplitName) -> list[tuple[str, str]]:
        """The ids of equal pictures that have different labels."""
        source, rows = self._dataset.sources[split], np.flatnonzero(self._usable[split])
        firsts = rows[grouping_by(self._pictures[split][rows])]
        differs = pc.not_equal(source.labels.take(rows), source.labels.take(firsts)).to_numpy(
            zero_copy_only=False
        )
        return list(zip(*(source.ids.take(x[differs]).to_pylist() for x in (firsts, rows)), strict=True))

    def _admit(self, split: SplitName, row: int, outcome: bytes | DecodeError) -> bool:
        if split == "unlabelled":  # These are a bonus, so no fault in them stops a run.
            if isinstance(outcome, DecodeError):
                self._unused[row] = f"and {outcome}"
            elif twin := self._scored.get(outcome):
                self._unused[row] = f"and is a duplicate of {self._id(*twin)} in {twin[0]}"
            return row not in self._unused
        given = given_split(self._dataset, split)
        if isinstance(outcome, TooLargeError):
            raise InputError(f"Shrink or remove {self._id(split, row)} in the {given} data: {outcome}.")
        if isinstance(outcome, DecodeError):
            self._unreadable[given].append(Skipped(given, self._id(split, row), "unreadable", str(outcome)))
            return False
        twin = self._scored.get(outcome)
        if twin and twin[0] == "val" and self._dataset.keeps_held_out_copies:
            return True
        if twin and twin[0] != split and (given == "train" or not self._keeps_val_copies):
            reason = f"it is a duplicate of {self._id(*twin)} in {twin[0]}"
            self._duplicates.append(Skipped(given, self._id(split, row), "duplicate", reason))
            return False
        if twin and twin[0] != split:
            self._val_also_in_test += 1
        elif split != "train":
            self._scored.setdefault(outcome, (split, row))
        return True

    def _id(self, split: SplitName, row: int) -> str:
        return self._dataset.sources[split].ids[row].as_py()
