"""Several labels for one image: those of its copies, and of several annotators.

The teacher learns one label an image. Each further one multiplies that image's posterior by its likelihood.

Suffixes give shapes: N images, V votes, K candidate classes, C classes.
"""

import numpy as np
from scipy.special import softmax

from label_quality.kernel import Array
from label_quality.noise import Beliefs, Labels

IMAGINED_IMAGES_PER_CLASS = 10


def label_chances(counts_CC: np.ndarray) -> Array:
    """P(given label | true class), by row. It is shrunk toward symmetric noise, so that no cell is zero."""
    classes = len(counts_CC)
    right = float(np.clip((counts_CC.trace() + 1) / (counts_CC.sum() + 2), 1 / classes, 0.99))
    symmetric_CC = np.where(np.eye(classes, dtype=bool), right, (1 - right) / (classes - 1))
    counts_CC = counts_CC + max(IMAGINED_IMAGES_PER_CLASS, classes) * symmetric_CC
    return (counts_CC / counts_CC.sum(1, keepdims=True)).astype(np.float32)


def weighed(posterior: Beliefs, rows_V: Labels, labels_V: Labels, chances_CC: Array) -> Beliefs:
    """The posterior, after these rows have also been given these labels."""
    if not len(rows_V):
        return posterior
    rows, positions_V = np.unique(rows_V, return_inverse=True)
    before, classes = posterior.take(rows), len(chances_CC)
    # Relative to the label's mean chance under a wrong class, which stands for the classes that are not held.
    if_wrong_C = (chances_CC.sum(0) - chances_CC.diagonal()) / (classes - 1)
    odds_VK = chances_CC[before.classes_NK[positions_V], labels_V[:, None]] / if_wrong_C[labels_V, None]
    logs_NK = np.log(
        np.c_[before.probabilities_NK, before.unheld_N1 * (before.classes_NK.shape[1] < classes)] + 1e-30
    )
    np.add.at(logs_NK[:, :-1], positions_V, np.log(odds_VK))
    probabilities_NK = posterior.probabilities_NK.copy()
    probabilities_NK[rows] = softmax(logs_NK, axis=1)[:, :-1]
    return Beliefs(posterior.classes_NK, probabilities_NK)
