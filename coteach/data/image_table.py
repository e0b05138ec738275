"""The one table of a run's images: a row for each, with its split, its labels and what was found about it.

Pixels and features lie apart, in the cache. A column is a field whose name ends in `_N`. To add one, add
the field, and give it its first value in `ImageTable.of_labels`.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from coteach.core.files import RUN_AGAIN, DamagedError, migrated
from coteach.core.storage import Location
from coteach.data.prepared import PREPARED_SPLITS, PreparedData, write_table
from coteach.quality.design_effect import groups_with_their_scenes, independent_units
from coteach.quality.inspection import Inspection
from coteach.quality.sampling import fold_rows, grouping_by
from coteach.quality.types import UNLABELLED, Labels, Mask
from coteach.quality.votes import Votes

FORMAT = 1
SPLITS = (*PREPARED_SPLITS, "outliers", "left_out")
"""A split is stored as its place here. Outliers are audited, and not trained on. Leaks are left out."""
AUDITED = ("train", "val", "outliers")
"""The splits whose labels an audit learns from or judges, in the order of its rows."""
NEW, LEARNT, WITHHELD, VALIDATED = range(4)
"""In a warm start, what an image was to the earlier run's networks."""
NO_FOLD = -1


@dataclass(frozen=True)
class ImageTable:
    classes: Sequence[Any]
    trusted_val: bool
    """False if val was held out of the training data."""
    ids_N: pa.Array
    keys_N: pa.Array
    """The digest of each image's file."""
    prepared_rows_N: Labels
    """Where each image is in the entries of the cache that hold its pixels and features."""
    origins_N: NDArray[np.int8]
    """The split that each image was read into."""
    splits_N: NDArray[np.int8]
    """The split that it is in after the inspection."""
    labels_N: Labels
    """The given label, after corrections and any injected noise."""
    training_labels_N: Labels
    """What stages one and two train on: the given label, unless it was pre-cleaned."""
    is_reviewed_N: Mask
    previous_labels_N: Labels
    """The label before a review that was not of a random image. Otherwise `UNLABELLED`."""
    ruled_out_N: Labels
    """A class that a reviewer has said that the image does not have. Otherwise `UNLABELLED`."""
    clusters_N: Labels
    """Near copies share a number: the prepared row of the first of them."""
    scenes_N: Labels
    """The same for one scene or group. They never vouch for each other, or straddle two folds."""
    is_outlier_N: Mask
    outlier_scores_N: NDArray[np.float32]
    is_withheld_N: Mask
    """Training images that the sweeps leave out, so that their given labels can compare the models."""
    earlier_roles_N: NDArray[np.int8]
    audit_folds_N: Labels
    """Which of the networks that judge the labels never learns each image, or `NO_FOLD`."""
    units_N: Labels | None = None
    """With groups: the images that share a number weigh as one. Otherwise those of a scene do."""
    votes_N: pa.Array | None = None
    """For each image, a list of the `label` and the `annotator` of each vote."""
    annotators: Sequence[Any] = ()
    is_pre_cleaned: bool = False

    @classmethod
    def of_labels(cls, labels_N: Labels, classes: Sequence[Any]) -> Self:
        """Training images of which nothing else is known."""
        count = len(labels_N)
        rows_N, train_N, none_N = np.arange(count), np.zeros(count, np.int8), np.zeros(count, bool)
        return cls(
            classes, False, pa.nulls(count), pa.nulls(count), rows_N, train_N, train_N, labels_N, labels_N,
            is_reviewed_N=none_N,
            previous_labels_N=np.full(count, UNLABELLED),
            ruled_out_N=np.full(count, UNLABELLED),
            clusters_N=rows_N,
            scenes_N=rows_N,
            is_outlier_N=none_N,
            is_withheld_N=none_N,
            earlier_roles_N=np.full(count, NEW, np.int8),
            audit_folds_N=np.full(count, NO_FOLD),
            outlier_scores_N=np.full(count, np.nan, np.float32),
        )  # fmt: skip

    @classmethod
    def of_prepared(cls, data: PreparedData) -> Self:
        images, manifest = data.everything(), data.manifest
        counts = [manifest.all_counts.get(name, 0) for name in PREPARED_SPLITS]
        origins_N = np.repeat(np.arange(len(counts), dtype=np.int8), counts)
        return replace(
            cls.of_labels(images.labels, manifest.classes),
            trusted_val=manifest.trusted_val,
            ids_N=images.index["id"].combine_chunks(),
            keys_N=images.keys.combine_chunks(),
            origins_N=origins_N,
            splits_N=origins_N,
        )

    def __len__(self) -> int:
        return len(self.labels_N)

    def rows_of(self, *splits: str) -> Labels:
        """One split after another."""
        return np.concatenate([np.flatnonzero(self.splits_N == SPLITS.index(name)) for name in splits])

    def take(self, rows: Labels) -> Self:
        return replace(self, **{name: column.take(rows) for name, column in self._columns().items()})

    def of(self, *splits: str) -> Self:
        return self.take(self.rows_of(*splits))

    def came_in(self, split: str) -> Mask:
        return self.origins_N == SPLITS.index(split)

    @property
    def is_scored_N(self) -> Mask:
        """Test images, and those of a trusted val."""
        return self.came_in("test") | (self.came_in("val") & self.trusted_val)

    @property
    def is_trusted_N(self) -> Mask:
        return self.is_scored_N | self.is_reviewed_N

    def fold_rows(self, fold: int, folds: int) -> Labels:
        """One of so many parts of the labelled rows."""
        return fold_rows(self.labels_N, fold, folds, grouping_by(self.scenes_N))

    def audit_fold_rows(self, fold: int, folds: int) -> Labels:
        """The same, but a scene of which an image is in a fold already stays there."""
        of_scenes = np.full(self.scenes_N.max() + 1, NO_FOLD)
        np.maximum.at(of_scenes, self.scenes_N, self.audit_folds_N)
        folds_N = np.where(self.audit_folds_N == NO_FOLD, of_scenes[self.scenes_N], self.audit_folds_N)
        drawn = self.fold_rows(fold, folds)
        is_staying_N = (folds_N == fold) & (self.labels_N != UNLABELLED)
        return np.union1d(drawn[folds_N[drawn] == NO_FOLD], np.flatnonzero(is_staying_N))

    def in_scenes_with(self, is_wanted_N: Mask) -> Mask:
        return np.isin(self.scenes_N, self.scenes_N[is_wanted_N])

    def with_groups(self, groups_N: Labels) -> Self:
        """Groups are treated as scenes. `groups_N` holds the first row of each row's group."""
        joined_N = groups_with_their_scenes(groups_N, self.scenes_N)
        labels_N = np.where(self.came_in("test"), UNLABELLED, self.labels_N)
        return replace(self, scenes_N=joined_N, units_N=independent_units(labels_N, self.scenes_N, joined_N))

    def as_pre_cleaned(self) -> Self:
        """With the training labels in place of the given ones."""
        return replace(self, labels_N=self.training_labels_N)

    def without_withheld_labels(self) -> Self:
        """For a teacher whose judgements the sweeps learn."""
        return replace(self, labels_N=np.where(self.is_withheld_N, UNLABELLED, self.labels_N))

    def with_inspection(self, found: Inspection) -> Self:
        return replace(
            self,
            clusters_N=found.clusters_N,
            scenes_N=found.scenes_N,
            is_outlier_N=found.is_outlier_N,
            outlier_scores_N=found.outlier_scores_N,
        )

    def with_votes(self, votes: Votes, annotators: Sequence[Any]) -> Self:
        rows_V, *columns = (column[np.argsort(votes.rows_V, kind="stable")] for column in votes)
        starts = np.searchsorted(rows_V, np.arange(len(self) + 1))
        lists = pa.ListArray.from_arrays(starts, pa.StructArray.from_arrays(columns, ["label", "annotator"]))
        return replace(self, votes_N=lists, annotators=annotators)

    @property
    def votes(self) -> Votes | None:
        if self.votes_N is None:
            return None
        columns = self.votes_N.value_parent_indices(), *self.votes_N.flatten().flatten()
        return Votes(*(column.to_numpy().astype(np.int64) for column in columns))

    def save(self, path: Location) -> None:
        others = {name: value for name, value in vars(self).items() if not name.endswith("_N")}
        write_table(
            path, pa.table(self._columns(), metadata={"format": str(FORMAT), "fields": json.dumps(others)})
        )

    @classmethod
    def read(cls, path: Location) -> Self:
        try:
            table = pa.ipc.open_file(path.read_bytes()).read_all()
        except pa.ArrowInvalid as error:
            raise DamagedError.of(path, error, RUN_AGAIN) from None
        migrated({}, int(table.schema.metadata[b"format"]), FORMAT, path)
        columns = {
            name: column.to_numpy().copy() if pa.types.is_primitive(column.type) else column.combine_chunks()
            for name, column in zip(table.column_names, table.columns, strict=True)
        }
        fields = json.loads(table.schema.metadata[b"fields"])
        return replace(cls.of_labels(columns["labels_N"], ()), **columns, **fields)

    def _columns(self) -> dict[str, Any]:
        return {
            name: value for name, value in vars(self).items() if name.endswith("_N") and value is not None
        }
