"""Selecting and calibrating an ensemble, on plain arrays.

Whatever adds to a model, be it a member or a freer calibration, must lower the log loss by more than a
standard error. That is a steadier guide than accuracy on a small set, and gives near-ties to the simpler.
A `SelectionGuard` guards against the sampling error of a small set.

Suffixes give shapes: T candidate trials, N trusted images, C classes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from coteach.quality.calibration import (
    MAX_CLASSES_FOR_A_MATRIX,
    Probabilities,
    calibrate,
    correct,
    fit_correction,
    fit_temperature,
    log_losses,
)
from coteach.quality.metrics import Metric, image_weights, score
from coteach.quality.near_ties import (
    SelectionGuard,
    eligible,
    is_clearly_more_accurate,
    is_too_small,
    near_ties,
)
from coteach.quality.sampling import grouping_by
from coteach.quality.types import CalibrationKind, Correction, Labels

FOLDS = 5
NO_GUARD = SelectionGuard()


@dataclass(frozen=True)
class Selection:
    temperatures: dict[int, float]
    """The temperature of each chosen candidate, in the order of choosing. The first is the best one alone."""
    temperature: float
    """The temperature of their mean."""
    correction: Correction | None = None
    held_out_NC: Probabilities = field(default_factory=lambda: np.empty((0, 0)), compare=False)
    """Its probabilities of the trusted images, each under a correction that was fitted without that image."""
    weights: tuple[float, ...] | None = None
    """Those of the chosen candidates in their mean, unless they are equal."""

    def predict(self, probabilities_TNC: Probabilities) -> Probabilities:
        calibrated = [calibrate(probabilities_TNC[row], value) for row, value in self.temperatures.items()]
        return correct(calibrate(np.average(calibrated, 0, self.weights), self.temperature), self.correction)

    def with_class_weights(self, weights_C: NDArray[np.floating]) -> "Selection":
        """It then answers as if each class were so many times as common."""
        before = self.correction or Correction(scale=1, biases=[0] * len(weights_C))
        after = before.model_copy(update={"biases": tuple((np.log(weights_C) + before.biases).tolist())})
        return replace(self, correction=after, held_out_NC=reweighted(self.held_out_NC, weights_C))


def reweighted(probabilities_NC: Probabilities, weights_C: NDArray[np.floating]) -> Probabilities:
    return probabilities_NC * weights_C / (probabilities_NC @ weights_C)[:, None]


def select(
    probabilities_TNC: Probabilities,
    labels_N: Labels,
    members_T: Sequence[int],
    max_members: int,
    calibration: CalibrationKind = "temperature",
    metric: Metric = "accuracy",
    *,
    lead: int | None = None,
    floor: float | None = None,
    guard: SelectionGuard = NO_GUARD,
) -> Selection:
    """Start from the best candidate (the first on ties), add others greedily, and calibrate their mean.

    The last additions are undone until the result scores as well as that first candidate, or until only it
    and its near-ties are left. Candidates are
    calibrated before they are averaged, or those trained with a small t1, which are very unsure, would not
    count. `lead` and `floor` name another first candidate, and another score to reach.
    """
    temperatures = [fit_temperature(probabilities_NC, labels_N) for probabilities_NC in probabilities_TNC]
    calibrated_TNC = np.stack(list(map(calibrate, probabilities_TNC, temperatures)))
    scores_T = [score(probabilities_NC.argmax(1), labels_N, metric) for probabilities_NC in probabilities_TNC]
    predicted_TN, weights_N = probabilities_TNC.argmax(2), image_weights(labels_N, metric)
    allowed = eligible(predicted_TN, scores_T, labels_N, metric, guard.doubted)
    best_alone = max(allowed, key=scores_T.__getitem__)
    chosen, floor = [best_alone if lead is None else lead], scores_T[best_alone] if floor is None else floor

    def fits(row: int) -> bool:
        return (
            row in allowed and row not in chosen and sum(members_T[r] for r in [*chosen, row]) <= max_members
        )

    def options() -> Iterator[list[int]]:
        return ([*chosen, row] for row in allowed if fits(row))

    weights = None
    if guard.withheld and guard.incumbent is not None:
        limits = members_T, max_members, metric
        weighed = guard.withheld.choose(guard.incumbent, calibrated_TNC, labels_N, temperatures, *limits)
        chosen, weights, allowed = list(weighed), tuple(weighed.values()), []
    elif guard.average_ties and is_too_small(floor, labels_N, metric):
        for row in near_ties(calibrated_TNC, chosen[0], labels_N, metric):
            chosen += [row] * fits(row)
    fewest = len(chosen)

    def mean(rows: list[int]) -> Probabilities:
        return np.average(calibrated_TNC[rows], 0, weights)

    while best := min(options(), key=lambda rows: log_losses(mean(rows), labels_N) @ weights_N, default=None):
        if not is_clearly_better(mean(best), mean(chosen), labels_N, metric):
            break
        chosen = best

    def calibrated(rows: list[int], is_accepted: bool) -> Selection | None:
        """With the freest calibration that reaches the floor."""
        of_mean = fit_temperature(mean(rows), labels_N)
        mean_NC = calibrate(mean(rows), of_mean)
        worthwhile = _worthwhile_calibrations(mean_NC, labels_N, calibration, metric, guard.scenes_N)
        for used, held_out_NC in reversed(worthwhile):
            if (is_accepted and used == "temperature") or score(
                held_out_NC.argmax(1), labels_N, metric
            ) >= floor:
                correction = fit_correction(mean_NC, labels_N, used, weights_N)
                of_rows = {row: temperatures[row] for row in rows}
                return Selection(of_rows, of_mean, correction, held_out_NC, weights)
        return None

    counts = range(len(chosen), fewest - 1, -1)
    selection = next(filter(None, (calibrated(chosen[:n], n == fewest) for n in counts)))
    if (incumbent := guard.incumbent) is None or (
        len(chosen) > 1
        if guard.withheld
        else is_clearly_more_accurate(
            selection.held_out_NC.argmax(1), predicted_TN[incumbent], labels_N, metric
        )
    ):
        return selection
    return Selection({incumbent: temperatures[incumbent]}, 1, None, calibrated_TNC[incumbent])


def is_clearly_better(new_NC: Probabilities, old_NC: Probabilities, labels_N: Labels, metric: Metric) -> bool:
    gains_N = (log_losses(old_NC, labels_N) - log_losses(new_NC, labels_N)) * image_weights(labels_N, metric)
    return len(gains_N) > 1 and bool(gains_N.mean() > gains_N.std(ddof=1) / np.sqrt(len(gains_N)) + 1e-6)


def cross_fitted_probabilities(
    probabilities_TNC: Probabilities,
    labels_N: Labels,
    members_T: Sequence[int],
    max_members: int,
    calibration: CalibrationKind = "temperature",
    metric: Metric = "accuracy",
    *,
    guard: SelectionGuard = NO_GUARD,
) -> Probabilities:
    """Those of `select`, when no image's scene helps to select the ensemble that predicts it."""
    probabilities_NC = np.empty_like(probabilities_TNC[0])
    for seen, held_out in _folds(labels_N, guard.scenes_N):
        selection = select(
            probabilities_TNC[:, seen],
            labels_N[seen],
            members_T,
            max_members,
            calibration,
            metric,
            guard=guard if guard.scenes_N is None else replace(guard, scenes_N=guard.scenes_N[seen]),
        )
        probabilities_NC[held_out] = selection.predict(probabilities_TNC[:, held_out])
    return probabilities_NC


def _worthwhile_calibrations(
    probabilities_NC: Probabilities,
    labels_N: Labels,
    most: CalibrationKind,
    metric: Metric,
    scenes_N: Labels | None,
) -> list[tuple[CalibrationKind, Probabilities]]:
    """The temperature, and each that beats all simpler ones. With their cross-fitted probabilities."""
    kinds, weights_N = get_args(CalibrationKind), image_weights(labels_N, metric)
    worthwhile: list[tuple[CalibrationKind, Probabilities]] = [("temperature", probabilities_NC)]
    if most == "matrix" and probabilities_NC.shape[1] > MAX_CLASSES_FOR_A_MATRIX:
        most = "biases"
    for calibration in kinds[1 : kinds.index(most) + 1]:
        held_out_NC = np.empty_like(probabilities_NC)
        for seen, held_out in _folds(labels_N, scenes_N):
            correction = fit_correction(probabilities_NC[seen], labels_N[seen], calibration, weights_N[seen])
            held_out_NC[held_out] = correct(probabilities_NC[held_out], correction)
        if is_clearly_better(held_out_NC, worthwhile[-1][1], labels_N, metric):
            worthwhile.append((calibration, held_out_NC))
    return worthwhile


def _folds(
    labels_N: Labels, scenes_N: Labels | None
) -> Iterator[tuple[NDArray[np.bool_], NDArray[np.bool_]]]:
    """The images to fit on, and those to predict."""
    folds_N = np.argsort(np.argsort(labels_N, kind="stable")) % FOLDS  # Spreads each class evenly.
    folds_N = folds_N if scenes_N is None else folds_N[grouping_by(scenes_N)]
    for fold in np.unique(folds_N):
        held_out = folds_N == fold
        yield ~held_out if not held_out.all() else held_out, held_out
