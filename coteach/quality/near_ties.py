"""Telling a real lead from sampling error, when few trusted images score the candidates.

Suffixes give shapes: T candidate trials, N trusted images, C classes.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from coteach.quality.calibration import Probabilities, log_losses
from coteach.quality.metrics import Metric, image_weights, score, selection_allowance
from coteach.quality.types import Labels
from coteach.quality.withheld import WithheldLabels

# In standard errors.
CLEAR_LEAD = 2
# A set whose score has a larger standard error is too small to choose with.
LARGEST_USEFUL_ERROR = 0.02


@dataclass(frozen=True)
class SelectionGuard:
    """What is known of the candidates beside their validation scores. Candidates are given by position."""

    average_ties: bool = False
    incumbent: int | None = None
    """It is the final model, alone, unless the selection is clearly more accurate."""
    doubted: frozenset[int] = frozenset()
    """Other evidence speaks against these. They take part only with a clear lead over all others."""
    withheld: WithheldLabels | None = None
    """If there are any, they and the trusted labels decide which candidates join the incumbent."""
    scenes_N: Labels | None = None
    """Trusted images that share a number here are held out together."""


def is_too_small(best_score: float, labels_N: Labels, metric: Metric) -> bool:
    return selection_allowance(best_score, labels_N, metric) > LARGEST_USEFUL_ERROR


def is_clearly_more_accurate(new_N: Labels, old_N: Labels, labels_N: Labels, metric: Metric) -> bool:
    """The new model was chosen on these images, which biases its score upward. That bias is subtracted."""
    bias = selection_allowance(score(old_N, labels_N, metric), labels_N, metric)
    return _accuracy_lead(new_N, old_N, labels_N, metric, bias) > CLEAR_LEAD


def eligible(
    predicted_TN: NDArray[np.int64],
    scores_T: Sequence[float],
    labels_N: Labels,
    metric: Metric,
    doubted: frozenset[int],
) -> list[int]:
    rows = range(len(scores_T))
    if (
        best := max((row for row in rows if row not in doubted), key=scores_T.__getitem__, default=None)
    ) is None:
        return list(rows)
    return [
        row
        for row in rows
        if row not in doubted
        or is_clearly_more_accurate(predicted_TN[row], predicted_TN[best], labels_N, metric)
    ]


def near_ties(calibrated_TNC: Probabilities, lead: int, labels_N: Labels, metric: Metric) -> list[int]:
    """The others whose accuracy is within a standard error of the lead's, by their log loss."""
    weights_N = image_weights(labels_N, metric)
    losses = [log_losses(calibrated_NC, labels_N) @ weights_N for calibrated_NC in calibrated_TNC]
    predicted_TN = calibrated_TNC.argmax(2)
    return [
        int(row)
        for row in np.argsort(losses, kind="stable")
        if row != lead and _accuracy_lead(predicted_TN[lead], predicted_TN[row], labels_N, metric) <= 1
    ]


def _accuracy_lead(new_N: Labels, old_N: Labels, labels_N: Labels, metric: Metric, bias: float = 0) -> float:
    """In standard errors, by McNemar's test: only the images on which they differ tell them apart."""
    gains_N = ((new_N == labels_N).astype(float) - (old_N == labels_N)) * image_weights(labels_N, metric)
    return float((gains_N.sum() - bias * len(gains_N)) / np.sqrt(gains_N @ gains_N + 1))
