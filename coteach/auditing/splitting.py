"""Acting on an inspection: which split each image goes to. These functions take a run's whole table."""

from dataclasses import replace

import numpy as np

from coteach.core.errors import InputError
from coteach.core.files import digest
from coteach.data.classes import some
from coteach.data.findings import Findings, Skipped
from coteach.data.image_table import AUDITED, LEARNT, NEW, SPLITS, VALIDATED, ImageTable
from coteach.data.prepared import Manifest
from coteach.quality.sampling import as_whole_groups, first_of_each_class, group_sizes
from coteach.quality.types import UNLABELLED, Labels, Mask


def find_leaks(table: ImageTable) -> Labels:
    """[L, 2]: each training image that is a copy of a scored one, beside that one."""
    clusters_N, is_scored_N, twins_N = table.clusters_N, table.is_scored_N, np.full(len(table), -1)
    np.maximum.at(twins_N, clusters_N[is_scored_N], np.flatnonzero(is_scored_N))
    rows = np.flatnonzero((twins_N[clusters_N] >= 0) & ~is_scored_N)
    return np.c_[rows, twins_N[clusters_N[rows]]]


def is_leak(table: ImageTable) -> Mask:
    return np.isin(np.arange(len(table)), find_leaks(table)[:, 0])


def ranked_outliers(table: ImageTable) -> Labels:
    """The most unusual first."""
    rows = np.flatnonzero(table.is_outlier_N & ~is_leak(table))
    return rows[np.argsort(-table.outlier_scores_N[rows], kind="stable")]


def groups_of_copies(table: ImageTable) -> list[Labels]:
    """Within the training data. Those with conflicting labels come first."""
    clusters_N = table.clusters_N
    rows = np.flatnonzero(~(table.is_scored_N | is_leak(table)) & (group_sizes(clusters_N) > 1))
    rows = rows[np.argsort(clusters_N[rows], kind="stable")]
    groups = np.split(rows, np.flatnonzero(np.diff(clusters_N[rows])) + 1) if len(rows) else []
    return sorted(groups, key=lambda group: not has_conflict(table.labels_N[group]))


def has_conflict(labels_N: Labels) -> bool:
    return len(set(labels_N.tolist()) - {UNLABELLED}) > 1


def count_scenes(table: ImageTable) -> int:
    """How many independent scenes the labelled training images seem to show."""
    rows = table.rows_of(*AUDITED)
    return len(np.unique(table.scenes_N[rows[~table.is_scored_N[rows]]]))


def needs_new_splits(table: ImageTable) -> bool:
    is_tied_N = (table.scenes_N != np.arange(len(table))) | (table.earlier_roles_N != NEW)
    return bool((table.is_outlier_N | is_tied_N | _lent_to_train(table)).any())


def with_new_splits(table: ImageTable) -> ImageTable:
    """Leaks and outliers leave train, and a scene is held out whole or not at all."""
    is_labelled_N, is_leak_N = table.labels_N != UNLABELLED, is_leak(table)
    is_val_N = (
        table.came_in("val") if table.trusted_val else _held_out(table, ~(is_leak_N | table.is_outlier_N))
    )
    first_that_applies = {
        "test": table.came_in("test"),
        "val": is_val_N & ~_lent_to_train(table),
        "left_out": is_leak_N | (table.is_outlier_N & ~is_labelled_N),
        "outliers": table.is_outlier_N,
        "unlabelled": ~is_labelled_N,
    }
    codes = list(map(SPLITS.index, first_that_applies))
    splits_N = np.select(list(first_that_applies.values()), codes, SPLITS.index("train"))
    return replace(table, splits_N=splits_N.astype(np.int8))


def findings_after(table: ImageTable, before: Findings) -> Findings:
    """Refuses to leave a class without training images, or val without any."""
    ids = table.ids_N
    leaks_L2 = find_leaks(table)
    outliers = ranked_outliers(table)
    is_test_N = table.came_in("test")
    class_counts = {
        name: np.bincount(table.labels_N[table.rows_of(name)], minlength=len(table.classes)).tolist()
        for name in before.class_counts
    }
    if lost := [name for name, count in zip(table.classes, class_counts["train"], strict=True) if not count]:
        raise InputError(
            f"No train image of {some(lost)} is left, after {len(leaks_L2):,} near copies "
            f"of val or test images and {len(outliers):,} images of no class. "
            "Mend the data, or --set inspection.copies=false."
        )
    if not any(class_counts["val"]):
        raise InputError("The train images are copies of too few pictures to hold any out. Give --val.")
    skipped = list(before.skipped)
    for row, twin in leaks_L2.tolist():
        reason = f"it is a near copy of {ids[twin].as_py()} in {'test' if is_test_N[twin] else 'val'}"
        skipped.append(Skipped("train", ids[row].as_py(), "duplicate", reason))
    skipped += [
        Skipped("train", id, "outlier", "it seems to belong to no class")
        for id in ids.take(outliers).to_pylist()
    ]
    val_like_test = np.isin(
        table.clusters_N[table.is_scored_N & ~is_test_N], table.clusters_N[is_test_N]
    ).sum()
    changes = {
        "class_counts": class_counts,
        "skipped": skipped,
        "unlabelled": len(table.rows_of("unlabelled")),
        "val_also_in_test": max(before.val_also_in_test, int(val_like_test)),
    }
    return before.model_copy(update=changes)


def manifest_after(table: ImageTable, before: Manifest, findings: Findings) -> Manifest:
    changes: dict[str, object] = {"counts": findings.counts, "unlabelled": findings.unlabelled}
    if not table.trusted_val or _lent_to_train(table).any():
        changes["val_fingerprint"] = digest(f"{before.fingerprint} {table.rows_of('val').tolist()}", 12)
    return before.model_copy(update=changes)


def _lent_to_train(table: ImageTable) -> Mask:
    """Half of the trusted images of each class that train lacks, so that the class is learnt."""
    labels_N, is_lent_N = table.labels_N, np.zeros(len(table), bool)
    stays_N = table.came_in("train") & ~(is_leak(table) | table.is_outlier_N)
    rows = np.flatnonzero(table.came_in("val") & table.is_scored_N & ~np.isin(labels_N, labels_N[stays_N]))
    is_lent_N[rows] = first_of_each_class(labels_N[rows], (np.bincount(labels_N[rows]) + 1) // 2)
    return is_lent_N


def _held_out(table: ImageTable, stays_N: Mask) -> Mask:
    """Whole scenes.

    In a warm start, they are those that the earlier run held out, and some of the new ones.
    """
    is_wanted_N = (table.came_in("val") & (table.earlier_roles_N == NEW)) | (
        table.earlier_roles_N == VALIDATED
    )
    is_given_N = stays_N & (table.came_in("train") | table.came_in("val"))
    is_wanted_N &= ~table.in_scenes_with(table.earlier_roles_N == LEARNT)
    return as_whole_groups(is_wanted_N, table.scenes_N, np.where(is_given_N, table.labels_N, UNLABELLED))
