"""Finding the images that show one scene: the frames of a video, a burst, overlapping crops.

Such images share their label, right or wrong, so they must not vouch for each other. They are clustered by
whitened embeddings, in which what is particular to a scene counts as much as its class. A cluster is a scene
on either of two grounds:

- It is tight, and far from every other image.
- Clusters of its tightness share their labels far more often than they do with the nearest image outside.
  This finds real video, whose frames can be as far apart as two images of one class.

A grouping gives each row the first row of its scene.
Suffixes give shapes: N images, B of a block, S of a sample, E components, L links, M merges, G clusters.
"""

import numpy as np
from scipy.sparse import csr_array

from coteach.quality.kernel import Array, of_unit_length
from coteach.quality.linkage import Merges, average_linkage, similarities_of
from coteach.quality.neighbours import NEIGHBOURS, ROWS_TO_FIT, Neighbours, blocks_of, nearest_neighbours
from coteach.quality.sampling import group_sizes, grouping_of
from coteach.quality.types import UNLABELLED, Labels

MIN_IMAGES, MAX_COMPONENTS, IMAGES_PER_COMPONENT = 30, 128, 4
# A cluster at one of these similarities is isolated, if every image outside is less alike by the gap.
TIGHT_SIMILARITIES, GAP = (0.9, 0.75, 0.6), 0.25
# Merges go on for as long as this share of them joins equal labels. Those that do may go a little further.
SHARED_LABELS, FURTHER, LEAST_SIMILARITY = 0.88, 0.15, 0.15
# Labels are shared if they differ so many times as often outside a cluster as inside, and the gap is there.
CONTRAST, USUAL_GAP, IMAGES_TO_COMPARE = 3, 0.125, 500
# A cluster with more of a label's images is that class, or one of its few looks.
MAX_SHARE_OF_A_CLASS = 0.35
SHARE_FOR_A_SECOND_SEARCH = 0.05


def find_scenes(directions_NE: Array, neighbours: Neighbours, labels_N: Labels) -> Labels:
    """`directions_NE` are a `Projection`'s. Give one image of each group of copies."""
    rows_N = np.arange(len(labels_N))
    if len(rows_N) < MIN_IMAGES:
        return rows_N
    whitened_NE = _whitened(directions_NE)
    links_L2 = neighbours.links_L2
    similarities_L = similarities_of(whitened_NE, links_L2)

    merges = average_linkage(whitened_NE, links_L2, similarities_L, TIGHT_SIMILARITIES[-1])
    pairs = [_of_isolated(merges, level, links_L2, similarities_L, labels_N) for level in TIGHT_SIMILARITIES]
    if _sharing_merges(merges, labels_N) >= 0.8 * len(merges.pairs_M2) - 10:  # Looser ones may share too.
        merges = average_linkage(whitened_NE, links_L2, similarities_L, LEAST_SIMILARITY)
    count, level = _sharing_merges(merges, labels_N), TIGHT_SIMILARITIES[0]
    if _share_labels(whitened_NE, sharing_N := _scenes(merges.pairs_M2[:count], labels_N), labels_N):
        pairs.append(_as_pairs(sharing_N))
        # The last few may have joined equal labels by chance.
        level = min(level, max(LEAST_SIMILARITY, merges.similarities_M[int(0.97 * count)] - FURTHER))
    clusters_N = grouping_of(np.concatenate(pairs), len(rows_N))
    is_common = (clusters_N != rows_N).mean() > SHARE_FOR_A_SECOND_SEARCH
    return _with_parts_joined(whitened_NE, clusters_N, labels_N, level) if is_common else clusters_N


def _with_parts_joined(whitened_NE: Array, clusters_N: Labels, labels_N: Labels, level: float) -> Labels:
    """A scene's images fill each other's neighbours, so its parts may never have met. Here their means do."""
    clusters_G, parts_N, sizes_G = np.unique(clusters_N, return_inverse=True, return_counts=True)
    shares_GN = csr_array((1 / sizes_G[parts_N], (parts_N, np.arange(len(clusters_N)))), dtype=np.float32)
    means_GE = shares_GN @ whitened_NE
    links_L2 = nearest_neighbours(means_GE, NEIGHBOURS).links_L2
    similarities_L = similarities_of(means_GE, links_L2)
    (first_L, second_L) = labels_N[clusters_G[links_L2]].T
    may_join_L = (first_L == second_L) & (first_L != UNLABELLED) | (similarities_L >= TIGHT_SIMILARITIES[0])
    merges = average_linkage(means_GE, links_L2[may_join_L], similarities_L[may_join_L], level)
    joined_N = _scenes(np.r_[_as_pairs(clusters_N), clusters_G[merges.pairs_M2]], labels_N)
    return grouping_of(np.r_[_as_pairs(clusters_N), _as_pairs(joined_N)], len(clusters_N))


def _whitened(directions_NE: Array) -> Array:
    sample_SE = directions_NE[np.random.RandomState(0).permutation(len(directions_NE))[:ROWS_TO_FIT]]
    variances_E, axes_EE = np.linalg.eigh(sample_SE.T @ sample_SE)
    kept = slice(-min(MAX_COMPONENTS, len(directions_NE) // IMAGES_PER_COMPONENT), None)
    # Components that hold next to nothing, as with few scenes or repeated columns, stay small.
    spreads_E = np.sqrt(variances_E[kept].clip(min=0) + 0.01 * variances_E[kept].mean() + 1e-12)
    return of_unit_length(directions_NE @ (axes_EE[:, kept] / spreads_E))


def _scenes(pairs_M2: Labels, labels_N: Labels) -> Labels:
    """The clusters that these merges make, less those that are much of a class."""
    rows_N = np.arange(len(labels_N))
    clusters_N = grouping_of(pairs_M2, len(rows_N))
    alike_N = group_sizes(clusters_N * (labels_N.max() + 2) + labels_N + 1) * (labels_N != UNLABELLED)
    is_class_N = (alike_N > MAX_SHARE_OF_A_CLASS * group_sizes(labels_N)) & (alike_N > 1)
    return np.where(np.isin(clusters_N, clusters_N[is_class_N]), rows_N, clusters_N)


def _as_pairs(clusters_N: Labels) -> Labels:
    return np.c_[clusters_N, np.arange(len(clusters_N))]


def _of_isolated(
    merges: Merges, level: float, links_L2: Labels, similarities_L: Array, labels_N: Labels
) -> Labels:
    clusters_N = _scenes(merges.pairs_M2[merges.similarities_M >= level], labels_N)
    ends_L2 = clusters_N[links_L2[similarities_L >= level - GAP]]
    return _as_pairs(clusters_N)[~np.isin(clusters_N, ends_L2[ends_L2[:, 0] != ends_L2[:, 1]])]


def _sharing_merges(merges: Merges, labels_N: Labels) -> int:
    """How many of the first merges there are, before too many begin to join different labels."""
    first_M, second_M = labels_N[merges.pairs_M2].T
    gains_M = ((first_M == second_M) - SHARED_LABELS) * (first_M != UNLABELLED) * (second_M != UNLABELLED)
    return int(np.r_[0, gains_M.cumsum()].argmax())


def _share_labels(whitened_NE: Array, clusters_N: Labels, labels_N: Labels) -> bool:
    """By each image's nearest labelled image within its cluster, and the nearest outside."""
    labelled = np.flatnonzero(labels_N != UNLABELLED)
    grouped = labelled[group_sizes(clusters_N[labelled]) > 1]
    if len(grouped) < MIN_IMAGES:
        return False
    rows_S = np.random.RandomState(0).permutation(grouped)[:IMAGES_TO_COMPARE]
    best_2S, nearest_2S = np.full((2, len(rows_S)), -2.0), np.zeros((2, len(rows_S)), np.int64)
    for at in blocks_of(len(labelled)):
        others_B = labelled[at]
        similarities_SB = whitened_NE[rows_S] @ whitened_NE[others_B].T
        similarities_SB[rows_S[:, None] == others_B] = -2
        is_inside_SB = clusters_N[rows_S, None] == clusters_N[others_B]
        for side, is_wanted_SB in enumerate((is_inside_SB, ~is_inside_SB)):
            wanted_SB = np.where(is_wanted_SB, similarities_SB, -2)
            is_nearer_S = wanted_SB.max(1) > best_2S[side]
            best_2S[side, is_nearer_S] = wanted_SB.max(1)[is_nearer_S]
            nearest_2S[side, is_nearer_S] = others_B[wanted_SB.argmax(1)[is_nearer_S]]
    inside, outside = (labels_N[nearest_2S] != labels_N[rows_S]).sum(1)
    return bool(outside > CONTRAST * (inside + 3) and np.median(best_2S[0] - best_2S[1]) > USUAL_GAP)
