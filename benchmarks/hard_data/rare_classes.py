"""Data with rare classes, beside scikit-learn's logistic regression on the same features and labels."""

import warnings
from collections.abc import Iterator

import numpy as np
from sklearn.linear_model import LogisticRegression

from benchmarks.accuracy.embeddings import Problem
from benchmarks.hard_data import variations as vary
from benchmarks.hard_data.scores import Figures, audited
from benchmarks.hard_data.sources import Sources

CAR, CAT = 1, 3


def measure_rare_classes(sources: Sources) -> Iterator[Figures]:
    for name, problem, rare in rare_cases(sources):
        found, is_rare_T = audited(problem), np.isin(problem.test_N, rare)
        table = found.table[: len(problem.given_N)]
        is_right_N = np.isin(problem.truth_N, rare) & ~problem.is_wrong_N
        predicted = {
            "recall": found.predict(problem.test_ND),
            "linear": linear_predictions(problem, None),
            "balanced": audited(problem, metric="balanced_accuracy").predict(problem.test_ND),
            "weighted_linear": linear_predictions(problem, "balanced"),
        }
        yield {
            "case": name,
            "right_and_rare": is_right_N.sum(),
            "flagged": table["flagged"][is_right_N].sum(),
            "junk": table["is_outlier"].sum(),
            "classes_emptied": len(
                set(problem.given_N) - set(table["suggested_label"][~table["is_outlier"]])
            ),
            **{key: np.mean((labels_T == problem.test_N)[is_rare_T]) for key, labels_T in predicted.items()},
        }


def linear_predictions(problem: Problem, class_weight: str | None) -> np.ndarray:
    rival = LogisticRegression(C=0.01, class_weight=class_weight, max_iter=200)
    with warnings.catch_warnings(action="ignore"):
        rival.fit(np.r_[problem.train_ND, problem.val_ND], np.r_[problem.given_N, problem.trusted_N])
    return rival.predict(problem.test_ND)


def rare_cases(sources: Sources) -> Iterator[tuple[str, Problem, np.ndarray]]:
    """Each with its rare classes."""
    for name, label in ("car", CAR), ("cat", CAT):
        for column in "true_label", "label_random1":
            binary = vary.one_against_the_rest(sources.cifar(10, column), label, 139)
            yield f"{name} or not, {column}", vary.with_trusted(binary, 0), np.array([1])
    for classes in 10, 100:
        whole, numbers = vary.with_rows(sources.cifar(classes), slice(10_000)), np.arange(classes)
        crowd = vary.with_trusted(whole, 0)
        clean, rare = vary.with_noise(crowd, "clean"), numbers[3 :: 5 if classes == 10 else 10]
        for size in 2, 5, 10, 20:
            tiny = vary.with_sizes(clean, np.where(np.isin(numbers, rare), size, 10**9))
            yield f"{classes} classes, some of {size}", tiny, rare
        tail = numbers[-3 * classes // 10 :]
        for name, problem in (
            ("true", clean),
            ("crowd", crowd),
            ("crowd and trusted", vary.with_trusted(whole, 5)),
        ):
            yield f"{classes} classes, long tail, {name} labels", vary.with_long_tail(problem), tail
