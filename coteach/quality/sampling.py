"""Random subsets that are the same in every trial and run."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from coteach.quality.types import Labels, Mask


def first_of_each_class(labels_N: NDArray[np.int64], wanted: ArrayLike) -> NDArray[np.bool_]:
    """A mask of `wanted` random rows of each class, or of all that it has. One count, or one a class."""
    counts_C = np.bincount(labels_N)
    by_class_N = _shuffled_by_class(labels_N)
    ranks_N = np.empty(len(labels_N), np.int64)
    ranks_N[by_class_N] = np.arange(len(labels_N)) - np.repeat(counts_C.cumsum() - counts_C, counts_C)
    return ranks_N < np.broadcast_to(wanted, counts_C.shape)[labels_N]


def stratified_rows(labels_N: NDArray[np.int64], size: int) -> NDArray[np.int64]:
    """About `size` rows, in which every class keeps its share and at least one row."""
    wanted_C = np.round(np.bincount(labels_N) * size / len(labels_N)).clip(min=1)
    return np.flatnonzero(first_of_each_class(labels_N, wanted_C))


def fold_rows(
    labels_N: NDArray[np.int64], fold: int, folds: int, clusters_N: NDArray[np.int64] | None = None
) -> NDArray[np.int64]:
    """One of so many equal parts of the labelled rows. Each class is spread evenly over them.

    `clusters_N` holds the first row of each row's scene. A scene is in the fold of that row.
    """
    by_class_N = _shuffled_by_class(labels_N)
    by_class_N = by_class_N[labels_N[by_class_N] >= 0]
    if clusters_N is None:
        return np.sort(by_class_N[fold::folds])
    leaders = by_class_N[clusters_N[by_class_N] == by_class_N][fold::folds]
    return np.flatnonzero(np.isin(clusters_N, leaders) & (labels_N >= 0))


def as_whole_groups(
    is_held_out_N: NDArray[np.bool_], groups_N: NDArray[np.int64], labels_N: NDArray[np.int64]
) -> NDArray[np.bool_]:
    """A group goes where a random one of its rows is, so that about the same share stays held out.

    Every class keeps some rows. Rows with a label below 0 take no part.
    """
    is_given_N = labels_N >= 0
    shuffled = np.random.RandomState(0).permutation(np.flatnonzero(is_given_N))
    deciding = shuffled[np.unique(groups_N[shuffled], return_index=True)[1]]
    is_held_out_N = is_given_N & np.isin(groups_N, groups_N[deciding[is_held_out_N[deciding]]])
    is_needed_N = is_given_N & ~np.isin(labels_N, labels_N[is_given_N & ~is_held_out_N])
    is_held_out_N &= ~np.isin(groups_N, groups_N[is_needed_N])
    if is_held_out_N.any():
        return is_held_out_N
    # Among few groups, chance may have left none. The first that no class depends on will do.
    for group in groups_N[deciding]:
        is_held_out_N = is_given_N & (groups_N == group)
        if np.isin(labels_N[is_held_out_N], labels_N[is_given_N & ~is_held_out_N]).all():
            return is_held_out_N
    return np.zeros_like(is_given_N)


def grouping_by(keys_N: np.ndarray) -> NDArray[np.int64]:
    """For each row, the first row with the same key."""
    _, firsts, groups_N = np.unique(keys_N, return_index=True, return_inverse=True)
    return firsts[groups_N]


def set_apart(grouping_N: Labels, is_alone_N: Mask) -> Labels:
    """With these rows taken out of their groups."""
    return grouping_by(np.where(is_alone_N, -1 - np.arange(len(grouping_N)), grouping_N))


def grouping_of(pairs_P2: NDArray[np.int64], rows: int) -> NDArray[np.int64]:
    """For each row, the first row to which these pairs connect it."""
    from scipy.sparse import coo_array  # The command line loads this module, and need not wait for SciPy.
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(len(pairs_P2), bool), pairs_P2.T), (rows, rows))
    return grouping_by(connected_components(links, directed=False)[1])


def joined_groupings(first_N: NDArray[np.int64], second_N: NDArray[np.int64]) -> NDArray[np.int64]:
    """Rows that are together in either grouping are together in the result."""
    rows_N = np.arange(len(first_N))
    return grouping_of(np.r_[np.c_[rows_N, first_N], np.c_[rows_N, second_N]], len(rows_N))


def ranks_within(groups_N: NDArray[np.int64], keys_N: np.ndarray) -> NDArray[np.int64]:
    """Each row's place in its group, from 0 for the smallest key."""
    order_N, ranks_N = np.lexsort((keys_N, groups_N)), np.empty(len(groups_N), np.int64)
    ranks_N[order_N] = np.arange(len(groups_N)) - np.searchsorted(groups_N[order_N], groups_N[order_N])
    return ranks_N


def group_sizes(keys_N: np.ndarray) -> NDArray[np.int64]:
    """For each row, how many rows have its key."""
    _, groups_N, sizes = np.unique(keys_N, return_inverse=True, return_counts=True)
    return sizes[groups_N]


def _shuffled_by_class(labels_N: NDArray[np.int64]) -> NDArray[np.int64]:
    # The legacy generator, whose stream NumPy promises never to change.
    shuffled_N = np.random.RandomState(0).permutation(len(labels_N))
    return shuffled_N[np.argsort(labels_N[shuffled_N], kind="stable")]
