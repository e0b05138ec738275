"""The audit's files, and an estimate of the noise that needs only predicted classes."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from orchestrator.spreadsheet import write_csv
from trainables.shards import Split
from trainables.specs import Predictions
from trainables.storage import Location

Labels = NDArray[np.int64]

EM_ROUNDS = 50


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


def estimate_noise_rate(
    given: Labels, predicted: Labels, val_labels: Labels, val_predicted: Labels, classes: int
) -> float:
    """The share of wrong given labels: the model's disagreement with them, less its own errors.

    The validation split gives P(predicted | true). Taking predictions and given labels as independent
    once the true class is known, EM finds the P(true, given) that best explains P(predicted, given).
    """
    observed = (_pair_counts(predicted, given, classes) / len(given)).tocoo()
    # One correct pseudo-image a class stands in for classes that validation lacks.
    everything = np.arange(classes)
    confusion = _pair_counts(np.r_[val_predicted, everything], np.r_[val_labels, everything], classes)
    confusion = csr_array(confusion / confusion.sum(0))
    # EM leaves zeros at zero, so only the observed cells are held: there can be thousands of classes.
    cells, joint = observed.coords, observed.data.copy()
    for _ in range(EM_ROUNDS):
        expected = (confusion @ csr_array((joint, cells), observed.shape))[cells]
        ratios = csr_array((observed.data / expected.clip(min=1e-300), cells), observed.shape)
        joint *= (confusion.T @ ratios)[cells]
    return float(np.clip(1 - joint[cells[0] == cells[1]].sum(), 0, 1))


def _pair_counts(rows: Labels, columns: Labels, classes: int) -> csr_array:
    return csr_array((np.ones(len(rows)), (rows, columns)), (classes, classes))
