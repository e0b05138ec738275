"""Average-linkage clustering along a graph of nearest neighbours, which scales to millions of rows.

Suffixes give shapes: N rows, E components, L links, M merges.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coteach.quality.kernel import Array
from coteach.quality.neighbours import blocks_of
from coteach.quality.sampling import grouping_of

Rows = NDArray[np.int64]

# Rows this alike merge at once. One by one, a thousand equal rows would take a thousand rounds.
SAME = 0.97


class Merges(NamedTuple):
    pairs_M2: Rows
    """A row of each of the two clusters."""
    similarities_M: Array
    """The mean over all pairs of rows between the two."""


def similarities_of(vectors_NE: Array, links_L2: Rows) -> Array:
    similarities_L = np.empty(len(links_L2), np.float32)
    for at in blocks_of(len(links_L2)):
        similarities_L[at] = np.einsum("le,le->l", vectors_NE[links_L2[at, 0]], vectors_NE[links_L2[at, 1]])
    return similarities_L


def average_linkage(vectors_NE: Array, links_L2: Rows, similarities_L: Array, least: float) -> Merges:
    """Every merge of two linked clusters that are at least so alike, the most alike first.

    The mean similarity of two clusters is the product of their mean vectors. In each round, all clusters that
    are each other's most alike merge, which gives the same tree as one merge at a time.
    """
    linked, links_L2 = np.unique(links_L2[similarities_L >= least], return_inverse=True)
    links_L2, similarities_L = links_L2.reshape(-1, 2), similarities_L[similarities_L >= least]
    means_NE, sizes_N = vectors_NE[linked], np.ones(len(linked), np.float32)
    pairs, levels = [np.empty((0, 2), np.int64)], [np.empty(0, np.float32)]
    while len(links_L2):
        ranks_L, best_N = np.arange(len(links_L2)), np.full(len(linked), len(links_L2))
        order_L = np.argsort(-similarities_L, kind="stable")
        links_L2, similarities_L = links_L2[order_L], similarities_L[order_L]
        np.minimum.at(best_N, links_L2.ravel(), ranks_L.repeat(2))
        merges_L = (best_N[links_L2] == ranks_L[:, None]).all(1) | (similarities_L >= SAME)
        clusters_N = grouping_of(links_L2[merges_L], len(linked))
        joining = np.flatnonzero(clusters_N != np.arange(len(linked)))
        pairs.append(linked[np.c_[clusters_N[joining], joining]])
        levels.append(similarities_L[best_N[joining]])

        grown = np.unique(clusters_N[joining])
        means_NE[grown] *= sizes_N[grown, None]
        np.add.at(means_NE, clusters_N[joining], sizes_N[joining, None] * means_NE[joining])
        np.add.at(sizes_N, clusters_N[joining], sizes_N[joining])
        means_NE[grown] /= sizes_N[grown, None]

        links_L2 = np.sort(clusters_N[links_L2], axis=1)
        distinct = np.unique(links_L2 @ (len(linked), 1), return_index=True)[1]
        distinct = distinct[links_L2[distinct, 0] != links_L2[distinct, 1]]
        links_L2, similarities_L = links_L2[distinct], similarities_L[distinct]
        has_moved_L = np.isin(links_L2, grown).any(1)
        similarities_L[has_moved_L] = similarities_of(means_NE, links_L2[has_moved_L])
        links_L2, similarities_L = links_L2[similarities_L >= least], similarities_L[similarities_L >= least]
    order_M = np.argsort(-np.concatenate(levels), kind="stable")
    return Merges(np.concatenate(pairs)[order_M], np.concatenate(levels)[order_M])
