"""95% confidence intervals, which cover the sampling error of the scored images."""

from collections.abc import Mapping
from math import sqrt

import numpy as np
from numpy.typing import NDArray

from coteach.quality.intervals import Interval as Interval
from coteach.quality.intervals import Z
from coteach.quality.intervals import of_score as of_score
from coteach.quality.metrics import Metric, image_weights
from coteach.report.evidence import Agreement


def of_gain(new: float, old: float, images: float, disagreement: float | None = None) -> Interval:
    """Agresti and Min's, for two models on the same images. Only images on which they differ tell them apart.

    Without `disagreement` their errors are taken as independent, which makes the interval wider.
    """
    if disagreement is None:
        disagreement = new * (1 - old) + old * (1 - new)
    gain, padded = new - old, images + 2
    centre = gain * images / padded
    half = Z * sqrt(max((disagreement * images + 1) / padded - centre**2, 1 / padded) / padded)
    return Interval(gain, max(-1, min(gain, centre - half)), min(1, max(gain, centre + half)))


def measure_agreement(
    predictions: Mapping[str, NDArray[np.int64]],
    labels_N: NDArray[np.int64],
    metric: Metric,
    scenes_N: NDArray[np.int64],
) -> Agreement:
    """A scene or a group adds to a score's variance by the square of its images' weight together."""
    weights_N = image_weights(labels_N, "accuracy" if metric == "accuracy" else "balanced_accuracy")
    squares_N = weights_N * np.bincount(scenes_N, weights_N)[scenes_N]
    is_right = {name: predicted_N == labels_N for name, predicted_N in predictions.items()}
    return Agreement(
        images=len(labels_N) ** 2 / squares_N.sum(),
        disagreement={
            name: {other: np.average(own_N != its_N, weights=squares_N) for other, its_N in is_right.items()}
            for name, own_N in is_right.items()
        },
    )
