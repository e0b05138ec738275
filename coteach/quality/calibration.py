"""Fitting a model's probabilities to the trusted labels, on plain arrays.

A temperature comes first, and changes no prediction. A `Correction` may follow, and does.
Suffixes give shapes: N trusted images, C classes.
"""

import zlib
from typing import Final

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq, minimize, minimize_scalar
from scipy.special import log_softmax, softmax

from coteach.quality.types import CalibrationKind, Correction, Labels

Probabilities = NDArray[np.floating]

TEMPERATURE_BOUNDS = (0.05, 20)
# A fit reads about this many probabilities, however large the trusted set is, or one image of each class.
VALUES_TO_FIT = 2**21
SMALLEST_PROBABILITY = 1e-30
# Standard deviations of the Gaussian priors around a plain temperature. They decide when images are few.
BIAS_SPREAD, MATRIX_SPREAD, LOG_SCALE_SPREAD = 1.0, 0.1, 0.5
MAX_CLASSES_FOR_A_MATRIX = 30
# The matrix sees no difference below this log probability, where a network's figures mean little.
LOG_FLOOR = -12.0
ASSUMED_CONFIDENCE = 0.9
# NumPy sums over a few classes much faster if each class lies together in memory.
BY_CLASS: Final = "F"


def calibrate(probabilities_NC: Probabilities, temperature: float) -> Probabilities:
    """softmax(log p / temperature), which changes no prediction."""
    return np.exp(log_softmax(_log(probabilities_NC) / temperature, axis=1))


def correct(probabilities_NC: Probabilities, correction: Correction | None) -> Probabilities:
    if correction is None:
        return probabilities_NC
    log_p_NC = _log(probabilities_NC)
    logits_NC = correction.scale * log_p_NC + np.array(correction.biases)
    if correction.matrix:
        logits_NC += _centred(log_p_NC) @ np.array(correction.matrix)
    return softmax(logits_NC, axis=1)


def log_losses(probabilities_NC: Probabilities, labels_N: Labels) -> NDArray[np.floating]:
    """With the targets smoothed by one image's worth, or a set with no errors would call for certainty."""
    return _losses(_log(probabilities_NC), labels_N)


def noisy_log_likelihoods(
    logits_NC: NDArray[np.floating], labels_N: Labels, weights_N: NDArray[np.floating], slope: float = 1
) -> NDArray[np.float64]:
    """Of each label, at the likeliest slope of the logits and the likeliest share of random labels."""
    logits_NC, shares_N = logits_NC.astype(np.float64), weights_N / weights_N.sum(dtype=np.float64)

    def of_labels(values: np.ndarray) -> NDArray[np.float64]:
        of_label_N = softmax(values[0] * logits_NC, axis=1)[np.arange(len(labels_N)), labels_N]
        return np.log((1 - values[1]) * of_label_N + values[1] / logits_NC.shape[1])

    bounds = [(0, 10 * slope), (0.01, 0.9)]
    return of_labels(minimize(lambda values: -shares_N @ of_labels(values), (slope, 0.2), bounds=bounds).x)


def fit_temperature(probabilities_NC: Probabilities, labels_N: Labels) -> float:
    """The temperature that best explains the trusted labels.

    Networks trained on noisy labels learn the noise too, and so are too unsure about clean ones.
    """
    rows, weights_N = _sample(probabilities_NC, labels_N)
    log_p_NC = _log(probabilities_NC[rows].astype(np.float64, order=BY_CLASS))

    def loss(log_temperature: float) -> float:
        losses_N = _losses(log_softmax(log_p_NC / np.exp(log_temperature), axis=1), labels_N[rows])
        return float((weights_N * losses_N).mean())

    return float(np.exp(minimize_scalar(loss, bounds=np.log(TEMPERATURE_BOUNDS), method="bounded").x))


def assume_temperature(probabilities_NC: Probabilities) -> float:
    """For want of trusted labels: a fit to noisy ones would take their noise for the model's own doubt."""
    sample_NC = probabilities_NC[_sample(probabilities_NC, np.zeros(len(probabilities_NC), np.int64))[0]]

    def excess(temperature: float) -> float:
        return float(calibrate(sample_NC, temperature).max(1).mean()) - ASSUMED_CONFIDENCE

    sharpest = TEMPERATURE_BOUNDS[0]
    return 1 if excess(1) >= 0 else sharpest if excess(sharpest) <= 0 else brentq(excess, sharpest, 1)


def fit_correction(
    probabilities_NC: Probabilities,
    labels_N: Labels,
    calibration: CalibrationKind = "matrix",
    weights_N: NDArray[np.floating] | None = None,
) -> Correction | None:
    """The most probable correction of probabilities that already have their temperature.

    A class with no trusted image takes no part in the fit, which would otherwise rule it out.
    """
    (rows, of_sample_N), classes = _sample(probabilities_NC, labels_N), probabilities_NC.shape[1]
    present_P, labels_N = np.unique(labels_N[rows], return_inverse=True)
    if calibration == "temperature" or len(present_P) < 2:
        return None
    log_p_NC = _log(probabilities_NC[rows].astype(np.float64))
    weights_N1 = (of_sample_N if weights_N is None else of_sample_N * weights_N[rows])[:, None]
    # The parameters are in units of their priors' spreads. The first row of inputs is for the biases.
    inputs_NI = np.full((len(labels_N), 1), BIAS_SPREAD)
    if calibration == "matrix" and classes <= MAX_CLASSES_FOR_A_MATRIX:
        inputs_NI = np.c_[inputs_NI, MATRIX_SPREAD * _centred(log_p_NC)]
    log_p_NP, doubt = log_p_NC[:, present_P].copy(BY_CLASS), 1 / (len(labels_N) + 1)
    targets_NP = np.full_like(log_p_NP, doubt / len(present_P))
    targets_NP[np.arange(len(labels_N)), labels_N] += 1 - doubt

    def unpack(values: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        return float(np.exp(LOG_SCALE_SPREAD * values[0])), values[1:].reshape(-1, len(present_P))

    def loss_and_gradient(values: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        scale, linear_IP = unpack(values)
        log_q_NP = log_softmax(scale * log_p_NP + np.matmul(inputs_NI, linear_IP, order=BY_CLASS), axis=1)
        errors_NP = weights_N1 * (np.exp(log_q_NP) - targets_NP)
        of_scale = LOG_SCALE_SPREAD * scale * (errors_NP * log_p_NP).sum()
        loss = values @ values / 2 - (weights_N1 * targets_NP * log_q_NP).sum()
        return loss, values + np.r_[of_scale, (inputs_NI.T @ errors_NP).ravel()]

    start = np.zeros(1 + inputs_NI.shape[1] * len(present_P))
    options = {"maxiter": 60, "ftol": 1e-6}
    scale, linear_IP = unpack(
        minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options).x
    )
    linear_IC = np.zeros((len(linear_IP), classes))
    linear_IC[:, present_P] = linear_IP
    return Correction(
        scale=scale,
        biases=(BIAS_SPREAD * linear_IC[0]).tolist(),
        matrix=(MATRIX_SPREAD * linear_IC[1:]).tolist(),
    )


def _sample(probabilities_NC: Probabilities, labels_N: Labels) -> tuple[Labels, NDArray[np.float64]]:
    """The rows to fit on, and weights with a mean of 1 that give each class its share back.

    Every class is in it. Rows are taken by a checksum of their content, so their order does not matter.
    """
    stride = 1 + probabilities_NC.size // VALUES_TO_FIT
    if stride == 1:
        return np.arange(len(labels_N)), np.ones(len(labels_N))
    order_N = np.lexsort((np.array([zlib.crc32(row.tobytes()) for row in probabilities_NC]), labels_N))
    counts_C, sorted_N = np.bincount(labels_N), labels_N[order_N]
    ranks_N = np.arange(len(labels_N)) - (counts_C.cumsum() - counts_C)[sorted_N]
    rows = order_N[ranks_N % stride == 0]
    weights = counts_C[labels_N[rows]] / np.bincount(labels_N[rows])[labels_N[rows]]
    return rows, weights / weights.mean()


def _losses(log_p_NC: Probabilities, labels_N: Labels) -> NDArray[np.floating]:
    doubt = 1 / (len(labels_N) + 1)
    return -(1 - doubt) * log_p_NC[np.arange(len(labels_N)), labels_N] - doubt * log_p_NC.mean(1)


def _centred(log_p_NC: Probabilities) -> Probabilities:
    clipped_NC = log_p_NC.clip(min=LOG_FLOOR)
    return clipped_NC - clipped_NC.mean(1, keepdims=True)


def _log(probabilities: Probabilities) -> Probabilities:
    return np.log(probabilities.clip(min=SMALLEST_PROBABILITY))
