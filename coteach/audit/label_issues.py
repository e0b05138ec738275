"""Writing the audit's files: `label_issues.csv` and `noise_matrix.csv`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from coteach.audit.workspace import Workspace
from coteach.core.spreadsheet import write_csv
from coteach.core.storage import Location
from coteach.quality.label_audit import Verdict
from coteach.quality.noise import Labels, Mask
from coteach.quality.types import Predictions

COLUMNS = (
    *("id", "given_label", "suggested_label", "score", "flagged"),
    *("is_outlier", "outlier_score", "duplicate_of", "review_priority", "reviewed"),
    *("alternative_label", "scene"),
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
        priorities_N = np.pad(verdict.priorities_N, (0, len(unjudged_N)))
        is_sure_N = np.pad(verdict.is_sure_N, (0, len(unjudged_N)))
        audited = np.flatnonzero(~inspected.is_scored_N[rows_N])
        verdict = replace(
            verdict, predictions=predictions, priorities_N=priorities_N, is_sure_N=is_sure_N
        ).take(audited)
        return cls(rows_N[audited], given_N[audited], verdict, run.is_reviewed(len(rows_N))[audited])

    @property
    def is_flagged_N(self) -> Mask:
        return self.verdict.predictions.labels != self.given_N

    def save(self, run: Workspace) -> int:
        """Both files, with the most suspect label first. Returns how many images are flagged."""
        found, ids, rows_N = run.inspected.found, run.inspected.pool.index["id"], self.rows_N
        (others_N, of_given_N), classes = self.verdict.predictions, run.data.manifest.classes
        firsts, is_copy_N = ids.take(found.clusters_N[rows_N]).to_pylist(), found.clusters_N[rows_N] != rows_N
        columns = [
            ids.take(rows_N).to_pylist(),
            [classes[number] for number in self.given_N],
            [classes[number] for number in self.verdict.suggested(self.given_N)],
            _numbers((1 - of_given_N).clip(min=0)),
            _booleans(self.is_flagged_N),
            _booleans(found.is_outlier_N[rows_N]),
            _numbers(found.outlier_scores_N[rows_N]),
            [id * is_copy for id, is_copy in zip(firsts, is_copy_N.tolist(), strict=True)],
            _numbers(self.verdict.priorities_N),
            _booleans(self.is_reviewed_N),
            [classes[number] for number in others_N],
            ids.take(found.scenes_N[rows_N]).to_pylist(),
        ]
        order = np.argsort(of_given_N, kind="stable").tolist()
        write_csv(run.folder.label_issues, COLUMNS, ([column[row] for column in columns] for row in order))
        write_noise_matrix(run.folder.noise_matrix, classes, self.verdict.counts_CC)
        return int(self.is_flagged_N.sum())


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
