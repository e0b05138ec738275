"""Writing the audit's files: `label_issues.csv` and `noise_matrix.csv`."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from label_quality.types import Predictions
from stored_data.shards import Split
from stored_data.spreadsheet import write_csv
from stored_data.storage import Location


def write_label_issues(
    path: Location, classes: Sequence[str], audited: Sequence[tuple[Split, Predictions]]
) -> int:
    """Every image of these splits, most suspect first. Returns how many are flagged."""
    ids = [id for split, _ in audited for id in split.index["id"].to_pylist()]
    given = np.concatenate([split.labels for split, _ in audited])
    suggested = np.concatenate([predictions.labels for _, predictions in audited])
    belief = np.concatenate([predictions.probability_of_given_label for _, predictions in audited])
    flagged = suggested != given
    rows = (
        (
            ids[i],
            classes[given[i]],
            classes[suggested[i]],
            f"{max(0, 1 - belief[i]):.6f}",
            str(flagged[i]).lower(),
        )
        for i in np.argsort(belief, kind="stable")
    )
    write_csv(path, ["id", "given_label", "suggested_label", "score", "flagged"], rows)
    return int(flagged.sum())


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
