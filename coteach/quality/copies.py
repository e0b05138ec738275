"""Grouping near copies: one picture that was resized, recompressed or mirrored.

Pixels decide where there are any. An index of small thumbnails proposes pairs, and a pair is confirmed only
if no spot of the two differs. So two frames with one background and different things in it are no copies.

A grouping gives each row the first row of its group, which for most is the row itself.
Suffixes give shapes: N images, P pairs, H and W pixels, C colours, K neighbours.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.fft import dctn

from coteach.quality.kernel import Array, Embeddings, of_unit_length
from coteach.quality.neighbours import Neighbours, blocks_of, nearest_neighbours
from coteach.quality.sampling import grouping_of
from coteach.quality.types import UNLABELLED

Rows = NDArray[np.int64]
Pixels = NDArray[np.uint8]

SKETCH_SIDE, FREQUENCIES, CANDIDATES = 16, 8, 8
PAIRS_PER_BLOCK = 512
MIN_CORRELATION = 0.98
# A spot may differ by so many of the 255 levels, and by this share of the contrast around it.
LEVELS, COLOUR_LEVELS, SHARE_OF_CONTRAST = 5, 12, 0.22
# For embeddings: shares of the usual distance to a nearest neighbour, and of that to the farthest one found.
NEAR_SHARE, ISOLATION, MIN_DIMENSIONS = 0.25, 0.2, 128


def group_pictures(
    sketches_NHW: Pixels, identical_N: Rows, thumbnails: Callable[[Rows], Pixels], mirrors: bool = True
) -> Rows:
    """`sketches_NHW` are grey, of `SKETCH_SIDE`. `thumbnails` gives larger ones in RGB, for a few rows.

    `identical_N` is a grouping of the images whose pixels are equal.
    """
    distinct = np.unique(identical_N)
    if len(distinct) < 2:
        return identical_N
    descriptors_ND = np.concatenate(
        [_describe(sketches_NHW[distinct[at]]) for at in blocks_of(len(distinct))]
    )
    neighbours = nearest_neighbours(descriptors_ND, CANDIDATES)
    pairs_P2 = distinct[_pairs(neighbours, neighbours.similarities_NK > MIN_CORRELATION - 0.02)]
    confirmed = [np.c_[np.arange(len(identical_N)), identical_N]]
    for block in blocks_of(len(pairs_P2), PAIRS_PER_BLOCK):
        for direction in (1, -1) if mirrors else (1,):
            first_P, second_P = pairs_P2[block].T
            is_alike_P = _match(sketches_NHW[first_P], sketches_NHW[second_P][:, :, ::direction], LEVELS)
            if len(alike_P2 := pairs_P2[block][is_alike_P]):
                first, second = thumbnails(alike_P2[:, 0]), thumbnails(alike_P2[:, 1])[:, :, ::direction]
                confirmed.append(alike_P2[are_copies(first, second)])
    return grouping_of(np.concatenate(confirmed), len(identical_N))


def are_copies(first_PHWC: Pixels, second_PHWC: Pixels) -> NDArray[np.bool_]:
    """Codecs keep brightness better than colour, so the two have their own limits."""
    grey_C = np.array([0.299, 0.587, 0.114], np.float32)
    first_PHW, second_PHW = first_PHWC @ grey_C, second_PHWC @ grey_C
    same_P = _match(first_PHW, second_PHW, LEVELS)
    for colour in 0, 2:
        tints = first_PHWC[..., colour] - first_PHW, second_PHWC[..., colour] - second_PHW
        same_P &= _differ_nowhere(*tints, COLOUR_LEVELS, 3 * SHARE_OF_CONTRAST)
    return same_P


def group_embeddings(embeddings: Embeddings, neighbours: Neighbours) -> Rows:
    """With no pixels to confirm by. Few dimensions put rows near by chance, so there they must be equal."""
    distances_NK = 1 - neighbours.similarities_NK
    pairs_P2 = _pairs(neighbours, distances_NK <= distances_NK[:, :1] + 0.05)
    gaps_P = _gaps(embeddings, pairs_P2)
    is_copy_P = gaps_P == 0
    if np.shape(embeddings[:1])[1] >= MIN_DIMENSIONS:
        rows_N = np.arange(len(embeddings))
        nearest_N, farthest_N = (_gaps(embeddings, np.c_[rows_N, neighbours.rows_NK[:, k]]) for k in (0, -1))
        limits_P = np.minimum(NEAR_SHARE * np.median(nearest_N), ISOLATION * farthest_N[pairs_P2].min(1))
        is_copy_P |= gaps_P < limits_P
    return grouping_of(pairs_P2[is_copy_P], len(embeddings))


def representatives(clusters_N: Rows, labels_N: Rows, trusted_N: NDArray[np.bool_]) -> Rows:
    """For each row, the one that stands for its group: a trusted one, or else one with the usual label."""
    keys_N = clusters_N * (labels_N.max() + 2) + labels_N + 1
    _, inverse_N, counts = np.unique(keys_N, return_inverse=True, return_counts=True)
    order_N = np.lexsort((-counts[inverse_N] * (labels_N != UNLABELLED), ~trusted_N, clusters_N))
    return order_N[np.searchsorted(clusters_N[order_N], clusters_N)]


def _describe(sketches_NHW: Pixels) -> Array:
    """The low frequencies, without the signs that mirroring would turn."""
    waves_NHW = dctn(sketches_NHW.astype(np.float32), axes=(1, 2), norm="ortho")[
        :, :FREQUENCIES, :FREQUENCIES
    ]
    waves_NHW[:, 0, 0] = 1  # In place of the brightness, so that a blank picture has a direction too.
    waves_NHW[:, :, 1::2] = np.abs(waves_NHW[:, :, 1::2])
    return of_unit_length(waves_NHW.reshape(len(waves_NHW), -1))


def _pairs(neighbours: Neighbours, is_wanted_NK: NDArray[np.bool_]) -> Rows:
    pairs_P2 = np.c_[np.nonzero(is_wanted_NK)[0], neighbours.rows_NK[is_wanted_NK]]
    return np.unique(np.sort(pairs_P2, axis=1), axis=0)


def _gaps(embeddings: Embeddings, pairs_P2: Rows) -> Array:
    """Squared distances."""
    gaps_P = np.empty(len(pairs_P2), np.float32)
    for block in blocks_of(len(pairs_P2)):
        first_PD, second_PD = (np.asarray(embeddings[rows], np.float32) for rows in pairs_P2[block].T)
        gaps_P[block] = np.square(first_PD - second_PD).sum(1)
    return gaps_P


def _match(first_PHW: np.ndarray, second_PHW: np.ndarray, levels: float) -> NDArray[np.bool_]:
    first_PHW, second_PHW = first_PHW.astype(np.float32), second_PHW.astype(np.float32)
    first_PD, second_PD = (
        of_unit_length((x - x.mean((1, 2), keepdims=True)).reshape(len(x), -1))
        for x in (first_PHW, second_PHW)
    )
    is_correlated_P = np.einsum("pd,pd->p", first_PD, second_PD) > MIN_CORRELATION
    return is_correlated_P & _differ_nowhere(first_PHW, second_PHW, levels, SHARE_OF_CONTRAST)


def _differ_nowhere(first_PHW: Array, second_PHW: Array, levels: float, share: float) -> NDArray[np.bool_]:
    """Resizing blurs edges, so both may differ more where both have one."""
    contrast_PHW = np.minimum(
        *(ndimage.morphological_gradient(x, (1, 3, 3)) for x in (first_PHW, second_PHW))
    )
    return (np.abs(first_PHW - second_PHW) <= levels + share * contrast_PHW).all((1, 2))
