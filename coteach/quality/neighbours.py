"""Each row's nearest other rows, by cosine. Beyond a few thousand, USearch's graph index finds them.

Suffixes give shapes: N rows, D dimensions, K neighbours.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from coteach.quality.kernel import IMAGES_PER_BLOCK, Array, Embeddings, of_unit_length

NEIGHBOURS, MAX_ROWS_TO_COMPARE_ALL = 10, 4000
MAX_DIMENSIONS, ROWS_TO_FIT = 192, 10_000
GRAPH = {"connectivity": 12, "expansion_add": 32, "expansion_search": 24}


@dataclass(frozen=True)
class Projection:
    """To unit length about the mean, in the principal components. They hold what tells images apart."""

    mean_D: Array
    axes_DE: Array

    @classmethod
    def fit(cls, embeddings: Embeddings, dimensions: int = MAX_DIMENSIONS) -> Self:
        rows = np.sort(np.random.RandomState(0).permutation(len(embeddings))[:ROWS_TO_FIT])
        sample_ND = np.asarray(embeddings[rows], np.float32)
        mean_D = sample_ND.mean(0, dtype=np.float64).astype(np.float32)
        if len(mean_D) <= dimensions:
            return cls(mean_D, np.eye(len(mean_D), dtype=np.float32))
        directions_ND = of_unit_length(sample_ND - mean_D)
        axes_DD = np.linalg.eigh(directions_ND.T @ directions_ND)[1]
        return cls(mean_D, axes_DD[:, ::-1][:, :dimensions].copy())

    def __call__(self, embeddings: Embeddings, rows: NDArray[np.int64] | None = None) -> Array:
        """What lies outside the components counts in the length, and so makes a row unlike all others."""
        rows = np.arange(len(embeddings)) if rows is None else rows
        directions_NE = np.empty((len(rows), self.axes_DE.shape[1]), np.float32)
        for block in blocks_of(len(rows)):
            centred_BD = np.asarray(embeddings[rows[block]], np.float32) - self.mean_D
            directions_NE[block] = of_unit_length(centred_BD) @ self.axes_DE
        return directions_NE


class Neighbours(NamedTuple):
    rows_NK: NDArray[np.int64]
    similarities_NK: Array

    @property
    def links_L2(self) -> NDArray[np.int64]:
        """Each row beside each of its neighbours."""
        links_L2 = np.c_[np.arange(len(self.rows_NK)).repeat(self.rows_NK.shape[1]), self.rows_NK.ravel()]
        return links_L2[links_L2[:, 0] != links_L2[:, 1]]

    def among(self, rows: NDArray[np.int64], positions_N: NDArray[np.int64]) -> "Neighbours":
        """Of these rows alone. Every other row is replaced by the one at its position among them."""
        rows_NK = positions_N[self.rows_NK[rows]]
        is_itself_NK = rows_NK == np.arange(len(rows))[:, None]
        return Neighbours(rows_NK, np.where(is_itself_NK, -1, self.similarities_NK[rows]))


def nearest_neighbours(vectors_ND: Array, count: int) -> Neighbours:
    """Nearest first, of vectors no longer than one. The same vectors always give the same neighbours."""
    count = min(count, len(vectors_ND) - 1)
    if len(vectors_ND) <= MAX_ROWS_TO_COMPARE_ALL:
        found_NK = np.argpartition(-vectors_ND @ vectors_ND.T, count, axis=1)[:, : count + 1]
    else:
        found_NK = _search_a_graph(vectors_ND, count + 1)
    similarities_NK = np.empty(found_NK.shape, np.float32)
    for block in blocks_of(len(vectors_ND)):
        similarities_NK[block] = np.einsum("nd,nkd->nk", vectors_ND[block], vectors_ND[found_NK[block]])
    similarities_NK[found_NK == np.arange(len(found_NK))[:, None]] = -1
    order_NK = np.argsort(-similarities_NK, axis=1, kind="stable")[:, :count]
    return Neighbours(
        np.take_along_axis(found_NK, order_NK, 1), np.take_along_axis(similarities_NK, order_NK, 1)
    )


def _search_a_graph(vectors_ND: Array, count: int) -> NDArray[np.int64]:
    from usearch.index import Index

    index = Index(ndim=vectors_ND.shape[1], metric="cos", dtype="i8", **GRAPH)  # type: ignore[arg-type]
    # With more threads, the graph would depend on their timing.
    index.add(np.arange(len(vectors_ND)), vectors_ND, threads=1)
    matches = index.search(vectors_ND, count)
    is_found_NK = np.arange(count) < matches.counts[:, None]  # type: ignore[union-attr]
    return np.where(is_found_NK, matches.keys.astype(np.int64), np.arange(len(vectors_ND))[:, None])


def blocks_of(rows: int, size: int = IMAGES_PER_BLOCK) -> list[slice]:
    return [slice(start, start + size) for start in range(0, rows, size)]
