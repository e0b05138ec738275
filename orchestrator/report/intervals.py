"""95% confidence intervals, which cover the luck of which images were scored."""

from collections.abc import Mapping
from math import sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from label_quality.metrics import Metric, image_weights
from orchestrator.report.evidence import Agreement

Z = 1.96


class Interval(NamedTuple):
    value: float
    low: float
    high: float

    @property
    def is_noise(self) -> bool:
        """For a difference."""
        return self.low <= 0 <= self.high


def of_score(score: float, images: float) -> Interval:
    """Wilson's."""
    centre = (score * images + Z**2 / 2) / (images + Z**2)
    half = Z * sqrt(images * score * (1 - score) + Z**2 / 4) / (images + Z**2)
    return Interval(score, max(0, min(score, centre - half)), min(1, max(score, centre + half)))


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
    predictions: Mapping[str, NDArray[np.int64]], labels_N: NDArray[np.int64], metric: Metric
) -> Agreement:
    """An image adds to a score's variance by the square of its weight."""
    squares_N = image_weights(labels_N, metric) ** 2
    is_right = {name: predicted_N == labels_N for name, predicted_N in predictions.items()}
    return Agreement(
        images=len(labels_N) ** 2 / squares_N.sum(),
        disagreement={
            name: {other: np.average(own_N != its_N, weights=squares_N) for other, its_N in is_right.items()}
            for name, own_N in is_right.items()
        },
    )
