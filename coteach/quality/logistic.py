"""Logistic regression on soft targets, in a fixed small number of passes.

Suffixes give shapes: N images, M coordinates, C classes.
"""

import numpy as np
from scipy.special import log_softmax

from coteach.quality.kernel import CPU, Array, Device

# A fit's rows are a sample, if they would hold more numbers than this.
MAX_VALUES = 2**26
# Smaller probabilities would become denormal numbers, which CPUs multiply slowly.
LOG_FLOOR = -30
# The mean curvature of the loss near its minimum, times the number of classes. It only affects the speed.
CURVATURE = 0.3


def fit_logistic(
    coordinates_NM: Array,
    targets_NC: Array,
    weights_N: Array,
    penalty: float,
    passes: int,
    device: Device = CPU,
) -> Array:
    """The weights [M, C], by L-BFGS. The coordinates must be nearly uncorrelated, as those of `Ridge` are.

    SciPy's L-BFGS has a thread pool of its own, which would fight NumPy's for the cores.
    """
    variances_M = np.einsum("n,nm,nm->m", weights_N, coordinates_NM, coordinates_NM)
    steps_M1 = 1 / (CURVATURE / targets_NC.shape[1] * variances_M[:, None] + penalty)
    inputs_NM, weights_N1 = device.put(coordinates_NM), weights_N[:, None]

    def loss_and_gradient(at_MC: Array) -> tuple[float, Array]:
        log_p_NC = log_softmax(device.get(inputs_NM @ device.put(at_MC)), axis=1)
        errors_NC = weights_N1 * (np.exp(log_p_NC.clip(min=LOG_FLOOR)) - targets_NC)
        loss = penalty * _dot(at_MC, at_MC) / 2 - _dot(weights_N, np.einsum("nc,nc->n", targets_NC, log_p_NC))
        return loss, device.get(inputs_NM.T @ device.put(errors_NC)) + penalty * at_MC

    at_MC = np.zeros((coordinates_NM.shape[1], targets_NC.shape[1]), np.float32)
    (loss, gradient_MC), history, length = loss_and_gradient(at_MC), list[tuple[Array, Array]](), 0.25
    for _ in range(passes):
        move_MC = -length * _newton_step(gradient_MC, steps_M1, history)
        new_loss, new_gradient_MC = loss_and_gradient(at_MC + move_MC)
        if new_loss >= loss:
            length /= 3
            continue
        if _dot(move_MC, change_MC := new_gradient_MC - gradient_MC) > 0:
            history.append((move_MC, change_MC))
        at_MC, loss, gradient_MC, length = at_MC + move_MC, new_loss, new_gradient_MC, 1
    return at_MC


def _newton_step(gradient_MC: Array, steps_M1: Array, history: list[tuple[Array, Array]]) -> Array:
    """The two-loop recursion, over earlier moves and the changes of the gradient that they caused."""
    shares = []
    for move_MC, change_MC in reversed(history):
        shares.append(_dot(move_MC, gradient_MC) / _dot(move_MC, change_MC))
        gradient_MC = gradient_MC - shares[-1] * change_MC
    step_MC = steps_M1 * gradient_MC
    if history:
        step_MC *= _dot(*history[-1]) / _dot(history[-1][1], steps_M1 * history[-1][1])
    for (move_MC, change_MC), share in zip(history, reversed(shares), strict=True):
        step_MC += (share - _dot(change_MC, step_MC) / _dot(move_MC, change_MC)) * move_MC
    return step_MC


def _dot(first: Array, second: Array) -> float:
    return float((first * second).sum(dtype=np.float64))
