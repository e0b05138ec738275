"""Accuracy and balanced accuracy, which differ only in how much each image counts."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

Metric = Literal["accuracy", "balanced_accuracy"]


def image_weights(labels_N: NDArray[np.int64], metric: Metric) -> NDArray[np.float64]:
    """Their mean is 1."""
    if metric == "accuracy":
        return np.ones(len(labels_N))
    counts_C = np.bincount(labels_N)
    return len(labels_N) / np.count_nonzero(counts_C) / counts_C[labels_N]


def score(predicted_N: NDArray[np.int64], labels_N: NDArray[np.int64], metric: Metric = "accuracy") -> float:
    """Balanced accuracy is the mean recall of the classes that have images."""
    if metric == "accuracy":
        return float((predicted_N == labels_N).mean())
    # Rounded, so that equal scores tie whatever the order of the sum.
    return round(float(((predicted_N == labels_N) * image_weights(labels_N, metric)).mean()), 12)


def selection_allowance(of_rival: float, labels_N: NDArray[np.int64], metric: Metric = "accuracy") -> float:
    """By how much a model outscores an equal rival, on average, on the images on which it was chosen.

    This is one standard error of the rival's score, which is about what the best of a dozen equally good
    candidates gains by chance if they differ on a tenth of the images.
    """
    images = len(labels_N) / float(np.mean(image_weights(labels_N, metric) ** 2))
    smoothed = (of_rival * images + 1) / (images + 2)
    return float(np.sqrt(smoothed * (1 - smoothed) / images))
