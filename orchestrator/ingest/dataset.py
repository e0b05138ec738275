"""Opening the user's data: all that can be checked and decided from ids and labels alone."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from label_quality.sampling import first_of_each_class
from orchestrator.config.schema import Data
from orchestrator.errors import InputError
from orchestrator.ingest.classes import join_classes, label_counts, odd_names, respell, some
from orchestrator.ingest.corrections import Review, apply_corrections, given_labels
from orchestrator.ingest.findings import Skipped
from orchestrator.ingest.readers.splits import open_sources
from orchestrator.ingest.sizes import Sides
from orchestrator.ingest.source import Source
from orchestrator.terminal import Terminal
from stored_data.label_table import LabelTable
from stored_data.shards import SplitName

MAX_HELD_OUT = 10_000


@dataclass(frozen=True)
class Dataset:
    sources: dict[SplitName, Source]
    """There is always a val split. All images have labels, but for those of `unlabelled`."""
    classes: tuple[str, ...]
    trusted_val: bool
    """False if val was held out of training data with unreliable labels."""
    unlabelled: list[Skipped]
    sides: Sides
    warnings: list[str]
    """About the layout and the labels. Those about the images are in `Findings`."""
    review: Review = field(default_factory=Review)
    labels: LabelTable = field(default_factory=LabelTable.empty)
    """Every statement about the train and val images. `sources` have the labels that stand."""
    keeps_held_out_copies: bool = False
    """Whether a train image stays if its copy was held out. The inspection then reunites them."""

    @property
    def images(self) -> int:
        return sum(map(len, self.sources.values()))

    @property
    def val_candidates(self) -> Source:
        """Every image that can be in val after the inspection, in order."""
        train, val = self.sources["train"], self.sources["val"]
        return train.followed_by(val) if self.keeps_held_out_copies else val


def open_dataset(
    data: Data, terminal: Terminal, use_unlabelled: bool = False, follows_every_link: bool = False
) -> Dataset:
    """`use_unlabelled` makes a split of the training images that have no label."""
    warnings: list[str] = []

    def warn(text: str) -> None:
        if text not in warnings:
            terminal.warn(text)
            warnings.append(text)

    found = respell(open_sources(data, terminal.say, warn, follows_every_link), warn)
    labels = given_labels(found["train"])
    found["train"], review = apply_corrections(found["train"], data.corrections, warn)
    labels += review.statements
    if val := found.get("val"):
        labels += LabelTable.of("val", val.ids, val.labels, val.origin, trusted=True)
    if data.corrections:
        terminal.say(review.note)
    counts = {split: label_counts(source.labels) for split, source in found.items()}
    if len(counts["train"]) > data.max_classes:
        raise InputError(
            f"The train data has {len(counts['train']):,} classes, and data.max_classes allows "
            f"{data.max_classes:,}. Are these really classes: {some(list(counts['train']))}?"
        )
    if len(counts["train"]) == 1 and (blanks := found["train"].labels.null_count):
        warn(f"A blank label or -1 means unlabelled, and {blanks:,} of the train images have one.")
    classes = join_classes(counts, found["train"].declared_classes)
    for warning in odd_names(classes):
        warn(warning)

    unlabelled: list[Skipped] = []
    sources: dict[SplitName, Source] = {}
    for split, source in found.items():
        blank = source.labels.is_null().to_numpy(zero_copy_only=False)
        ids = source.ids.filter(blank).to_pylist()
        unlabelled += [Skipped(split, id, "unlabelled", "it has no label") for id in ids]
        sources[split] = source.select(~blank)

    trusted_val = "val" in sources
    if not trusted_val:
        sources["train"], sources["val"] = _hold_out(sources["train"], data.holdout_share)
        if trusted_val := data.trust_holdout:
            terminal.say(f"Held out {len(sources['val']):,} train images, whose labels are taken as right.")
    if data.images_per_class:
        train = sources["train"]
        sources["train"] = train.select(first_of_each_class(_numbers(train.labels), data.images_per_class))
        terminal.say(
            f"Using {len(sources['train']):,} of the {len(train):,} train images, balanced by class."
        )
    if use_unlabelled and (train := found["train"]).labels.null_count:
        sources["unlabelled"] = train.select(train.labels.is_null().to_numpy(zero_copy_only=False))
    return Dataset(
        sources, classes, trusted_val, unlabelled, Sides.measure(sources["train"]), warnings, review, labels
    )


def _hold_out(train: Source, share: float) -> tuple[Source, Source]:
    """The same share of each class, and at least one image of every class that has two."""
    numbers = _numbers(train.labels)
    counts = np.bincount(numbers)
    wanted = np.round(counts * min(share, MAX_HELD_OUT / len(train))).clip(min=1)
    held_out = first_of_each_class(numbers, np.minimum(wanted, counts - 1))
    if not held_out.any():
        raise InputError("With one image a class, none can be held out for validation. Give --val.")
    return train.select(~held_out), train.select(held_out)


def _numbers(labels: pa.Array) -> NDArray[np.int64]:
    return labels.dictionary_encode().indices.to_numpy().astype(np.int64)
