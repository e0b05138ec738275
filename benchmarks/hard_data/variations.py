"""Ways to make a problem harder. Each returns a new one."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.decomposition import PCA

from benchmarks.accuracy.embeddings import Problem
from coteach.quality import synthetic_noise


def classes_of(problem: Problem) -> int:
    return int(max(problem.truth_N.max(), problem.given_N.max())) + 1


def with_rows(problem: Problem, rows: np.ndarray | slice) -> Problem:
    return problem._replace(
        train_ND=problem.train_ND[rows], given_N=problem.given_N[rows], truth_N=problem.truth_N[rows]
    )


def with_sizes(problem: Problem, sizes_C: ArrayLike) -> Problem:
    """At most so many images of each true class."""
    return with_rows(problem, _first_of_each(problem.truth_N, sizes_C))


def with_long_tail(problem: Problem, ratio: float = 100) -> Problem:
    """The classes shrink evenly, so that the first is `ratio` times as large as the last."""
    classes = classes_of(problem)
    return with_sizes(problem, np.round(len(problem.truth_N) / classes * np.geomspace(1, 1 / ratio, classes)))


def with_trusted(problem: Problem, per_class: int, share_wrong: float = 0, seed: int = 0) -> Problem:
    rows, random = _first_of_each(problem.trusted_N, per_class), np.random.default_rng(seed)
    labels_T = synthetic_noise.symmetric(problem.trusted_N[rows], classes_of(problem), share_wrong, random)
    return problem._replace(val_ND=problem.val_ND[rows], trusted_N=labels_T)


def with_noise(problem: Problem, kind: str, rate: float = 0, seed: int = 0) -> Problem:
    """`kind` is clean, flips, pairs, or given for the dataset's own labels."""
    truth_N, classes, random = problem.truth_N, classes_of(problem), np.random.default_rng(seed)
    if kind == "pairs":
        next_class = {label: (label + 1) % classes for label in range(classes)}
        return problem._replace(given_N=synthetic_noise.mapped(truth_N, next_class, rate, random))
    if kind == "flips":
        return problem._replace(given_N=synthetic_noise.symmetric(truth_N, classes, rate, random))
    return problem._replace(given_N={"clean": truth_N, "given": problem.given_N}[kind])


def with_weak_features(problem: Problem, components: int) -> Problem:
    project = PCA(components, random_state=0).fit(problem.train_ND).transform
    names = "train_ND", "val_ND", "test_ND"
    return problem._replace(
        **{name: project(x) if len(x := getattr(problem, name)) else x[:, :components] for name in names}
    )


def with_bursts(problem: Problem, frames_N: int | np.ndarray, jitter: float = 0.1) -> Problem:
    """Each row so many times. Frames lie `jitter` times the usual distance to a nearest neighbour apart."""
    features_ND, random = problem.train_ND, np.random.default_rng(0)
    gap = np.median([np.sort(np.linalg.norm(features_ND - row, axis=1))[1] for row in features_ND[:200]])
    bursts = with_rows(problem, np.repeat(np.arange(len(features_ND)), frames_N))
    noise_ND = random.standard_normal(bursts.train_ND.shape, "f4") / np.sqrt(2 * features_ND.shape[1])
    return bursts._replace(train_ND=bursts.train_ND + np.float32(jitter * gap) * noise_ND)


def one_against_the_rest(problem: Problem, label: int, positives: int) -> Problem:
    few = with_sizes(problem, np.where(np.arange(classes_of(problem)) == label, positives, 10**9))
    names = "given_N", "trusted_N", "test_N", "truth_N"
    return few._replace(**{name: (getattr(few, name) == label).astype(np.int64) for name in names})


def _first_of_each(labels_N: np.ndarray, sizes_C: ArrayLike) -> np.ndarray:
    ranks_N = pd.Series(labels_N).groupby(labels_N).cumcount().to_numpy()
    return np.flatnonzero(ranks_N < (np.asarray(sizes_C)[labels_N] if np.ndim(sizes_C) else sizes_C))
