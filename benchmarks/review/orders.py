"""The review's queue against simpler orders. Every order feeds the same teacher."""

from typing import Any

import numpy as np

from benchmarks.accuracy.embeddings import Problem
from benchmarks.accuracy.linear_rival import LinearRival
from coteach.quality.review_queue import early_random_share, next_rows
from coteach.quality.sampling import fold_rows
from coteach.quality.teacher import TeacherAudit, teach
from coteach.quality.types import UNLABELLED

ORDERS = ("coteach", "priority alone", "random", "most suspect", "activelab")
REVIEWS_PER_FIT, FOLDS = 100, 5


def measure_order(problem: Problem, order: str, reviews: int) -> dict[str, Any]:
    images, classes = len(problem.given_N), int(problem.given_N.max()) + 1
    is_open_N, is_random_N = np.ones(images, bool), np.zeros(images, bool)
    shuffled, overturned = np.random.default_rng(0).permutation(images), list[bool]()

    def fit() -> TeacherAudit:
        labels_N = np.r_[np.where(is_open_N, problem.given_N, problem.truth_N), problem.trusted_N]
        trusted_N, previous_N = np.ones(len(labels_N), bool), np.full(len(labels_N), UNLABELLED)
        trusted_N[:images] = ~is_open_N
        previous_N[:images] = np.where(is_open_N | is_random_N, UNLABELLED, problem.given_N)
        return teach(
            np.r_[problem.train_ND, problem.val_ND], labels_N, trusted_N, classes, previous_N=previous_N
        )

    latest, active_lab = fit(), _ActiveLab(problem) if order == "activelab" else None
    for done in range(0, reviews, REVIEWS_PER_FIT):
        audit = latest.take(np.arange(images))
        if active_lab:
            keys_N = active_lab.scores(is_open_N)
        else:
            of_given_N = audit.of_given_N
            keys_N = of_given_N if order == "most suspect" else -np.asarray(audit.priorities_N)
        share = early_random_share(True) if order == "coteach" else 0
        counts = done, int(is_random_N.sum())
        ranking = shuffled if order == "random" else np.argsort(keys_N, kind="stable")
        for row, is_random in next_rows(ranking, shuffled, is_open_N, counts, share, REVIEWS_PER_FIT):
            is_open_N[row], is_random_N[row] = False, is_random or order == "random"
            overturned += [audit.alternatives_N[row] != problem.truth_N[row]] * (not is_random)
        latest = fit()
    audit = latest.take(np.arange(images))
    return {
        "overturned": np.mean(overturned),
        "labels_right": (audit.alternatives_N == problem.truth_N).mean(),
        "test_accuracy": (latest.classifier.predict(problem.test_ND) == problem.test_N).mean(),
        "wrong_suggestions": int((audit.alternatives_N != problem.truth_N).sum()),
        "expected_wrong_suggestions": round(float(np.sum(np.asarray(audit.priorities_N)))),
    }


class _ActiveLab:
    """cleanlab's, on a tuned linear model's out-of-fold probabilities. A reviewer is a second annotator."""

    def __init__(self, problem: Problem) -> None:
        self._problem, rival = problem, LinearRival(*problem[:5])
        self._probabilities_NC = np.empty((len(problem.given_N), problem.given_N.max() + 1))
        for rows in (fold_rows(problem.given_N, fold, FOLDS) for fold in range(FOLDS)):
            self._probabilities_NC[rows] = rival.out_of_fold(rows)

    def scores(self, is_open_N: np.ndarray) -> np.ndarray:
        from cleanlab.multiannotator import get_active_learning_scores

        labels_N2 = np.c_[self._problem.given_N, np.where(is_open_N, np.nan, self._problem.truth_N)]
        return get_active_learning_scores(
            labels_N2[:, :1] if is_open_N.all() else labels_N2, self._probabilities_NC
        )[0]
