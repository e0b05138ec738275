"""Selecting and calibrating an ensemble, on plain arrays.

Suffixes give shapes: T candidate trials, N trusted images, C classes.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

Probabilities = NDArray[np.floating]
Labels = NDArray[np.int64]

FOLDS = 5
TEMPERATURE_BOUNDS = (0.05, 20)
# One number is fitted well enough on this many probabilities, however large the trusted set is.
VALUES_TO_FIT = 2**21
SMALLEST_PROBABILITY = 1e-30


@dataclass(frozen=True)
class Selection:
    temperatures: dict[int, float]
    """Of each chosen candidate, in the order of choosing. The first is the best one alone."""
    temperature: float
    """Of their mean."""

    def predict(self, probabilities_TNC: Probabilities) -> Probabilities:
        calibrated = [calibrate(probabilities_TNC[row], value) for row, value in self.temperatures.items()]
        return calibrate(np.mean(calibrated, 0), self.temperature)


def select(
    probabilities_TNC: Probabilities, labels_N: Labels, members_T: Sequence[int], max_members: int
) -> Selection:
    """Start from the most accurate candidate (the first on ties), and add others greedily.

    Each addition is the one that lowers the log loss most, which is a steadier guide than accuracy on
    a small set. None may bring the accuracy below the first candidate's. Candidates are calibrated
    before they are averaged, or those trained with a small t1, which are very unsure, would not count.
    """
    temperatures = [fit_temperature(probabilities_NC, labels_N) for probabilities_NC in probabilities_TNC]
    calibrated_TNC = np.stack(list(map(calibrate, probabilities_TNC, temperatures)))
    correct_T = (probabilities_TNC.argmax(2) == labels_N).sum(1)
    chosen = [int(correct_T.argmax())]

    def loss(rows: list[int]) -> float:
        return _log_loss(_log(calibrated_TNC[rows].mean(0)), labels_N)

    def may_join(row: int) -> bool:
        rows = [*chosen, row]
        if row in chosen or sum(members_T[number] for number in rows) > max_members:
            return False
        return (calibrated_TNC[rows].mean(0).argmax(1) == labels_N).sum() >= correct_T.max()

    while options := [[*chosen, row] for row in range(len(correct_T)) if may_join(row)]:
        best = min(options, key=loss)
        if loss(best) >= loss(chosen):
            break
        chosen = best
    of_mean = fit_temperature(calibrated_TNC[chosen].mean(0), labels_N)
    return Selection({row: temperatures[row] for row in chosen}, of_mean)


def cross_fitted_accuracy(
    probabilities_TNC: Probabilities, labels_N: Labels, members_T: Sequence[int], max_members: int
) -> float:
    """The accuracy of `select`, when no image helps to select the ensemble that scores it."""
    folds_N = np.argsort(np.argsort(labels_N, kind="stable")) % FOLDS  # Spreads each class evenly.
    hits = 0
    for fold in np.unique(folds_N):
        held_out = folds_N == fold
        seen = ~held_out if len(labels_N) > 1 else held_out
        selection = select(probabilities_TNC[:, seen], labels_N[seen], members_T, max_members)
        hits += (selection.predict(probabilities_TNC[:, held_out]).argmax(1) == labels_N[held_out]).sum()
    return float(hits / len(labels_N))


def calibrate(probabilities_NC: Probabilities, temperature: float) -> Probabilities:
    """softmax(log p / temperature), which changes no prediction."""
    return np.exp(log_softmax(_log(probabilities_NC) / temperature, axis=1))


def fit_temperature(probabilities_NC: Probabilities, labels_N: Labels) -> float:
    """The temperature that best explains the trusted labels.

    Networks trained on noisy labels learn the noise too, and so are too unsure about clean ones.
    """
    stride = 1 + probabilities_NC.size // VALUES_TO_FIT
    log_p_NC = _log(probabilities_NC[::stride].astype(np.float64))

    def loss(log_temperature: float) -> float:
        return _log_loss(log_softmax(log_p_NC / np.exp(log_temperature), axis=1), labels_N[::stride])

    return float(np.exp(minimize_scalar(loss, bounds=np.log(TEMPERATURE_BOUNDS), method="bounded").x))


def _log_loss(log_p_NC: Probabilities, labels_N: Labels) -> float:
    """With the targets smoothed by one image's worth, or a set with no errors would call for certainty."""
    doubt = 1 / (len(labels_N) + 1)
    of_labels_N = log_p_NC[np.arange(len(labels_N)), labels_N]
    return -float((1 - doubt) * of_labels_N.mean() + doubt * log_p_NC.mean())


def _log(probabilities: Probabilities) -> Probabilities:
    return np.log(probabilities.clip(min=SMALLEST_PROBABILITY))
