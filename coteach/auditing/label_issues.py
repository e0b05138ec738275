"""An audit's files: `label_issues.csv` and `noise_matrix.csv`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from coteach.core import migrations
from coteach.core.files import FormatError
from coteach.core.spreadsheet import read_own_csv, write_csv
from coteach.core.storage import Location
from coteach.data.image_table import AUDITED, ImageTable
from coteach.quality.label_audit import LabelAudit
from coteach.quality.types import Mask
from coteach.runs.folder import RunFolder

COLUMNS = (
    *("id", "given_label", "suggested_label", "score", "flagged"),
    *("is_outlier", "outlier_score", "duplicate_of", "review_priority", "reviewed"),
    *("alternative_label", "scene"),
)


def of_training_images(table: ImageTable, audit: LabelAudit) -> tuple[ImageTable, LabelAudit]:
    """The rows that are reported: the labelled training images, held-out ones and outliers included.

    `audit` is about the `AUDITED` splits. That of networks ends early, and the rest keep their labels.
    """
    images, judged = table.of(*AUDITED), len(audit.given_N)
    audit = replace(
        audit,
        given_N=images.labels_N,
        alternatives_N=np.r_[audit.alternatives_N, images.labels_N[judged:]],
        of_given_N=np.r_[audit.of_given_N, 1 - np.nan_to_num(images.outlier_scores_N[judged:])],
        priorities_N=np.pad(audit.priorities_N, (0, len(images) - judged)),
        is_sure_N=np.pad(audit.is_sure_N, (0, len(images) - judged)),
    )
    rows = np.flatnonzero(~images.is_scored_N)
    return images.take(rows), audit.take(rows)


def counts_of(table: ImageTable, audit: LabelAudit) -> dict[str, Any]:
    """For a summary."""
    images, audit = of_training_images(table, audit)
    return {
        "flagged": int(audit.is_flagged_N.sum()),
        "flagged_outliers": int(np.sum(audit.is_flagged_N & images.is_outlier_N)),
        "outliers": int(images.is_outlier_N.sum()),
    }


def write_label_issues(folder: RunFolder, table: ImageTable, audit: LabelAudit) -> None:
    """Both files, with the most suspect label first."""
    (images, audit), classes = of_training_images(table, audit), np.array(table.classes, object)
    is_copy_N = images.clusters_N != images.prepared_rows_N
    columns = [
        images.ids_N.to_pylist(),
        classes[audit.given_N],
        classes[audit.suggested_N],
        _numbers((1 - audit.of_given_N).clip(min=0)),
        _booleans(audit.is_flagged_N),
        _booleans(images.is_outlier_N),
        _numbers(images.outlier_scores_N),
        pc.if_else(is_copy_N, table.ids_N.take(images.clusters_N), "").to_pylist(),
        _numbers(audit.priorities_N),
        _booleans(images.is_reviewed_N),
        classes[audit.alternatives_N],
        table.ids_N.take(images.scenes_N).to_pylist(),
    ]
    order = np.argsort(audit.of_given_N, kind="stable").tolist()
    write_csv(folder.label_issues, COLUMNS, ([column[row] for column in columns] for row in order))
    write_noise_matrix(folder.noise_matrix, table.classes, audit.counts_CC)


class LabelIssue(NamedTuple):
    alternative: str
    score: float
    priority: float
    is_sure: bool


def read_label_issues(file: Location) -> Iterator[tuple[str, str, LabelIssue]]:
    """Each row's id and given label, with what was found."""
    try:
        for cells in read_own_csv(file):
            row = migrations.label_issue(dict(zip(COLUMNS, cells, strict=False)))
            numbers = (float(row["score"]), float(row["review_priority"]))
            is_sure = row["suggested_label"] != row["given_label"]
            yield row["id"], row["given_label"], LabelIssue(row["alternative_label"], *numbers, is_sure)
    except (KeyError, ValueError):
        raise FormatError(
            f"{file} has been edited. Repeat the audit, or restore it from the MLflow run."
        ) from None


def read_audit(file: Location, images: ImageTable) -> LabelAudit:
    """From `label_issues.csv`. An image that it lacks, or has with another label, is in even doubt."""
    known = {(id, given): issue for id, given, issue in read_label_issues(file)}
    numbers, given_N = {name: number for number, name in enumerate(images.classes)}, images.labels_N
    keys = zip(images.ids_N.to_pylist(), (images.classes[number] for number in given_N.tolist()), strict=True)
    issues = (known.get(key, LabelIssue(key[1], 0.5, 0.5, False)) for key in keys)
    others, scores, priorities, is_sure = zip(*issues, strict=True)
    others_N = np.array([numbers.get(name, own) for name, own in zip(others, given_N, strict=True)])
    return LabelAudit(
        given_N, others_N, 1 - np.array(scores, "f4"), np.array(priorities, "f4"), np.array(is_sure)
    )


def _numbers(values_N: NDArray[np.floating]) -> list[str]:
    return ["" if math.isnan(value) else f"{value:.6f}" for value in values_N.tolist()]


def _booleans(values_N: Mask) -> list[str]:
    return ["true" if value else "false" for value in values_N.tolist()]


def write_noise_matrix(path: Location, classes: Sequence[str], counts_CC: NDArray[np.float64]) -> None:
    """One row for each cell that holds half an image or more: there can be thousands of classes."""
    sizes_C = counts_CC.sum(1)
    rows = (
        (
            classes[true],
            classes[given],
            f"{counts_CC[true, given]:.1f}",
            f"{counts_CC[true, given] / sizes_C[true]:.4f}",
        )
        for true, given in np.argwhere(counts_CC >= 0.5)
    )
    write_csv(path, ["true_label", "given_label", "images", "share"], rows)
