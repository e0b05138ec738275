"""What is estimated beside the labels: the noise rate, and each annotator's error rate."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import coteach
from benchmarks.accuracy.embeddings import EMBEDDING_CASES, Problem
from coteach.quality.noise_interval import NoiseInterval

REVIEWS, DRAWS, FEWEST_LABELS, WEAK_FEATURES = 100, 1000, 40, 24


def measure_intervals(cifar100n: Path, cifar10n: Path) -> dict[str, Any]:
    problems = {
        name: (case := EMBEDDING_CASES[name]).problem(cifar100n if case.data == "cifar100n" else cifar10n, 0)
        for name in ("cifar100n-5", "cifar100n-0", "cifar10n-worst", "cifar10n-aggregate", "cifar10n-clean")
    }
    whole = problems["cifar10n-aggregate"]
    weak = whole._replace(
        train_ND=whole.train_ND[:, :WEAK_FEATURES],
        val_ND=whole.val_ND[:0, :WEAK_FEATURES],
        trusted_N=whole.trusted_N[:0],
    )
    figures = {}
    for name, problem in (problems | {"weak features, none trusted": weak}).items():
        doubts_N = _audit(problem).table["score"].to_numpy()[: len(problem.given_N)]
        random = np.random.default_rng(0)
        interval, is_wrong_N = NoiseInterval(doubts_N), problem.is_wrong_N
        samples = (random.choice(len(doubts_N), REVIEWS, replace=False) for _ in range(DRAWS))
        values, lows, highs = np.array([interval.after(rows, is_wrong_N[rows]) for rows in samples]).T
        figures[name] = {
            "true": is_wrong_N.mean(),
            "teacher_alone": doubts_N.mean(),
            "mean_estimate": values.mean(),
            "half_width": (highs - lows).mean() / 2,
            "coverage": ((lows <= is_wrong_N.mean()) & (is_wrong_N.mean() <= highs)).mean(),
        }
    return figures


def measure_workers(cifar100n: Path) -> dict[str, float]:
    problem = EMBEDDING_CASES["cifar100n-5"].problem(cifar100n, 0)
    workers = pd.read_parquet(cifar100n / "train.parquet", columns=["worker"])["worker"]
    found = _audit(
        problem, pd.DataFrame({"row": workers.index, "label": problem.given_N, "annotator": workers})
    )
    scores = found.annotators.set_index("annotator").query(f"labels >= {FEWEST_LABELS}")
    true = pd.Series(problem.is_wrong_N).groupby(workers).mean()[scores.index]
    return {
        "workers": len(scores),
        "correlation": scores["error_rate"].corr(true),
        "coverage": true.between(scores["lowest"], scores["highest"]).mean(),
        "test_accuracy": (found.predict(problem.test_ND) == problem.test_N).mean(),
    }


def _audit(problem: Problem, votes: pd.DataFrame | None = None) -> Any:
    labels_N = np.r_[problem.given_N, problem.trusted_N]
    trusted_N = np.arange(len(labels_N)) >= len(problem.given_N)
    return coteach.audit(np.r_[problem.train_ND, problem.val_ND], labels_N, trusted_N, votes=votes)
