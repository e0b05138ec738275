"""Tuned logistic regression on embeddings: the baseline, and the rival that also learns the trusted labels.

Suffixes give shapes: N noisy images, T trusted ones, D features, C classes.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import softmax

from coteach.quality.calibration import calibrate, fit_temperature, log_losses
from coteach.quality.kernel import CPU, Array, Device, Embeddings
from coteach.quality.logistic import MAX_VALUES, fit_logistic
from coteach.quality.sampling import fold_rows, stratified_rows
from coteach.quality.types import Labels

# On standardised features. They are the inverses of scikit-learn's C.
PENALTIES, FIRST_PENALTY = 3.0 ** np.arange(-2, 11), 7
TRUSTED_WEIGHTS, TRUSTED_FOLDS = (1, 4, 16, 64), 3
PASSES = 25
# A constant feature this large has a weight that is hardly penalised.
CONSTANT = 10


@dataclass(frozen=True)
class LinearModel:
    weights_DC: Array
    biases_C: Array

    def probabilities(self, embeddings_ND: Array) -> Array:
        return softmax(embeddings_ND @ self.weights_DC + self.biases_C, axis=1)


class LinearModels:
    """Of very many noisy images, it learns a sample that keeps the classes' shares."""

    def __init__(
        self,
        noisy: Embeddings,
        given_N: Labels,
        val_TD: Array,
        val_T: Labels,
        classes: int,
        device: Device = CPU,
    ) -> None:
        rows = stratified_rows(given_N, MAX_VALUES // max(val_TD.shape[1], 2 * classes))
        noisy_ND = np.asarray(noisy[rows], np.float32)
        self._val_TD, self._val_T, self._images, self._device = val_TD, val_T, len(rows), device
        self._mean_D, spreads_D = noisy_ND.mean(0), noisy_ND.std(0)
        spreads_D = spreads_D.clip(min=0.05 * spreads_D.mean() + 1e-12)  # A feature that is nearly always 0.
        standard_ND = (noisy_ND - self._mean_D) / spreads_D
        self._basis_DD = np.linalg.eigh(standard_ND.T @ standard_ND)[1] / spreads_D[:, None]
        turned_ND = (np.r_[noisy_ND, val_TD] - self._mean_D) @ self._basis_DD
        self._inputs_ND = np.pad(turned_ND, ((0, 0), (0, 1)), constant_values=CONSTANT)
        self._targets_NC = (np.r_[given_N[rows], val_T][:, None] == np.arange(classes)).astype(np.float32)

    def tuned(self) -> tuple[LinearModel, float]:
        """On the given labels alone, with the penalty that has the least calibrated validation log loss."""

        @cache
        def model(position: int) -> LinearModel:
            return self._fit(PENALTIES[position], np.zeros(len(self._val_T)))

        @cache
        def loss(position: int) -> float:
            return self._loss(model(position).probabilities(self._val_TD))

        best = FIRST_PENALTY
        while (nearby := min((best, max(0, best - 1), min(len(PENALTIES) - 1, best + 1)), key=loss)) != best:
            best = nearby
        return model(best), float(PENALTIES[best])

    def with_trusted(self, penalty: float) -> tuple[LinearModel, Labels]:
        """With the validation images at the best weight, and its cross-fitted predictions of them."""
        best: tuple[float, int, Labels] = np.inf, 0, self._val_T
        for weight in TRUSTED_WEIGHTS:
            found_TC = np.empty_like(self._targets_NC[self._images :])
            for rows in (fold_rows(self._val_T, fold, TRUSTED_FOLDS) for fold in range(TRUSTED_FOLDS)):
                model = self._fit(penalty, weight * ~np.isin(np.arange(len(found_TC)), rows))
                found_TC[rows] = model.probabilities(self._val_TD[rows])
            if (loss := self._loss(found_TC)) >= best[0]:
                break
            best = loss, weight, found_TC.argmax(1)
        return self._fit(penalty, np.full(len(self._val_T), best[1])), best[2]

    def _loss(self, found_TC: Array) -> float:
        """Once calibrated, the log loss is a steadier guide than the accuracy."""
        return float(
            log_losses(calibrate(found_TC, fit_temperature(found_TC, self._val_T)), self._val_T).mean()
        )

    def _fit(self, penalty: float, of_val_T: np.ndarray) -> LinearModel:
        weights_N = np.r_[np.ones(self._images), of_val_T].astype(np.float32)
        found_DC = fit_logistic(
            self._inputs_ND, self._targets_NC, weights_N, float(penalty), PASSES, self._device
        )
        weights_DC = self._basis_DD @ found_DC[:-1]
        return LinearModel(weights_DC, CONSTANT * found_DC[-1] - self._mean_D @ weights_DC)
