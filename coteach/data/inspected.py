"""Acting on an inspection: which of the prepared images stay in each split.

Its rows count through the *pool*: the splits of `POOL`, one after another.
"""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from coteach.core.errors import InputError
from coteach.data.classes import some
from coteach.data.findings import FINDINGS_FILE, Findings, Skipped
from coteach.data.prepared import Manifest, PreparedData, Split, SplitName
from coteach.data.selection import Selection
from coteach.quality.inspection import Inspection
from coteach.quality.sampling import first_of_each_class
from coteach.quality.types import UNLABELLED

Rows = NDArray[np.int64]
Mask = NDArray[np.bool_]

POOL: tuple[SplitName, ...] = ("train", "val", "unlabelled", "test")


@dataclass(frozen=True)
class Inspected:
    prepared: PreparedData
    """As it was before."""
    found: Inspection

    @classmethod
    def of_copies(cls, prepared: PreparedData, clusters_N: Rows | None = None) -> "Inspected":
        """With no outliers, and by default with no copies either."""
        alone_N = np.arange(sum(prepared.manifest.all_counts.values()))
        return cls(prepared, Inspection.of_copies(alone_N if clusters_N is None else clusters_N))

    @cached_property
    def pool(self) -> Split:
        return self.prepared.joined(POOL[1:])

    def came_in(self, split: SplitName) -> Mask:
        counts = self.prepared.manifest.all_counts
        return np.repeat([name == split for name in POOL], [counts.get(name, 0) for name in POOL])

    @cached_property
    def is_scored_N(self) -> Mask:
        """Test images, and those of a trusted val."""
        return self.came_in("test") | (self.came_in("val") & self.prepared.manifest.trusted_val)

    @cached_property
    def leaks_L2(self) -> Rows:
        """Each training image that is a copy of a scored one, beside that one."""
        clusters_N, twins_N = self.found.clusters_N, np.full(len(self.pool), -1)
        np.maximum.at(twins_N, clusters_N[self.is_scored_N], np.flatnonzero(self.is_scored_N))
        rows = np.flatnonzero((twins_N[clusters_N] >= 0) & ~self.is_scored_N)
        return np.c_[rows, twins_N[clusters_N[rows]]]

    @cached_property
    def is_leak_N(self) -> Mask:
        return np.isin(np.arange(len(self.pool)), self.leaks_L2[:, 0])

    @cached_property
    def rows(self) -> dict[SplitName, Rows]:
        """What each split holds afterwards."""
        is_labelled_N, is_outlier_N = (
            self.pool.labels != UNLABELLED,
            self.found.is_outlier_N & ~self.is_leak_N,
        )
        stays_N = ~(self.is_leak_N | is_outlier_N)
        is_val_N = self.came_in("val") if self.prepared.manifest.trusted_val else self._held_out(stays_N)
        is_val_N = is_val_N & ~self._is_lent_N
        masks: dict[SplitName, Mask] = {
            "train": stays_N & is_labelled_N & ~is_val_N & ~self.came_in("test"),
            "val": is_val_N,
            "test": self.came_in("test"),
            "unlabelled": stays_N & ~is_labelled_N,
            "outliers": is_outlier_N & is_labelled_N,
        }
        return {name: np.flatnonzero(mask_N) for name, mask_N in masks.items() if mask_N.any()}

    @cached_property
    def _is_lent_N(self) -> Mask:
        """Half of the trusted images of each class that train lacks. They train, so that it is learnt."""
        labels_N, is_val_N = self.pool.labels, self.came_in("val") & self.is_scored_N
        stays_N = self.came_in("train") & ~(self.is_leak_N | self.found.is_outlier_N)
        rows, is_lent_N = (
            np.flatnonzero(is_val_N & ~np.isin(labels_N, labels_N[stays_N])),
            np.zeros_like(stays_N),
        )
        is_lent_N[rows] = first_of_each_class(labels_N[rows], (np.bincount(labels_N[rows]) + 1) // 2)
        return is_lent_N

    @property
    def taught_rows(self) -> Rows:
        """Those of train, val and the outliers, which is the order of the teacher's verdict."""
        names: tuple[SplitName, ...] = ("train", "val", "outliers")
        return np.concatenate([self.rows[name] for name in names if name in self.rows])

    @property
    def changes_anything(self) -> bool:
        is_grouped_N = self.found.scenes_N != np.arange(len(self.pool))
        return bool((self.found.is_outlier_N | is_grouped_N | self._is_lent_N).any())

    @property
    def scenes(self) -> int:
        """How many independent scenes the labelled training images seem to show."""
        return len(np.unique(self.found.scenes_N[self.taught_rows][~self.is_scored_N[self.taught_rows]]))

    @cached_property
    def key(self) -> str:
        """With the name of an entry, it names what is selected from that."""
        found = self.found
        scenes = found.scenes_N.tobytes() * bool((found.scenes_N != found.clusters_N).any())
        return hashlib.sha256(found.clusters_N.tobytes() + found.is_outlier_N.tobytes() + scenes).hexdigest()

    @property
    def folder(self) -> Path:
        """The cache's entry of the images that stay."""
        source = self.prepared.folder
        name = hashlib.sha256(f"{source.name} {self.key}".encode()).hexdigest()[:20]
        return source.with_name(f"inspected-{name}") if self.changes_anything else source

    @cached_property
    def skipped(self) -> list[Skipped]:
        """The leaks, and then the outliers, least familiar first."""
        ids, is_test_N = self.pool.index["id"], self.came_in("test")
        leaks = [
            Skipped(
                "train",
                ids[row].as_py(),
                "duplicate",
                f"it is a near copy of {ids[twin].as_py()} in {'test' if is_test_N[twin] else 'val'}",
            )
            for row, twin in self.leaks_L2.tolist()
        ]
        return leaks + [
            Skipped("train", id, "outlier", "it seems to belong to no class")
            for id in ids.take(self.outliers).to_pylist()
        ]

    @property
    def outliers(self) -> Rows:
        """Least familiar first."""
        rows = np.flatnonzero(self.found.is_outlier_N & ~self.is_leak_N)
        return rows[np.argsort(-self.found.outlier_scores_N[rows], kind="stable")]

    @cached_property
    def groups(self) -> list[Rows]:
        """The groups of copies within the training data. Those with conflicting labels come first."""
        clusters_N, is_own_N = self.found.clusters_N, ~(self.is_scored_N | self.is_leak_N)
        rows = np.flatnonzero(is_own_N & (np.bincount(clusters_N)[clusters_N] > 1))
        rows = rows[np.argsort(clusters_N[rows], kind="stable")]
        groups = np.split(rows, np.flatnonzero(np.diff(clusters_N[rows])) + 1) if len(rows) else []
        return sorted(groups, key=lambda group: not self.has_conflict(group))

    def has_conflict(self, group: Rows) -> bool:
        return len(set(self.pool.labels[group].tolist()) - {UNLABELLED}) > 1

    def selection(self) -> Selection:
        """Refuses to leave a class without training images, or val without any."""
        before, findings = self.prepared.manifest, Findings.read(self.prepared.folder / FINDINGS_FILE)
        class_counts = {
            name: np.bincount(
                self.pool.labels[self.rows.get(name, [])], minlength=len(before.classes)
            ).tolist()
            for name in before.counts
        }
        if lost := [
            name for name, count in zip(before.classes, class_counts["train"], strict=True) if not count
        ]:
            raise InputError(
                f"No train image of {some(lost)} is left, after {len(self.leaks_L2):,} near copies "
                f"of val or test images and {len(self.outliers):,} images of no class. "
                "Mend the data, or --set inspection.copies=false."
            )
        if "val" not in self.rows:
            raise InputError("The train images are copies of too few pictures to hold any out. Give --val.")
        changes = {
            "class_counts": class_counts,
            "skipped": findings.skipped + self.skipped,
            "unlabelled": len(self.rows.get("unlabelled", ())),
            "val_also_in_test": max(findings.val_also_in_test, self._val_like_test()),
        }
        present = tuple(name for name in POOL if name in before.all_counts)
        documents = {FINDINGS_FILE: findings.model_copy(update=changes)}
        return Selection(
            present, self.rows, self.found.clusters_N, self.found.scenes_N, self._manifest(), documents
        )

    def _manifest(self) -> Manifest:
        before = self.prepared.manifest
        changes: dict[str, object] = {
            "counts": {name: len(self.rows[name]) for name in before.counts},
            "unlabelled": len(self.rows.get("unlabelled", ())),
            "outliers": len(self.rows.get("outliers", ())),
        }
        if not before.trusted_val or self._is_lent_N.any():
            held_out = f"{before.fingerprint} {self.rows['val'].tolist()}"
            changes["val_fingerprint"] = hashlib.sha256(held_out.encode()).hexdigest()[:12]
        return before.model_copy(update=changes)

    def _val_like_test(self) -> int:
        clusters_N, is_val_N = self.found.clusters_N, self.came_in("val") & self.is_scored_N
        return int(np.isin(clusters_N[is_val_N], clusters_N[self.came_in("test")]).sum())

    def _held_out(self, stays_N: Mask) -> Mask:
        """A scene goes where a random one of its images was, so that the same share stays held out."""
        clusters_N, labels_N = self.found.scenes_N, self.pool.labels
        is_given_N = stays_N & (self.came_in("train") | self.came_in("val"))
        shuffled = np.random.RandomState(0).permutation(np.flatnonzero(is_given_N))
        deciding = shuffled[np.unique(clusters_N[shuffled], return_index=True)[1]]
        is_held_out_N = is_given_N & np.isin(clusters_N, clusters_N[deciding[self.came_in("val")[deciding]]])
        is_needed_N = is_given_N & ~np.isin(labels_N, labels_N[is_given_N & ~is_held_out_N])
        is_held_out_N &= ~np.isin(clusters_N, clusters_N[is_needed_N])
        if is_held_out_N.any():
            return is_held_out_N
        # Among few scenes, chance may have left none. The first that no class depends on will do.
        for first in clusters_N[deciding]:
            is_held_out_N = is_given_N & (clusters_N == first)
            if np.isin(labels_N[is_held_out_N], labels_N[is_given_N & ~is_held_out_N]).all():
                return is_held_out_N
        return np.zeros_like(is_given_N)
