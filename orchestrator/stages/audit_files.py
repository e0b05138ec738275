"""Writing the audit's files: `label_issues.csv` and `noise_matrix.csv`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from label_quality.noise import Labels, Mask, Verdict
from label_quality.types import Predictions
from orchestrator.execution.workspace import Workspace
from stored_data.shards import Split
from stored_data.spreadsheet import write_csv
from stored_data.storage import Location

COLUMNS = (
    *("id", "given_label", "suggested_label", "score", "flagged"),
    *("is_outlier", "outlier_score", "duplicate_of", "review_priority", "reviewed"),
)


@dataclass(frozen=True)
class LabelIssues:
    """All that was found about each labelled training image, held-out ones and outliers included."""

    rows_N: Labels
    """In the inspection's pool."""
    given_N: Labels
    verdict: Verdict
    is_reviewed_N: Mask

    @classmethod
    def of(cls, run: Workspace, verdict: Verdict) -> Self:
        """`verdict` is about train, val and the outliers. A network's ends with what it judged."""
        inspected, given_N = run.inspected, run.data.joined(["val", "outliers"], run.given_labels).labels
        rows_N, (suggested_N, of_given_N) = inspected.taught_rows, verdict.predictions
        rest = slice(len(suggested_N), None)
        unjudged_N = 1 - np.nan_to_num(inspected.found.outlier_scores_N[rows_N[rest]])
        predictions = Predictions(np.r_[suggested_N, given_N[rest]], np.r_[of_given_N, unjudged_N])
        priorities_N = np.zeros(len(rows_N), np.float32)
        if verdict.priorities_N is not None:
            priorities_N[: rest.start] = verdict.priorities_N
        audited = np.flatnonzero(~inspected.is_scored_N[rows_N])
        verdict = Verdict(verdict.counts_CC, predictions, priorities_N).take(audited)
        return cls(rows_N[audited], given_N[audited], verdict, run.is_reviewed(len(rows_N))[audited])

    @property
    def is_flagged_N(self) -> Mask:
        return self.verdict.predictions.labels != self.given_N

    def save(self, run: Workspace) -> int:
        """Both files. Returns how many images are flagged."""
        found, pool, rows_N = run.inspected.found, run.inspected.pool, self.rows_N
        firsts = pool.index["id"].take(found.firsts_N[rows_N]).to_pylist()
        more = [
            _booleans(found.is_outlier_N[rows_N]),
            _numbers(found.outlier_scores_N[rows_N]),
            [
                id * is_copy
                for id, is_copy in zip(firsts, (found.firsts_N[rows_N] != rows_N).tolist(), strict=True)
            ],
            _numbers(np.asarray(self.verdict.priorities_N)),
            _booleans(self.is_reviewed_N),
        ]
        classes, images = run.data.manifest.classes, pool.take(rows_N).relabelled(self.given_N)
        write_noise_matrix(run.folder.noise_matrix, classes, self.verdict.counts_CC)
        return write_label_issues(
            run.folder.label_issues, classes, [(images, self.verdict.predictions)], more
        )


def write_label_issues(
    path: Location,
    classes: Sequence[str],
    audited: Sequence[tuple[Split, Predictions]],
    more_columns: Sequence[Sequence[str]] = (),
) -> int:
    """Every image of these splits, most suspect first. Returns how many are flagged."""
    given = np.concatenate([split.labels for split, _ in audited])
    suggested = np.concatenate([predictions.labels for _, predictions in audited])
    belief = np.concatenate([predictions.probability_of_given_label for _, predictions in audited])
    columns = [
        [id for split, _ in audited for id in split.index["id"].to_pylist()],
        [classes[number] for number in given],
        [classes[number] for number in suggested],
        _numbers((1 - belief).clip(min=0)),
        _booleans(suggested != given),
        *more_columns,
    ]
    rows = ([column[row] for column in columns] for row in np.argsort(belief, kind="stable").tolist())
    write_csv(path, COLUMNS[: len(columns)], rows)
    return int((suggested != given).sum())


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
