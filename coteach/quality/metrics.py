"""The scores by which models are compared, and how much each image counts in them."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

Metric = Literal["accuracy", "balanced_accuracy", "macro_f1"]
# An image weighs its class's size to the minus this power. For macro F1 that is a compromise: recall gains
# from favouring a rare class, and precision loses.
BALANCING: dict[Metric, float] = {"accuracy": 0, "balanced_accuracy": 1, "macro_f1": 0.5}


def image_weights(labels_N: NDArray[np.int64], metric: Metric) -> NDArray[np.float64]:
    """Their mean is 1."""
    if metric == "accuracy":
        return np.ones(len(labels_N))
    counts_C, power = np.bincount(labels_N), BALANCING[metric]
    return len(labels_N) / (counts_C[counts_C > 0] ** (1.0 - power)).sum() / counts_C[labels_N] ** power


def score(predicted_N: NDArray[np.int64], labels_N: NDArray[np.int64], metric: Metric = "accuracy") -> float:
    """Balanced accuracy covers the classes that have images, and macro F1 also those predicted."""
    if metric == "accuracy":
        return float((predicted_N == labels_N).mean())
    if metric == "macro_f1":
        images_C, answers_C, right_C = class_counts(predicted_N, labels_N)
        values = 2 * right_C[images_C + answers_C > 0] / (images_C + answers_C)[images_C + answers_C > 0]
    else:
        values = (predicted_N == labels_N) * image_weights(labels_N, metric)
    return round(float(values.mean()), 12)  # So that equal scores tie whatever the order of the sum.


def class_counts(predicted_N: NDArray[np.int64], labels_N: NDArray[np.int64], classes: int = 0) -> np.ndarray:
    """[3, C]: each class's images, how often it was the answer, and how often it was the right one."""
    classes = max(classes, predicted_N.max() + 1, labels_N.max() + 1)
    rows = labels_N, predicted_N, labels_N[predicted_N == labels_N]
    return np.array([np.bincount(row, minlength=classes) for row in rows])


def selection_allowance(of_rival: float, labels_N: NDArray[np.int64], metric: Metric = "accuracy") -> float:
    """By how much a model outscores an equal rival, on average, on the images on which it was chosen.

    This is one standard error of the rival's score, which is about what the best of a dozen equally good
    candidates gains by chance if they differ on a tenth of the images.
    """
    images = len(labels_N) / float(np.mean(image_weights(labels_N, metric) ** 2))
    smoothed = (of_rival * images + 1) / (images + 2)
    return float(np.sqrt(smoothed * (1 - smoothed) / images))
