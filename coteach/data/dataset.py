"""Opening the user's data: all that can be checked and decided from ids and labels alone."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from coteach.core.errors import InputError
from coteach.core.files import digest
from coteach.core.places import place_of
from coteach.core.terminal import Terminal
from coteach.data.classes import (
    join_classes,
    label_counts,
    odd_names,
    respell,
    some,
    without_false_classes,
)
from coteach.data.corrections import Review, apply_corrections, given_labels
from coteach.data.findings import Skipped
from coteach.data.grey_range import misfit
from coteach.data.groups import check_groups, first_of_each_group, without_shared_groups
from coteach.data.label_history import LabelHistory
from coteach.data.prepared import SplitName
from coteach.data.readers.accounting import Account
from coteach.data.readers.default_groups import holds_dicom
from coteach.data.readers.splits import open_sources
from coteach.data.settings import Data
from coteach.data.sizes import ImageStatistics, sample_of
from coteach.data.source import Source, is_among
from coteach.data.votes import merge_votes
from coteach.quality.review_queue import shuffled_by_id
from coteach.quality.sampling import as_whole_groups, first_of_each_class, group_sizes

MAX_HELD_OUT, SHORTEST_TELLING_NAME = 10_000, 2
MIN_RANDOM_REVIEWS_TO_VALIDATE, MAX_SHARE_TO_VALIDATE = 50, 0.25


@dataclass(frozen=True)
class Dataset:
    sources: dict[SplitName, Source]
    """There is always a val split. All images have labels, but for those of `unlabelled`."""
    classes: tuple[str, ...]
    trusted_val: bool
    """False if val was held out of training data with unreliable labels."""
    unlabelled: list[Skipped]
    sides: ImageStatistics
    warnings: list[str]
    """About the layout and the labels. Those about the images are in `Findings`."""
    review: Review = field(default_factory=Review)
    history: LabelHistory = field(default_factory=LabelHistory.empty)
    """Every statement about the train and val images. `sources` have the labels that stand."""
    votes: pa.Table | None = None
    """About train: `id`, `label` and `annotator`."""
    account: Account = field(default_factory=Account)
    leaks: list[Skipped] = field(default_factory=list)
    """The images that were left out because a scored split has their group."""
    keeps_held_out_copies: bool = False
    """Whether a train image stays if its copy was held out. The inspection then reunites them."""

    @property
    def labels_fingerprint(self) -> str | None:
        """Of what shapes a run beside the labels that stand: the reviews, the votes and the groups."""
        others = [] if self.votes is None else [self.votes.to_pydict()]
        others += [first_of_each_group(self.groups).tolist()] if self.groups else []
        return digest(ascii((self.review.fingerprint, *others))) if others else self.review.fingerprint

    @property
    def groups(self) -> pa.Array | None:
        """Of all splits' images, one split after another."""
        if self.sources["train"].groups is None:
            return None
        return pa.concat_arrays([x.groups or pa.nulls(len(x), pa.string()) for x in self.sources.values()])

    @property
    def may_name_patients(self) -> bool:
        """Whether the images' paths and pictures must stay in the run's folder: DICOM, or paths with a
        group's name.
        """
        for source in self.sources.values():
            pairs = (
                zip(source.groups.to_pylist(), source.ids.to_pylist(), strict=True) if source.groups else ()
            )
            if holds_dicom(source) or any(
                len(x or "") >= SHORTEST_TELLING_NAME and x in id for x, id in pairs
            ):
                return True
        return False

    @property
    def images(self) -> int:
        return sum(map(len, self.sources.values()))


def open_dataset(data: Data, terminal: Terminal, use_unlabelled: bool = False) -> Dataset:
    """`use_unlabelled` makes a split of the training images that have no label."""
    warnings: list[str] = []

    def warn(text: str) -> None:
        if text not in warnings:
            terminal.warn(text)
            warnings.append(text)

    found = open_sources(data, terminal.say, warn)
    found = respell({split: without_false_classes(source) for split, source in found.items()}, warn)
    merged = {split: merge_votes(source, split != "train", warn) for split, source in found.items()}
    found, votes = {split: source for split, (source, _) in merged.items()}, merged["train"][1]
    account = (
        Account.of(map(place_of, filter(None, (data.train, data.val, data.test))), found)
        if data.train
        else Account()
    )
    for statement in account.statements():
        terminal.say(statement)
    for warning in account.warnings():
        warn(warning)
    labels = given_labels(found["train"]) if votes is None else _as_statements(votes, found["train"])
    found["train"], review = apply_corrections(found["train"], data.corrections, warn)
    labels += review.statements
    if val := found.get("val"):
        labels += LabelHistory.of("val", val.ids, val.labels, val.origin, trusted=True)
    if data.corrections:
        terminal.say(review.note)
    found, leaks = without_shared_groups(found, warn)
    check_groups(found, data.group_column, warn)
    counts = {split: label_counts(source.labels) for split, source in found.items()}
    if len(counts["train"]) > data.max_classes:
        raise InputError(
            f"The train data has {len(counts['train']):,} classes, and data.max_classes allows "
            f"{data.max_classes:,}. Are these really classes: {some(list(counts['train']))}?"
        )
    if len(counts["train"]) == 1 and (blanks := found["train"].labels.null_count):
        warn(f"A blank label or -1 means unlabelled, and {blanks:,} of the train images have one.")
    classes = join_classes(counts, found["train"].declared_classes)
    if only_trusted := [name for name in classes if name not in counts["train"]]:
        warn(f"Only the val data has images of {some(only_trusted)}. Half of them are trained on.")
    for warning in odd_names(classes):
        warn(warning)
    for split, of_split in counts.items():
        if split != "train" and len(of_split) == 1 and sum(of_split.values()) > 1:
            warn(
                f"Every {split} label is {min(of_split)!r}. If that is a placeholder, the scores on it mean "
                f"nothing: leave {split} out, or blank its labels."
            )

    unlabelled: list[Skipped] = []
    sources: dict[SplitName, Source] = {}
    for split, source in found.items():
        blank = source.labels.is_null().to_numpy(zero_copy_only=False)
        ids = source.ids.filter(blank).to_pylist()
        unlabelled += [Skipped(split, id, "unlabelled", "it has no label") for id in ids]
        sources[split] = source.select(~blank)

    if "val" not in sources and (built := _validate_on_reviews(sources["train"], review)):
        sources["train"], sources["val"] = built
        terminal.say(f"The {len(sources['val']):,} reviews of random images are the trusted validation set.")
    trusted_val = "val" in sources
    if not trusted_val:
        sources["train"], sources["val"] = _hold_out(sources["train"], data.holdout_share, review.selected)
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
    sides = ImageStatistics.measure(sources["train"])
    for warning in sides.warnings(data.fit):
        warn(warning)
    if levels := data.grey_range or sides.grey_range:
        terminal.say(
            "Deep grey is read with black at {:g} and white at {:g}. data.grey_range sets others.".format(
                *levels
            )
        )
    for split in found.keys() - {"train"}:
        if not data.grey_range and (fault := misfit(sample_of(found[split]), levels)):
            warn(
                f"Deep grey gets its black and white from train, which does not suit {split}: "
                f"{fault}. Save the "
                "splits at one depth, or set data.grey_range=[BLACK, WHITE]."
            )
    return Dataset(
        sources, classes, trusted_val, unlabelled, sides, warnings, review, labels, votes, account, leaks
    )


def _as_statements(votes: pa.Table, train: Source) -> LabelHistory:
    """Each vote, with its annotator as the source, and last the label that stands."""
    rows = pc.index_in(votes["id"], train.ids).to_numpy()
    table = LabelHistory.of(
        "train", train.ids, votes["label"].combine_chunks(), train.origin, False, rows
    ).rows
    table = table.set_column(
        table.column_names.index("source"), "source", votes["annotator"].fill_null(train.origin)
    )
    is_contested_N = np.bincount(rows, minlength=len(train)) > 1
    majority = train.labels.filter(is_contested_N)
    return LabelHistory(table) + LabelHistory.of(
        "train", train.ids, majority, "majority", False, np.flatnonzero(is_contested_N)
    )


def _validate_on_reviews(train: Source, review: Review) -> tuple[Source, Source] | None:
    """If enough were of random images. A class keeps them if it has no others, and a group always does."""
    is_random_N, numbers_N = is_among(train.ids, review.random - review.no_class), _numbers(train.labels)
    is_random_N &= np.isin(numbers_N, numbers_N[~is_random_N & ~is_among(train.ids, review.no_class)])
    if train.groups is not None:
        is_random_N &= group_sizes(first_of_each_group(train.groups)) == 1
    if is_random_N.sum() < MIN_RANDOM_REVIEWS_TO_VALIDATE:
        return None
    rows = np.flatnonzero(is_random_N)
    most = max(MIN_RANDOM_REVIEWS_TO_VALIDATE, int(MAX_SHARE_TO_VALIDATE * len(train)))
    is_random_N[rows[shuffled_by_id(train.ids.take(rows).to_pylist())[most:]]] = False
    return train.select(~is_random_N), train.select(is_random_N)


def _hold_out(train: Source, share: float, staying: frozenset[str]) -> tuple[Source, Source]:
    """The same share of each class, and at least one image of every class that has two."""
    numbers = _numbers(train.labels)
    counts = np.bincount(numbers)
    wanted = np.round(counts * min(share, MAX_HELD_OUT / len(train))).clip(min=1)
    held_out = first_of_each_class(numbers, np.minimum(wanted, counts - 1))
    if (others := held_out & ~is_among(train.ids, staying)).any():
        held_out = others
    if train.groups is not None:
        held_out = as_whole_groups(held_out, first_of_each_group(train.groups), numbers)
        if not held_out.any():
            raise InputError("No group can be held out for validation without losing a class. Give --val.")
    if not held_out.any():
        raise InputError("With one image a class, none can be held out for validation. Give --val.")
    return train.select(~held_out), train.select(held_out)


def _numbers(labels: pa.Array) -> NDArray[np.int64]:
    return labels.dictionary_encode().indices.to_numpy().astype(np.int64)
