"""How many independent labels a group of images is worth.

A patient whose images all have one diagnosis is worth one. A site whose labels are as mixed as everybody's
is worth as many as it has images. In between, a group of m counts as m / (1 + (m − 1) r), where r is the
correlation of the labels within groups (Kish's design effect).
"""

import numpy as np

from coteach.quality.sampling import group_sizes, grouping_by, joined_groupings, ranks_within
from coteach.quality.types import UNLABELLED, Labels

LONGEST_CHAIN = 50
"""In images, beyond the largest group and the largest scene."""


def groups_with_their_scenes(groups_N: Labels, scenes_N: Labels) -> Labels:
    """Groups that share a scene are joined, unless a few look-alikes would chain many into one."""
    joined_N, sizes_N = joined_groupings(scenes_N, groups_N), group_sizes(groups_N)
    is_chained_N = group_sizes(joined_N) > sizes_N.max() + group_sizes(scenes_N).max() + LONGEST_CHAIN
    parts_N = np.where(sizes_N > 1, groups_N, len(groups_N) + grouping_by(scenes_N))
    return grouping_by(np.where(is_chained_N, 2 * len(groups_N) + parts_N, joined_N))


def label_correlation(labels_N: Labels, groups_N: Labels) -> float:
    """How much more often two images of one group share their label than any two do, from 0 to 1."""
    groups_L, labels_L = groups_N[labels_N != UNLABELLED], labels_N[labels_N != UNLABELLED]
    others_L = group_sizes(groups_L) - 1
    if not others_L.any():
        return 1
    alike_L = group_sizes(groups_L * (labels_L.max() + 1) + labels_L) - 1
    within = np.mean(alike_L[others_L > 0] / others_L[others_L > 0])
    by_chance = np.square(np.bincount(labels_L) / len(labels_L)).sum()
    return float(np.clip((within - by_chance) / max(1 - by_chance, 1e-9), 0, 1))


def independent_units(labels_N: Labels, scenes_N: Labels, groups_N: Labels) -> Labels:
    """Each group's scenes, dealt at random into as many units as it is worth."""
    firsts_S, places_N = np.unique(
        groups_N * (scenes_N.max() + 1) + scenes_N, return_index=True, return_inverse=True
    )[1:]
    groups_S = groups_N[firsts_S]
    sizes_S, correlation = group_sizes(groups_S), label_correlation(labels_N[firsts_S], groups_S)
    worths_S = np.round(sizes_S / (1 + (sizes_S - 1) * correlation)).astype(np.int64)
    units_S = ranks_within(groups_S, np.random.default_rng(0).random(len(firsts_S))) % worths_S
    return grouping_by((groups_S * len(labels_N) + units_S)[places_N])
