"""Images of no class among ready embeddings. `accuracy/embeddings.py` describes the folders."""

from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import average_precision_score

import coteach
from benchmarks.accuracy.embeddings import EmbeddingCase, Problem
from benchmarks.photographs.findings import datalab

TRUSTED_PER_CLASS = (20, 5, 0)


def measure_outliers(cifar100n: Path, cifar10n: Path) -> dict[str, Any]:
    """Of CIFAR-100N's images that people put in every fifth class, 38% belong to none of those classes."""
    figures: dict[str, Any] = {}
    for trusted in TRUSTED_PER_CLASS:
        whole = EmbeddingCase("cifar100n", trusted).problem(cifar100n, 0)
        is_kept_N, is_kept_T = whole.given_N % 5 == 0, whole.trusted_N % 5 == 0
        part = whole._replace(
            train_ND=whole.train_ND[is_kept_N],
            given_N=whole.given_N[is_kept_N],
            val_ND=whole.val_ND[is_kept_T],
            trusted_N=whole.trusted_N[is_kept_T],
        )
        is_junk_N, table = whole.truth_N[is_kept_N] % 5 != 0, _table(part)
        ten = EmbeddingCase("cifar10n", trusted).problem(cifar10n, 0)
        figures[f"{trusted} trusted a class"] = {
            "average_precision": average_precision_score(is_junk_N, table["outlier_score"]),
            "share_of_junk_flagged": table["is_outlier"][is_junk_N].mean(),
            "false_alarms": {
                "cifar100n": _table(whole)["is_outlier"].mean(),
                "cifar10n": _table(ten)["is_outlier"].mean(),
                "cifar10n, true labels": _table(ten._replace(given_N=ten.truth_N))["is_outlier"].mean(),
            },
        }
    theirs = datalab(part.train_ND, part.given_N // 5, None, {"outlier": {}}).get_issues()
    figures["datalab"] = {"average_precision": average_precision_score(is_junk_N, -theirs["outlier_score"])}
    return figures


def _table(problem: Problem) -> Any:
    labels_N = np.r_[problem.given_N, problem.trusted_N]
    is_trusted_N = np.arange(len(labels_N)) >= len(problem.given_N)
    return coteach.audit(np.r_[problem.train_ND, problem.val_ND], labels_N, is_trusted_N).table[~is_trusted_N]
