"""The one pass over every image: decode it, find what cannot be used, and hand the rest on."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from label_quality.types import UNLABELLED
from orchestrator.errors import InputError
from orchestrator.ingest.chunks import DIGEST_BYTES, decode_chunk, hash_chunk
from orchestrator.ingest.classes import join_classes, label_counts
from orchestrator.ingest.dataset import Dataset
from orchestrator.ingest.decoding import DecodeError, TooLargeError
from orchestrator.ingest.findings import Findings, Skipped, check_unreadable
from orchestrator.ingest.parallel import Helpers
from orchestrator.terminal import Terminal
from stored_data.shards import INDEX_SCHEMA, SplitName

# Each split is compared with the ones before it.
ORDER: tuple[SplitName, ...] = ("test", "val", "train", "unlabelled")

Squares = NDArray[np.uint8]


def content_digests(dataset: Dataset, helpers: Helpers, terminal: Terminal) -> dict[SplitName, str]:
    """What a scan's `digests` would be, without decoding."""
    digests = {}
    for split, source in dataset.sources.items():
        digest = hashlib.sha256()
        with terminal.progress(f"Comparing {split} with the cache", len(source)) as advance:
            for file_digests in helpers.map(hash_chunk, source.contents()):
                digest.update(file_digests)
                advance(len(file_digests) // DIGEST_BYTES)
        digests[split] = digest.hexdigest()
    return digests


def given_split(dataset: Dataset, split: SplitName) -> SplitName:
    return "train" if split == "val" and not dataset.trusted_val else split


def given_size(dataset: Dataset, given: SplitName) -> int:
    return sum(
        len(source) for split, source in dataset.sources.items() if given_split(dataset, split) == given
    )


class Scan:
    def __init__(
        self,
        dataset: Dataset,
        max_skipped_share: float,
        helpers: Helpers,
        terminal: Terminal,
        keeps_val_copies: bool = False,
    ):
        """A val picture that is also in test leaves val, unless it `keeps_val_copies` or all of val would."""
        self._keeps_val_copies = keeps_val_copies
        self.digests: dict[SplitName, str] = {}
        self._dataset, self._max_skipped_share = dataset, max_skipped_share
        self._helpers, self._terminal = helpers, terminal
        self._usable: dict[SplitName, NDArray[np.bool_]] = {}
        self._unreadable: dict[SplitName, list[Skipped]] = {split: [] for split in ORDER}
        self._duplicates: list[Skipped] = []
        self._scored: dict[bytes, tuple[SplitName, int]] = {}
        self._unused: dict[int, str] = {}
        self._val_also_in_test = 0

    def run(self, size: int, keep: Callable[[SplitName, Iterable[Squares]], object]) -> Findings:
        """`keep` must consume each split's usable images, which come as squares of this size."""
        for split in ORDER:
            if split in self._dataset.sources:
                keep(split, self._usable_images(split, size))
            if (
                split == "val"
                and self._dataset.trusted_val
                and self._duplicates
                and not self._usable[split].any()
            ):
                self._keeps_val_copies, self._duplicates, self._unreadable[split] = True, [], []
                keep(split, self._usable_images(split, size))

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
            raise InputError(
                f"{error} This is after leaving out {len(skipped) - len(self._duplicates):,} unreadable "
                f"images, and {copies['train']:,} train images that are also in val or test.{of_val}"
            ) from None
        return Findings(
            classes=classes,
            class_counts={split: [counts[split].get(name, 0) for name in classes] for split in splits},
            trusted_val=self._dataset.trusted_val,
            val_also_in_test=self._val_also_in_test,
            skipped=skipped + self._unlabelled(),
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

    def _labels(self, split: SplitName) -> pa.Array:
        return self._dataset.sources[split].labels.filter(self._usable[split])

    def _usable_images(self, split: SplitName, size: int) -> Iterator[Squares]:
        source, given = self._dataset.sources[split], given_split(self._dataset, split)
        usable = self._usable[split] = np.zeros(len(source), bool)
        digest, start = hashlib.sha256(), 0
        with self._terminal.progress(f"Decoding {split}", len(source)) as advance:
            for chunk in self._helpers.map(partial(decode_chunk, size=size), source.contents(), size):
                digest.update(chunk.file_digests)
                kept = [self._admit(split, row, item) for row, item in enumerate(chunk.outcomes, start)]
                check_unreadable(
                    self._unreadable[given], given_size(self._dataset, given), self._max_skipped_share
                )
                usable[start : start + len(kept)] = kept
                start += len(kept)
                yield chunk.pixels if all(kept) else chunk.pixels[kept]
                advance(len(kept))
        self.digests[split] = digest.hexdigest()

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
