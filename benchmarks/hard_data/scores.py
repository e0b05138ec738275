"""Auditing a problem, and scoring the result against its true labels."""

import warnings
from typing import Any

import numpy as np

import coteach
from benchmarks.accuracy.embeddings import Problem
from coteach.api.auditing import Audit

Figures = dict[str, Any]


def audited(problem: Problem, **options: Any) -> Audit:
    labels_N = np.r_[problem.given_N, problem.trusted_N]
    is_trusted_N = np.arange(len(labels_N)) >= len(problem.given_N)
    with warnings.catch_warnings(action="ignore"):
        return coteach.audit(np.r_[problem.train_ND, problem.val_ND], labels_N, is_trusted_N, **options)


def figures_of(problem: Problem, found: Audit) -> Figures:
    """`wrong_after_clean` is a share of all the training images, like `true_noise`."""
    table, is_wrong_N = found.table[: len(problem.given_N)], problem.is_wrong_N
    flagged_N, is_kept_N = table["flagged"].to_numpy(), ~table["is_outlier"].to_numpy()
    return {
        "true_noise": is_wrong_N.mean(),
        "noise": found.noise_rate,
        **dict(zip(("lowest", "highest"), found.noise_range or (np.nan, np.nan), strict=True)),
        "flagged": flagged_N.mean(),
        "f1": 2 * (flagged_N & is_wrong_N).sum() / max(1, flagged_N.sum() + is_wrong_N.sum()),
        "wrong_after_clean": np.mean((table["suggested_label"] != problem.truth_N) & is_kept_N),
        "junk": 1 - is_kept_N.mean(),
        "accuracy": np.mean(found.predict(problem.test_ND) == problem.test_N),
    }
