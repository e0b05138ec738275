"""Finding images that belong to no class, from embeddings and unreliable labels.

Junk comes in clusters, so being far from other images does not show it. Being far from *anchors* does: the
trusted images, and those whose neighbours share their label. Every class has anchors, however rare it is.

A *closeness* is a cosine, averaged over the image's neighbourhood, as a share of the anchors' median.

Suffixes give shapes: N images, K neighbours, P prototypes, T trusted images, C classes, E components.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit

from coteach.quality.kernel import Array, of_unit_length
from coteach.quality.neighbours import Neighbours, blocks_of
from coteach.quality.prototypes import find_prototypes
from coteach.quality.sampling import first_of_each_class, group_sizes, grouping_of, ranks_within
from coteach.quality.types import UNLABELLED, Labels, Mask

NEIGHBOUR_TEMPERATURE = 0.25
SMOOTHING_PASSES, NEIGHBOURS_SHARE = 3, 0.7
# With fewer images there are no neighbourhoods, and with fewer components a cosine tells too little.
MIN_IMAGES, MIN_COMPONENTS = 50, 16
# Of the support that a well-placed label has. An image with more is an anchor.
ANCHOR_SUPPORT, ANCHORS_OF_ANY_CLASS = 0.45, 3
MAX_CHANCE, MAX_SUPPORT_OF_JUNK, CLOSENESS_OF_SUPPORT = 0.3, 0.09, 0.5
MAX_SHARE_OF_BRIDGES = 0.25
# If even a well-placed label has less support, the features do not show what belongs to a class.
LEAST_SUPPORT_TO_JUDGE = 0.2
FAR_FROM_PROTOTYPES, FAR_FROM_TRUSTED, NEAR_TO_TRUSTED = 0.37, 0.38, 0.6
MIN_TRUSTED_PER_CLASS, MAX_TRUSTED = 3, 2000
# If more of the trusted images are far from all others, they are too few to show all that the classes hold.
LONE_TRUSTED_CLOSENESS, MAX_SHARE_OF_LONE_TRUSTED = 0.42, 0.02


class Outliers(NamedTuple):
    is_outlier_N: Mask
    scores_N: Array
    """From 0 to 1, and over a half for an outlier. They rank the images, and are no probabilities."""


def can_find_outliers(directions_NE: Array, labels_N: Labels) -> bool:
    return int((labels_N != UNLABELLED).sum()) >= MIN_IMAGES and directions_NE.shape[1] >= MIN_COMPONENTS


def find_outliers(
    directions_NE: Array, neighbours: Neighbours, labels_N: Labels, trusted_N: Mask
) -> Outliers:
    """`directions_NE` are a `Projection`'s. Copies would vouch for each other, so give one of each group."""
    graph = _Graph(neighbours)
    support_N = graph.support(labels_N)
    consensus_N = graph.smooth(support_N)
    well_placed = max(0.05, float(np.quantile(consensus_N[labels_N != UNLABELLED], 0.75)))
    standing_N = np.minimum(support_N, consensus_N) / well_placed
    is_anchor_N = trusted_N | (labels_N != UNLABELLED) & (
        (standing_N > ANCHOR_SUPPORT) | (ranks_within(labels_N, -standing_N) < ANCHORS_OF_ANY_CLASS)
    )

    def closeness(cosines_N: Array) -> Array:
        smoothed_N = graph.smooth(cosines_N)
        return smoothed_N / max(1e-3, float(np.median(smoothed_N[is_anchor_N])))

    cosines_N = find_prototypes(directions_NE, labels_N, np.flatnonzero(is_anchor_N)).nearest_cosines(
        directions_NE
    )
    to_anchors_N = to_trusted_N = closeness(cosines_N)
    is_far_N = (to_anchors_N < FAR_FROM_PROTOTYPES) & ~is_anchor_N & (well_placed > LEAST_SUPPORT_TO_JUDGE)
    vouched_N = CLOSENESS_OF_SUPPORT * consensus_N.clip(min=0) / well_placed
    is_outlier_N = is_far_N & (to_anchors_N + vouched_N < FAR_FROM_PROTOTYPES)
    is_outlier_N &= ~_is_a_look(is_far_N, neighbours, consensus_N / well_placed)
    if trusted_N.any():
        trusted_cosines_N, is_covered_N = _cosines_to_trusted(directions_NE, labels_N, trusted_N, is_anchor_N)
        to_trusted_N = closeness(trusted_cosines_N)
        is_outlier_N &= to_trusted_N < NEAR_TO_TRUSTED
        of_trusted_T = trusted_cosines_N[trusted_N]
        lone_share = np.mean(of_trusted_T < LONE_TRUSTED_CLOSENESS * np.median(of_trusted_T))
        if lone_share <= MAX_SHARE_OF_LONE_TRUSTED:  # This also finds junk that all has the same label.
            is_outlier_N |= (to_trusted_N < FAR_FROM_TRUSTED) & is_covered_N & ~trusted_N

    weights_N = np.square(support_N.clip(min=0) * consensus_N.clip(min=0)) + 1e-6
    of_own_N = _cosines_to_own_class(directions_NE, labels_N, weights_N, trusted_N)
    to_own_N = closeness(np.where(labels_N == UNLABELLED, cosines_N, of_own_N))
    belonging_N = (to_own_N + 0.3 * to_anchors_N + 0.3 * to_trusted_N + 0.2 * consensus_N / well_placed) / 1.8
    scores_N = np.where(trusted_N, 0, (expit(4 * (0.5 - belonging_N)) + is_outlier_N) / 2)
    return Outliers(is_outlier_N, scores_N.astype(np.float32))


def _is_a_look(is_far_N: Mask, neighbours: Neighbours, support_N: Array) -> Mask:
    """Whether a cluster of far images is only a look that has no anchor.

    It is if its labels agree beyond chance, or if it runs into the other images with no gap between.
    """
    (rows_NK, similarities_NK), links_L2 = neighbours, neighbours.links_L2
    clusters_N = grouping_of(links_L2[is_far_N[links_L2].all(1)], len(is_far_N))
    is_bridge_N = (~is_far_N[rows_NK] & (similarities_NK > np.median(similarities_NK[:, -1]))).any(1)
    supports_N, bridges_N = (
        np.bincount(clusters_N, x)[clusters_N] / group_sizes(clusters_N) for x in (support_N, is_bridge_N)
    )
    return (supports_N > MAX_SUPPORT_OF_JUNK) | (bridges_N > MAX_SHARE_OF_BRIDGES)


class _Graph:
    def __init__(self, neighbours: Neighbours) -> None:
        self._rows_NK, similarities_NK = neighbours
        weights_NK = np.exp((similarities_NK - similarities_NK.max(1, keepdims=True)) / NEIGHBOUR_TEMPERATURE)
        self._weights_NK = weights_NK / weights_NK.sum(1, keepdims=True)

    def smooth(self, values_N: Array) -> Array:
        smoothed_N = values_N
        for _ in range(SMOOTHING_PASSES):
            around_N = (self._weights_NK * smoothed_N[self._rows_NK]).sum(1)
            smoothed_N = (1 - NEIGHBOURS_SHARE) * values_N + NEIGHBOURS_SHARE * around_N
        return smoothed_N

    def support(self, labels_N: Labels) -> Array:
        """The share of its labelled neighbours that have an image's label: 0 by chance, and 1 if all do."""
        is_labelled_N, theirs_NK = labels_N != UNLABELLED, labels_N[self._rows_NK]
        # Beside a dominant class, one other label nearby would otherwise undo all support.
        chance_N = (np.bincount(labels_N[is_labelled_N]) / is_labelled_N.sum()).clip(max=MAX_CHANCE)[labels_N]
        weights_NK = self._weights_NK * (theirs_NK != UNLABELLED)
        beyond_N = (weights_NK * ((theirs_NK == labels_N[:, None]) - chance_N[:, None])).sum(1)
        support_N = beyond_N / (weights_NK.sum(1) * (1 - chance_N) + 1e-6)
        return (support_N * is_labelled_N).astype(np.float32)


def _cosines_to_trusted(
    directions_NE: Array, labels_N: Labels, trusted_N: Mask, is_anchor_N: Mask
) -> tuple[Array, Mask]:
    """The mean for the two nearest, and whether the image's class has enough trusted images to go by.

    The other classes are stood for by their anchors.
    """
    is_covered_C = np.bincount(labels_N[trusted_N], minlength=labels_N.max() + 1) >= MIN_TRUSTED_PER_CLASS
    is_covered_N = np.where(labels_N == UNLABELLED, is_covered_C.all(), is_covered_C[labels_N])
    rows = np.flatnonzero(trusted_N | is_anchor_N & ~is_covered_N)
    rows = rows[
        first_of_each_class(labels_N[rows], max(MIN_TRUSTED_PER_CLASS, MAX_TRUSTED // len(is_covered_C)))
    ]
    cosines_N, references_ET = np.zeros(len(labels_N), np.float32), directions_NE[rows].T
    for block in blocks_of(len(labels_N)):
        cosines_BT = directions_NE[block] @ references_ET
        own = np.flatnonzero((block.start <= rows) & (rows < block.stop))
        cosines_BT[rows[own] - block.start, own] = -1
        for _ in range(2):
            nearest = np.arange(len(cosines_BT)), cosines_BT.argmax(1)
            cosines_N[block] += cosines_BT[nearest] / 2
            cosines_BT[nearest] = -1
    return cosines_N, is_covered_N


def _cosines_to_own_class(directions_NE: Array, labels_N: Labels, weights_N: Array, trusted_N: Mask) -> Array:
    """To the mean of the others with the image's label. Together the untrusted weigh as 1.5 trusted ones."""
    numbers_N = labels_N - UNLABELLED
    weights_N = (1.5 * weights_N / np.bincount(numbers_N, weights_N)[numbers_N] + trusted_N).astype(
        np.float32
    )
    sums_CE = csr_array((weights_N, (numbers_N, np.arange(len(labels_N))))) @ directions_NE
    cosines_N = np.empty(len(labels_N), np.float32)
    for at in blocks_of(len(labels_N)):
        others_BE = of_unit_length(sums_CE[numbers_N[at]] - weights_N[at, None] * directions_NE[at])
        cosines_N[at] = np.einsum("be,be->b", others_BE, directions_NE[at])
    return cosines_N
