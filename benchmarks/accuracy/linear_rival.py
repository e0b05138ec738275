"""cleanlab's classifier on features: logistic regression, tuned on the trusted images, which also train."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from coteach.quality.sampling import fold_rows

INVERSE_PENALTIES = (0.0003, 0.001, 0.003, 0.01, 0.03)
TRUSTED_WEIGHTS = (1, 4, 16)
TRUSTED_FOLDS = 3
NO_ROWS = np.array([], np.int64)


class LinearRival:
    """With no trusted image, it is tuned on a fifth of the given labels."""

    def __init__(
        self,
        train_NK: np.ndarray,
        given_N: np.ndarray,
        val_NK: np.ndarray,
        trusted_N: np.ndarray,
        test_NK: np.ndarray,
    ) -> None:
        scaler = StandardScaler().fit(train_NK)
        self._train_NK, self._val_NK, self._test_NK = (
            ((x - scaler.mean_) / scaler.scale_).astype(np.float32) for x in (train_NK, val_NK, test_NK)
        )
        self._given_N, self._trusted_N = given_N, trusted_N
        rows = np.arange(len(given_N))
        self._inverse_penalty = self._tune(rows, [(value, 0) for value in INVERSE_PENALTIES])[0]
        self.plain_predictions = self._fit(rows, self._inverse_penalty).predict(self._test_NK)

    def out_of_fold(self, rows: np.ndarray) -> np.ndarray:
        return self._fit(self._rows_without(rows), self._inverse_penalty).predict_proba(self._train_NK[rows])

    def predict_without(self, left_out: np.ndarray) -> np.ndarray:
        """The penalty is tuned again, and then the trusted images' weight."""
        rows = self._rows_without(left_out)
        best = self._tune(rows, [(value, 0) for value in INVERSE_PENALTIES])
        if len(self._trusted_N):
            best = self._tune(rows, [(best[0], weight) for weight in TRUSTED_WEIGHTS])
        return self._fit(rows, *best, np.arange(len(self._trusted_N))).predict(self._test_NK)

    def _tune(self, rows: np.ndarray, options: Sequence[tuple[float, int]]) -> tuple[float, int]:
        """Each option is an inverse penalty and the trusted images' weight."""
        trusted = np.arange(len(self._trusted_N))

        def right(option: tuple[float, int]) -> float:
            if not len(trusted):
                held_out = fold_rows(self._given_N, 0, 5)
                model = self._fit(np.setdiff1d(rows, held_out), *option)
                return model.score(self._train_NK[held_out], self._given_N[held_out])
            count = TRUSTED_FOLDS if option[1] else 1
            folds = [fold_rows(self._trusted_N, fold, count) for fold in range(count)]
            models = (self._fit(rows, *option, np.setdiff1d(trusted, fold)) for fold in folds)
            pairs = zip(models, folds, strict=True)
            return sum(model.score(self._val_NK[fold], self._trusted_N[fold]) for model, fold in pairs)

        return max(options, key=right)

    def _rows_without(self, left_out: np.ndarray) -> np.ndarray:
        return np.setdiff1d(np.arange(len(self._given_N)), left_out)

    def _fit(
        self, rows: np.ndarray, inverse_penalty: float, weight: int = 0, trusted: np.ndarray = NO_ROWS
    ) -> Any:
        return LogisticRegression(C=inverse_penalty, max_iter=300, tol=3e-4).fit(
            np.r_[self._train_NK[rows], self._val_NK[trusted]],
            np.r_[self._given_N[rows], self._trusted_N[trusted]],
            np.r_[np.ones(len(rows)), np.full(len(trusted), weight)].astype(np.float32),
        )
