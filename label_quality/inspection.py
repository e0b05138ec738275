"""What is wrong with images themselves, as far as their embeddings tell: copies, and images of no class."""

from dataclasses import dataclass

import numpy as np

from label_quality.copies import group_embeddings, speakers
from label_quality.kernel import Array, Embeddings
from label_quality.neighbours import Projection, nearest_neighbours
from label_quality.noise import Labels, Mask
from label_quality.outliers import NEIGHBOURS, Familiarity, can_find_outliers, find_outliers
from label_quality.types import UNLABELLED


@dataclass(frozen=True)
class Inspection:
    firsts_N: Labels
    """The first row of each row's group of near copies."""
    is_outlier_N: Mask
    outlier_scores_N: Array
    """NaN where an image was not judged."""
    familiarity: Familiarity | None = None

    @classmethod
    def of_copies(cls, firsts_N: Labels) -> "Inspection":
        return cls(firsts_N, np.zeros(len(firsts_N), bool), np.full(len(firsts_N), np.nan, np.float32))


def inspect(
    embeddings: Embeddings, labels_N: Labels, trusted_N: Mask, firsts_N: Labels | None = None
) -> Inspection:
    """`firsts_N` are the groups of copies, if pixels have told them. Otherwise the embeddings do."""
    projection = Projection.fit(embeddings)
    directions_NE, neighbours = projection(embeddings), None
    if firsts_N is None:
        firsts_N = group_embeddings(embeddings, neighbours := nearest_neighbours(directions_NE, NEIGHBOURS))
    rows, positions_N = np.unique(speakers(firsts_N, labels_N, trusted_N), return_inverse=True)
    directions_NE, labels_N = directions_NE[rows], labels_N[rows]
    if not can_find_outliers(directions_NE, labels_N):
        return Inspection.of_copies(firsts_N)
    # A few copies hardly change a neighbourhood, and searching again would double the time.
    if neighbours and len(rows) > 0.98 * len(firsts_N):
        neighbours = neighbours.among(rows, positions_N)
    else:
        neighbours = nearest_neighbours(directions_NE, NEIGHBOURS)
    is_outlier_N, scores_N = find_outliers(directions_NE, neighbours, labels_N, trusted_N[rows])
    familiarity = Familiarity.fit(projection, directions_NE, np.where(is_outlier_N, UNLABELLED, labels_N))
    return Inspection(firsts_N, is_outlier_N[positions_N], scores_N[positions_N], familiarity)
