"""The cases of `coteach.audit`: crowd labels on ready embeddings, beside cleanlab with the same trusted rows.

A dataset's folder holds `features.npz`, with the arrays `train`, `val` and `test`, and a Parquet table for
each of those. The embeddings are of the tables' first rows. `other-rows.npz` has further rows with their
labels.
"""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score

import coteach
from benchmarks.accuracy.linear_rival import LinearRival
from benchmarks.accuracy.rival import flag_with_cleanlab
from coteach.quality import synthetic_noise
from coteach.quality.metrics import score


class Problem(NamedTuple):
    train_ND: np.ndarray
    given_N: np.ndarray
    val_ND: np.ndarray
    trusted_N: np.ndarray
    test_ND: np.ndarray
    test_N: np.ndarray
    truth_N: np.ndarray

    @property
    def is_wrong_N(self) -> np.ndarray:
        return self.given_N != self.truth_N


@dataclass(frozen=True)
class EmbeddingCase:
    data: Literal["cifar100n", "cifar10n"]
    trusted_per_class: int
    column: str = "label"
    flips: float = 0
    draws: int = 3
    """How many disjoint trusted sets the validation split holds."""
    is_run: bool = False
    """Whether it is a case of `coteach run --frozen`."""

    def problem(self, folder: Path, draw: int) -> Problem:
        embeddings = {name: x.astype(np.float32) for name, x in np.load(folder / "features.npz").items()}

        def column(split: str, name: str) -> np.ndarray:
            return pd.read_parquet(folder / f"{split}.parquet", columns=[name])[name][
                : len(embeddings[split])
            ].to_numpy()

        classes, truth_N = np.unique(column("train", "true_label"), return_inverse=True)
        given_N, val_N, test_N = (
            np.searchsorted(classes, column(*source))
            for source in (("train", self.column), ("val", "label"), ("test", "label"))
        )
        if self.flips:
            given_N = synthetic_noise.symmetric(
                given_N, len(classes), self.flips, np.random.default_rng(draw)
            )
        rows = drawn_rows(val_N, self.trusted_per_class, draw)
        trusted = embeddings["val"][rows], val_N[rows]
        return Problem(embeddings["train"], given_N, *trusted, embeddings["test"], test_N, truth_N)


EMBEDDING_CASES = {
    "cifar100n-5": EmbeddingCase("cifar100n", 5),
    "cifar100n-20": EmbeddingCase("cifar100n", 20, draws=1),
    "cifar100n-0": EmbeddingCase("cifar100n", 0, draws=1),
    "cifar10n-worst": EmbeddingCase("cifar10n", 20),
    "cifar10n-aggregate": EmbeddingCase("cifar10n", 20, "label_aggregate"),
    "cifar10n-flips": EmbeddingCase("cifar10n", 20, "true_label", 0.4),
    "cifar10n-clean": EmbeddingCase("cifar10n", 20, "true_label"),
    "cifar100n-flips": EmbeddingCase("cifar100n", 5, "true_label", 0.4),
    "cifar100n-clean": EmbeddingCase("cifar100n", 5, "true_label"),
    "cifar100n-run": EmbeddingCase("cifar100n", 5, is_run=True),
    "cifar10n-run": EmbeddingCase("cifar10n", 10, draws=10, is_run=True),
}


def other_rows(folder: Path) -> Problem:
    arrays = np.load(folder / "other-rows.npz")
    found = (arrays[name] for name in ("train", "given", "val", "val_labels", "test", "test_labels", "true"))
    return Problem(*(x.astype(np.float32 if x.ndim > 1 else np.int64) for x in found))


def drawn_rows(labels_N: np.ndarray, per_class: int, draw: int) -> np.ndarray:
    """Each class's first rows, or in a later draw its next ones."""
    ranks_N = pd.Series(labels_N).groupby(labels_N).cumcount().to_numpy() - draw * per_class
    return np.flatnonzero((ranks_N >= 0) & (ranks_N < per_class))


def measure_audit(problem: Problem) -> dict[str, float]:
    images, labels_N = len(problem.given_N), np.r_[problem.given_N, problem.trusted_N]
    features_ND, started = np.r_[problem.train_ND, problem.val_ND], time.perf_counter()
    found = coteach.audit(features_ND, labels_N, trusted=np.arange(len(labels_N)) >= images)
    return {
        "audit_seconds": time.perf_counter() - started,
        "accuracy": score(found.predict(problem.test_ND), problem.test_N),
        **_f1(problem, found.table.flagged[:images]),
        "true_noise": float(problem.is_wrong_N.mean()),
        "estimated_noise": found.noise_rate,
        **dict(zip(("lowest_noise", "highest_noise"), found.noise_range or (), strict=False)),
    }


def measure_cleanlab(problem: Problem) -> dict[str, float]:
    """`plain_accuracy` is the tuned linear model's on the given labels, without the trusted rows."""
    rival = LinearRival(*problem[:5])
    flagged_N, probabilities_NC = flag_with_cleanlab(
        rival, problem.given_N, lambda jobs: [job() for job in jobs]
    )
    differs = _f1(problem, probabilities_NC.argmax(1) != problem.given_N)
    return {
        "plain_accuracy": score(rival.plain_predictions, problem.test_N),
        "accuracy": score(rival.predict_without(np.flatnonzero(flagged_N)), problem.test_N),
        **_f1(problem, flagged_N),
        **{f"{name}_by_disagreement": value for name, value in differs.items()},
    }


def _f1(problem: Problem, flagged_N: np.ndarray) -> dict[str, float]:
    return {"f1": f1_score(problem.is_wrong_N, flagged_N)} if problem.is_wrong_N.any() else {}
