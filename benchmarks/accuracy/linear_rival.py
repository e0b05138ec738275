"""cleanlab's classifier on a frozen backbone's features: logistic regression, tuned on the trusted images."""

from itertools import product
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from benchmarks.accuracy.finished import FinishedRun
from label_quality.sampling import fold_rows

INVERSE_PENALTIES = (0.0003, 0.001, 0.003, 0.01, 0.03)
TRUSTED_WEIGHTS = (1, 4)
TRUSTED_FOLDS = 3


class LinearRival:
    def __init__(self, run: FinishedRun) -> None:
        train, val, test = (run.data.split(name).gather() for name in ("train", "val", "test"))
        self._train_NK, self._val_NK, self._test_NK = map(
            StandardScaler().fit(train).transform, (train, val, test)
        )
        self._given_N, self._trusted_N = run.given, run.data.split("val").labels
        models = [self._fit(np.arange(len(train)), inverse_penalty) for inverse_penalty in INVERSE_PENALTIES]
        self._plain = max(models, key=lambda model: model.score(self._val_NK, self._trusted_N))
        self.plain_predictions = self._plain.predict(self._test_NK)

    def out_of_fold(self, rows: np.ndarray) -> np.ndarray:
        return self._fit(self._rows_without(rows), self._plain.C).predict_proba(self._train_NK[rows])

    def predict_without(self, left_out: np.ndarray) -> np.ndarray:
        """The trusted images train too. Their weight and the penalty are cross-validated on them."""
        rows, trusted = self._rows_without(left_out), np.arange(len(self._trusted_N))
        folds = [fold_rows(self._trusted_N, fold, TRUSTED_FOLDS) for fold in range(TRUSTED_FOLDS)]

        def right(settings: tuple[float, int]) -> float:
            models = (self._fit(rows, *settings, np.setdiff1d(trusted, fold)) for fold in folds)
            pairs = zip(models, folds, strict=True)
            return sum(model.score(self._val_NK[fold], self._trusted_N[fold]) for model, fold in pairs)

        best = max(product(INVERSE_PENALTIES, TRUSTED_WEIGHTS), key=right)
        return self._fit(rows, *best, trusted).predict(self._test_NK)

    def _rows_without(self, left_out: np.ndarray) -> np.ndarray:
        return np.setdiff1d(np.arange(len(self._given_N)), left_out)

    def _fit(self, rows: np.ndarray, inverse_penalty: float, weight: int = 0, trusted: Any = ()) -> Any:
        trusted = np.array(trusted, np.int64)
        return LogisticRegression(C=inverse_penalty, max_iter=300).fit(
            np.r_[self._train_NK[rows], self._val_NK[trusted]],
            np.r_[self._given_N[rows], self._trusted_N[trusted]],
            np.r_[np.ones(len(rows)), np.full(len(trusted), weight)],
        )
