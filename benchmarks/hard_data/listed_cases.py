"""Single cases on which an audit can be wrong and sure of itself."""

from collections.abc import Iterator

import numpy as np

from benchmarks.accuracy.embeddings import Problem
from benchmarks.hard_data import variations as vary
from benchmarks.hard_data.sources import Sources, gaussian_clusters
from coteach.quality import synthetic_noise


def listed_cases(sources: Sources) -> Iterator[tuple[str, Problem]]:
    for name in "galaxies", "signs", "plankton", "satellite":
        yield name, sources.tables(name)
    pictures, given_N, truth_N = sources.flowers()
    strong_ND, weak_ND = (sources.embedded("flowers", pictures, is_weak) for is_weak in (False, True))
    yield "flowers", _untrusted(strong_ND, given_N, truth_N)
    yield "150 flowers, ResNet-18", _untrusted(weak_ND[:150], given_N[:150], truth_N[:150])
    rows = np.r_[np.flatnonzero(truth_N != 2), np.flatnonzero(truth_N == 2)[:15]]
    is_rose_N = (truth_N[rows] == 2).astype(np.int64)
    flipped_N = synthetic_noise.symmetric(is_rose_N, 2, 0.067, np.random.default_rng(0))
    yield "rose or not", _untrusted(strong_ND[rows], flipped_N, is_rose_N)
    yield "cifar10n, a tenth of the trusted wrong", vary.with_trusted(sources.cifar(10), 20, 0.1)
    clean = vary.with_trusted(vary.with_noise(vary.with_rows(sources.cifar(100), slice(10_000)), "clean"), 0)
    for components in 16, 4:
        yield f"cifar100n, true labels, {components} components", vary.with_weak_features(clean, components)
    for count in 10_000, 100_000:
        flipped = vary.with_noise(gaussian_clusters(count, 10, 2, 0), "flips", 0.2)
        yield f"clusters, {count:,} rows", vary.with_trusted(flipped, 0)


def _untrusted(features_ND: np.ndarray, given_N: np.ndarray, truth_N: np.ndarray) -> Problem:
    """With no test images of its own, its accuracy is that on the training images."""
    return Problem(features_ND, given_N, features_ND[:0], truth_N[:0], features_ND, truth_N, truth_N)
