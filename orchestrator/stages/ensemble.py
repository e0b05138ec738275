"""Choosing and calibrating the final model, from validation probabilities alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from orchestrator.run import Run
from orchestrator.sweep.ledger import TrialRecord

FOLDS = 5
TEMPERATURE_BOUNDS = (0.05, 20)


@dataclass(frozen=True)
class Choice:
    best_of_step: dict[str, TrialRecord]
    final: TrialRecord
    temperature: float
    val_predictions: NDArray[np.int64]
    cross_fitted_accuracy: float


def choose_ensemble(run: Run, steps: Sequence[Sequence[TrialRecord]]) -> Choice:
    """The best trial of all. Steps come in their order, each ranked; a later one must be better to win."""
    labels = run.data.split("val").labels
    candidates = [record for records in steps for record in records]
    correct = np.stack([run.val_probabilities(record).argmax(1) == labels for record in candidates])
    final = candidates[correct.sum(1).argmax()]
    probabilities = run.val_probabilities(final)
    return Choice(
        best_of_step={records[0].step: records[0] for records in steps},
        final=final,
        temperature=fit_temperature(probabilities, labels),
        val_predictions=probabilities.argmax(1),
        cross_fitted_accuracy=cross_fitted_accuracy(correct, labels),
    )


def cross_fitted_accuracy(correct: NDArray[np.bool_], labels: NDArray[np.int64]) -> float:
    """The accuracy of picking the best candidate, when no image helps to pick the one that scores it.

    `correct` is [candidates, images]. Classes are spread evenly over the folds.
    """
    folds = np.argsort(np.argsort(labels, kind="stable")) % FOLDS
    hits = 0
    for fold in range(FOLDS):
        picked = correct[:, folds != fold].sum(1).argmax()
        hits += correct[picked, folds == fold].sum()
    return float(hits / len(labels))


def fit_temperature(probabilities: NDArray[np.floating], labels: NDArray[np.int64]) -> float:
    """The T for which softmax(log p / T) best explains the trusted labels. It changes no prediction.

    Networks trained on noisy labels learn the noise too, and so are too unsure about clean ones. The
    targets are smoothed by one image's worth, or a set with no errors would call for total certainty.
    """
    log_p = np.log(probabilities.astype(np.float64).clip(min=1e-30))
    doubt = 1 / (len(labels) + 1)

    def loss(log_temperature: float) -> float:
        calibrated = log_softmax(log_p / np.exp(log_temperature), axis=1)
        return -((1 - doubt) * calibrated[np.arange(len(labels)), labels].mean() + doubt * calibrated.mean())

    return float(np.exp(minimize_scalar(loss, bounds=np.log(TEMPERATURE_BOUNDS), method="bounded").x))
