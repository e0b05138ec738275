"""Random problems of every kind, on which the noise rate's interval and `clean` are measured."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from benchmarks.accuracy.embeddings import Problem
from benchmarks.hard_data import variations as vary
from benchmarks.hard_data.sources import Sources, fashion_pixels, gaussian_clusters


class Case(NamedTuple):
    name: str
    problem: Problem
    has_strong_features: bool
    """DINOv2's, uncut, or Gaussian clusters that hardly overlap."""


def development_sources(sources: Sources) -> dict[str, Callable[[], Problem]]:
    """The defaults were tuned on these."""
    return {
        "cifar10n": lambda: sources.cifar(10),
        "cifar10n-one-worker": lambda: sources.cifar(10, "label_random1"),
        "cifar10n-majority": lambda: sources.cifar(10, "label_aggregate"),
        "cifar100n": lambda: sources.cifar(100),
        "plankton": lambda: sources.tables("plankton"),
        "galaxies": lambda: sources.tables("galaxies"),
        "signs": lambda: sources.tables("signs"),
        "galaxies-resnet": lambda: sources.tables("galaxies", is_weak=True),
    }


def confirmation_sources(sources: Sources) -> dict[str, Callable[[], Problem]]:
    """No default was tuned on these."""
    return {
        "other-rows": sources.other_rows,
        "other-rows-20-classes": lambda: _some_classes(sources.other_rows(), 20),
        "satellite": lambda: sources.tables("satellite"),
        "satellite-resnet": lambda: sources.tables("satellite", is_weak=True),
        "fashion-pixels": fashion_pixels,
    }


def random_case(datasets: dict[str, Callable[[], Problem]], seed: int) -> Case:
    """One in eight is of Gaussian clusters, with up to 100,000 rows."""
    random = np.random.default_rng(seed)
    if seed % 8:
        problem = datasets[source := list(datasets)[random.integers(len(datasets))]]()
        rows = max(int(random.choice([300, 1000, 3000, 8000])), 10 * vary.classes_of(problem))
        problem = vary.with_rows(problem, random.permutation(len(problem.truth_N))[:rows])
        is_strong = not source.endswith(("pixels", "resnet"))
    else:
        rows, spread = int(random.choice([300, 3000, 10_000, 100_000])), float(random.choice([2, 3, 4]))
        problem = gaussian_clusters(rows, int(random.choice([2, 5, 20])), spread, seed)
        source, is_strong = f"clusters of spread {spread:g}", spread == 2
    words = [source]
    if random.random() < 0.25 and len(problem.truth_N) >= 1000:
        problem = vary.with_long_tail(problem, 30)
        words.append("long tail")
    kinds = ["clean", "flips", "pairs"] + ["given"] * 3 * bool(problem.is_wrong_N.any())
    kind, rate = str(random.choice(kinds)), float(random.choice([0.05, 0.1, 0.2, 0.3, 0.4]))
    problem = vary.with_noise(problem, kind, rate, seed)
    words.append(f"{kind} {problem.is_wrong_N.mean():.2f}")
    if random.random() < 0.2:
        problem, is_strong = vary.with_weak_features(problem, kept := int(random.choice([4, 8, 16]))), False
        words.append(f"{kept} components")
    elif random.random() < 0.15 and len(problem.truth_N) <= 1500:
        problem = vary.with_bursts(problem, random.integers(1, 9, len(problem.truth_N)), 0.3)
        words.append("bursts")
    per_class, wrong = int(random.choice([0, 0, 0, 2, 5, 20])), float(random.choice([0, 0, 0.1]))
    problem = vary.with_trusted(problem, per_class, wrong, seed)
    words.append(f"{len(problem.truth_N)} rows, {len(problem.trusted_N)} trusted")
    words += ["a tenth of them wrong"] * bool(per_class and wrong)
    return Case(", ".join(words), problem, is_strong)


def _some_classes(problem: Problem, classes: int) -> Problem:
    """The images of the first classes, if they were given a label of those."""
    is_val_T, is_test_N = problem.trusted_N < classes, problem.test_N < classes
    return vary.with_rows(problem, np.maximum(problem.truth_N, problem.given_N) < classes)._replace(
        val_ND=problem.val_ND[is_val_T],
        trusted_N=problem.trusted_N[is_val_T],
        test_ND=problem.test_ND[is_test_N],
        test_N=problem.test_N[is_test_N],
    )
