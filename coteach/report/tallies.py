"""Counting errors into a size that a page can show, whatever the number of classes."""

import numpy as np
from numpy.typing import NDArray

from coteach.report.evidence import Bin, Confusions, Failures, Scored

MAX_CLASSES, MAX_PAIRS, BINS = 24, 12, 10
MIN_IMAGES = 0.5


def confusions(counts_CC: NDArray[np.number]) -> Confusions:
    classes, sizes_C = len(counts_CC), counts_CC.sum(1).clip(min=1e-9)
    rows, columns = np.nonzero(counts_CC >= MIN_IMAGES)
    cells = np.c_[rows, columns][rows != columns]
    largest = cells[
        np.argsort(-counts_CC[cells[:, 0], cells[:, 1]], kind="stable")[: MAX_CLASSES**2]
    ].tolist()
    most_confused = dict.fromkeys([*(number for cell in largest for number in cell), *range(classes)])
    shown = sorted(list(most_confused)[:MAX_CLASSES])
    return Confusions(
        classes=shown,
        shares=(counts_CC[np.ix_(shown, shown)] / sizes_C[shown, None]).round(4).tolist(),
        pairs=[(r, c, counts_CC[r, c], counts_CC[r, c] / sizes_C[r]) for r, c in largest[:MAX_PAIRS]],
    )


def failures(
    split: Scored,
    labels_N: NDArray[np.int64],
    predicted_N: NDArray[np.int64],
    confidence_N: np.ndarray,
    classes: int,
) -> Failures:
    counts_CC = np.bincount(labels_N * classes + predicted_N, minlength=classes**2).reshape(classes, classes)
    bins_N, is_right_N = (confidence_N * BINS).astype(int).clip(max=BINS - 1), labels_N == predicted_N
    return Failures(
        split=split,
        images=counts_CC.sum(1).tolist(),
        correct=counts_CC.diagonal().tolist(),
        confusions=confusions(counts_CC),
        calibration=[
            Bin(
                images=inside.sum(),
                confidence=confidence_N[inside].mean(),
                accuracy=is_right_N[inside].mean(),
            )
            for inside in (bins_N == number for number in np.unique(bins_N))
        ],
    )


def calibration_error(bins: list[Bin]) -> float:
    """The mean gap between confidence and accuracy."""
    return float(np.average([abs(b.confidence - b.accuracy) for b in bins], weights=[b.images for b in bins]))
