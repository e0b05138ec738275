"""Turning a ridge regression's scores into beliefs, with trusted labels or without any.

    logits = a · soft_log(s) + b · s + a bias for each class,   where s is the score times its class's scale

Noise lowers all scores, and a class that people often miss has lower ones than the others. Once the scales
have undone both, nearly the same a and b suit any noise. So they can be assumed, and trusted labels only
move them.

Suffixes give shapes: S images of a sample, T trusted images, C classes, P classes with a trusted image.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.optimize import Bounds, brentq, minimize
from scipy.special import log_softmax, softmax

from coteach.quality.kernel import Array
from coteach.quality.transition_model import SPREAD_FROM_ANNOTATORS
from coteach.quality.types import Labels

SOFTNESS = 0.1
# How much of the differences between the classes' scores is undone. Below the limit, scores are mostly noise.
CLASS_SCALING, MIN_CLASS_SIZE = 0.85, 0.3
ASSUMED_SLOPE = 2.3
# Standard deviations of the Gaussian priors: of a, of b, and of biases that follow the classes' scales.
SPREADS = np.array([0.5, 0.7, 2])
GIVEN_SPREAD = 1  # Of the slopes and the trend, when the given labels set them.
TREND_BOUNDS = (-1.5, 3)
# A few trusted labels may be wrong too. The prior of their share is as if so many had been seen.
TRUSTED_WRONG, TRUSTED_SEEN, ROUNDS_FOR_WRONG_TRUSTED = 0.01, 30, 4
DOUBTS_THAT_HIDE_SLIPS, SLIPS_OF_A_MODEL = (0.15, 0.45), 0.025
BIAS_SPREADS = np.array([0.05, 0.2, 0.4, 0.7, 1])


def soft_log(scores: Array) -> Array:
    """The logarithm of large scores. Those near or below zero fall more slowly."""
    return np.arcsinh(scores / np.float32(SOFTNESS))


def log_shares(labels_N: Labels, classes: int) -> Array:
    """[C], up to a constant."""
    return np.log(np.bincount(labels_N, minlength=classes) + 1, dtype=np.float32)


@dataclass(frozen=True)
class ScoreCalibration:
    """Its beliefs favour no class."""

    scales_C: Array
    log_slope: float
    linear_slope: float
    biases_C: Array

    @classmethod
    def assumed(cls, scores_SC: Array) -> Self:
        sizes_C = np.sqrt(np.square(scores_SC).mean(0)) + 1e-12
        sizes_C = (sizes_C / sizes_C.mean()).clip(min=MIN_CLASS_SIZE)
        scales_C = 1 / (max(float(scores_SC.max(1).mean()), 1e-3) * sizes_C**CLASS_SCALING)
        return cls(scales_C, ASSUMED_SLOPE, ASSUMED_SLOPE, np.zeros_like(scales_C))

    def logits(self, scores_NC: Array) -> Array:
        scaled_NC = scores_NC * self.scales_C
        return self.log_slope * soft_log(scaled_NC) + self.linear_slope * scaled_NC + self.biases_C

    def beliefs(self, scores_NC: Array) -> Array:
        return softmax(self.logits(scores_NC), axis=1)

    def doubt(self, scores_SC: Array, log_shares_C: Array) -> float:
        """The share of the images whose likeliest class is expected to be wrong."""
        return 1 - float(softmax(self.logits(scores_SC) + log_shares_C, axis=1).max(1).mean())

    def toward(self, other: "ScoreCalibration", share: float) -> Self:
        """This share of the way to another of the same scales."""
        log_slope = self.log_slope + share * (other.log_slope - self.log_slope)
        linear_slope = self.linear_slope + share * (other.linear_slope - self.linear_slope)
        biases_C = self.biases_C + np.float32(share) * (other.biases_C - self.biases_C)
        return type(self)(self.scales_C, max(0, log_slope), max(0, linear_slope), biases_C)

    def with_shares(self, scores_SC: Array, log_shares_C: Array) -> Self:
        """With the biases at which rare and common classes are expected as often as these shares say.

        The biases follow the shares' logarithms, so classes of like sizes keep theirs.
        """
        logits_SC, trend_C = self.logits(scores_SC) + log_shares_C, _trend(log_shares_C)
        wanted, (low, high) = softmax(log_shares_C) @ trend_C, TREND_BOUNDS

        def excess(weight: float) -> float:
            return float(softmax(logits_SC + weight * trend_C, axis=1).mean(0) @ trend_C - wanted)

        if not (trend_C.any() and excess(low) < 0 < excess(high)):
            return self
        return replace(
            self, biases_C=self.biases_C + np.float32(brentq(excess, low, high, xtol=0.02)) * trend_C
        )

    def fitted_to_given(
        self, scores_SC: Array, labels_S: Labels, weights_S: Array, usual_slope: float
    ) -> tuple[Self, float]:
        """The likeliest calibration if the only noise is symmetric, and its rate: the *evident* noise.

        It shows on images that leave no doubt. What people get wrong on others is taken for doubt.
        """
        scaled_SC, given = scores_SC * self.scales_C, (np.arange(len(labels_S)), labels_S)
        log_shares_C = log_shares(labels_S, classes := scaled_SC.shape[1])
        trend_C, centres = _trend(log_shares_C), np.array([usual_slope, usual_slope, 0])
        terms = soft_log(scaled_SC), scaled_SC, np.broadcast_to(trend_C, scaled_SC.shape)

        def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
            of_log, of_linear, of_trend, rate = values.tolist()
            biases_C = log_shares_C + of_trend * trend_C
            beliefs_SC = softmax(of_log * terms[0] + of_linear * terms[1] + biases_C, axis=1)
            of_given_S, contrast = beliefs_SC[given].astype(np.float64), 1 - rate - rate / (classes - 1)
            chances_S = rate / (classes - 1) + contrast * of_given_S
            pulls_S = weights_S * contrast * of_given_S / chances_S
            of_terms = [pulls_S @ (x[given] - np.einsum("sc,sc->s", beliefs_SC, x)) for x in terms]
            of_rate = weights_S @ ((1 - classes * of_given_S) / (classes - 1) / chances_S)
            moves = (values[:3] - centres) / GIVEN_SPREAD
            loss = moves @ moves / 2 - weights_S @ np.log(chances_S)
            gradient = np.r_[moves / GIVEN_SPREAD - of_terms, -of_rate]
            return loss / weights_S.sum(), gradient / weights_S.sum()

        bounds = [(0, None), (0, None), TREND_BOUNDS, (1e-4, 0.99 * (1 - 1 / classes))]
        start, options = [*centres, 0.2], {"maxiter": 40, "ftol": 1e-7}
        best = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
        of_log, of_linear, of_trend, rate = best.x.tolist()
        return type(self)(self.scales_C, of_log, of_linear, np.float32(of_trend) * trend_C), rate

    def fitted_to(self, scores_TC: Array, labels_T: Labels, log_shares_C: Array) -> Self:
        """The most probable calibration, with this one as the centre of its prior.

        A class with no trusted image takes no part in the fit, which would otherwise rule it out. Trusted
        images count for more where their class has a larger share of the data than of them.
        """
        present_P, labels_T, counts_P = np.unique(labels_T, return_inverse=True, return_counts=True)
        if len(present_P) < 2:
            return self
        scaled_TC, trend_C = scores_TC * self.scales_C, np.log(self.scales_C) - np.log(self.scales_C).mean()
        terms = np.broadcast_arrays(soft_log(scaled_TC), scaled_TC, trend_C)
        terms_TP3 = np.stack(terms, -1)[:, present_P] * SPREADS
        weights_P = np.sqrt(softmax(log_shares_C[present_P]) / counts_P)
        weights_P *= (weights_P @ counts_P) / (weights_P**2 @ counts_P)  # They sum to the effective count.
        start_TP = self.logits(scores_TC)[:, present_P] + np.log(weights_P * counts_P)
        targets_TP = np.diag(weights_P)[labels_T]

        least_2 = -np.array([self.log_slope, self.linear_slope]) / SPREADS[:2]  # No slope may be negative.
        fitted_TP = softmax(start_TP, axis=1)
        # A weak model's own errors would pass for slips.
        most = float(np.interp(1 - fitted_TP.max(1).mean(), DOUBTS_THAT_HIDE_SLIPS, (0.2, TRUSTED_WRONG)))
        for _ in range(ROUNDS_FOR_WRONG_TRUSTED):
            doubts_T = doubts_about_trusted(fitted_TP[targets_TP > 0], len(present_P), most)
            rights_TP = targets_TP * (1 - doubts_T[:, None])
            moves_3, _, fitted_TP = _most_probable(start_TP, terms_TP3, least_2, 0, rights_TP)
        spread = _likeliest_bias_spread(fitted_TP, rights_TP)
        moves_3, biases_P, _ = _most_probable(start_TP, terms_TP3, least_2, spread, rights_TP)
        of_log, of_linear, of_trend = (moves_3 * SPREADS).tolist()
        biases_C = self.biases_C + of_trend * trend_C
        biases_C[present_P] += biases_P
        slopes = max(0, self.log_slope + of_log), max(0, self.linear_slope + of_linear)
        return type(self)(self.scales_C, *slopes, biases_C)


def _trend(log_shares_C: Array) -> Array:
    """Centred. It is zero if the shares differ no more than annotators' preferences would make them."""
    return (log_shares_C - log_shares_C.mean()) * np.float32(log_shares_C.std() > SPREAD_FROM_ANNOTATORS)


def doubts_about_trusted(
    of_label_T: np.ndarray, classes: int, most: float = 0.2, least: float = 0
) -> np.ndarray:
    """The probability that each label is a slip, to any other class at random. EM finds how many are."""
    if_slip_T, share = (1 - of_label_T) / (classes - 1), 0.05
    for _ in range(20):
        doubts_T = share * if_slip_T / (share * if_slip_T + (1 - share) * of_label_T)
        share = min(most, (doubts_T.sum() + TRUSTED_WRONG * TRUSTED_SEEN) / (len(of_label_T) + TRUSTED_SEEN))
    # A model is now and then surer than it should be, which looks like a few slips.
    share = max(share - SLIPS_OF_A_MODEL, share / 4, least)
    return share * if_slip_T / (share * if_slip_T + (1 - share) * of_label_T)


def _most_probable(
    start_TP: np.ndarray,
    terms_TP3: np.ndarray,
    least_2: np.ndarray,
    bias_spread: float,
    targets_TP: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The terms' weights in units of their priors' spreads, the biases, and the fitted probabilities."""

    def log_probabilities(values: np.ndarray) -> np.ndarray:
        return log_softmax(start_TP + terms_TP3 @ values[:3] + bias_spread * values[3:], axis=1)

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        log_q_TP = log_probabilities(values)
        errors_TP = targets_TP.sum(1, keepdims=True) * np.exp(log_q_TP) - targets_TP
        gradient = np.r_[np.einsum("tp,tpi->i", errors_TP, terms_TP3), bias_spread * errors_TP.sum(0)]
        return values @ values / 2 - (targets_TP * log_q_TP).sum(), values + gradient

    start, options = np.zeros(3 + start_TP.shape[1]), {"maxiter": 60, "ftol": 1e-5}
    bounds = Bounds(np.r_[least_2, np.full(len(start) - 2, -np.inf)])
    values = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
    return values[:3], bias_spread * values[3:], np.exp(log_probabilities(values))


def _likeliest_bias_spread(fitted_TP: np.ndarray, targets_TP: np.ndarray) -> float:
    """By Laplace's approximation of the evidence. Where the noise favours no class, biases only add error."""
    expected_TP = targets_TP.sum(1, keepdims=True) * fitted_TP
    gradients_P, curvatures_P = (expected_TP - targets_TP).sum(0), (expected_TP * (1 - fitted_TP)).sum(0)
    variances_V1 = BIAS_SPREADS[:, None] ** 2
    widths_VP = 1 + variances_V1 * curvatures_P
    evidence_V = (variances_V1 * gradients_P**2 / widths_VP - np.log(widths_VP)).sum(1) / 2
    return float(BIAS_SPREADS[np.argmax(evidence_V - 2 * BIAS_SPREADS)])
