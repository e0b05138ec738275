"""What embeddings tell about the images themselves: copies, scenes, and images of no class."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from coteach.quality.blending import View
from coteach.quality.copies import group_embeddings, representatives
from coteach.quality.kernel import Array, Embeddings
from coteach.quality.neighbours import NEIGHBOURS, Neighbours, Projection, nearest_neighbours
from coteach.quality.outlier_detector import OutlierDetector
from coteach.quality.outliers import can_find_outliers, find_outliers
from coteach.quality.sampling import grouping_by, joined_groupings
from coteach.quality.scenes import find_scenes
from coteach.quality.types import UNLABELLED, Labels, Mask
from coteach.quality.views import evenly_blended

# A few copies hardly change a neighbourhood, and searching again would double the time.
SHARE_TO_SEARCH_AGAIN = 0.02


@dataclass(frozen=True)
class Inspection:
    clusters_N: Labels
    """The first row of each row's group of near copies."""
    scenes_N: Labels
    """The first row of each row's scene. Copies are of one scene."""
    is_outlier_N: Mask
    outlier_scores_N: Array
    """NaN where an image was not judged."""
    outlier_detector: OutlierDetector | None = None

    @classmethod
    def of_copies(cls, clusters_N: Labels) -> "Inspection":
        unjudged_N = np.full(len(clusters_N), np.nan, np.float32)
        return cls(clusters_N, clusters_N.copy(), np.zeros(len(clusters_N), bool), unjudged_N)


def inspect(
    embeddings: Embeddings,
    labels_N: Labels,
    trusted_N: Mask,
    clusters_N: Labels | None = None,
    finds_scenes: bool = True,
    finds_outliers: bool = True,
    other_views: Mapping[str, View] = {},
) -> Inspection:
    """`clusters_N` are the groups of copies, if pixels have told them. Otherwise the embeddings do.

    Scenes are also looked for in the `other_views`. Frames that only those show to be alike would otherwise
    confirm each other's labels, once the teacher is given them.
    """
    projection = Projection.fit(embeddings)
    images = _Images(projection(embeddings), labels_N, trusted_N, rows_N := np.arange(len(labels_N)), rows_N)
    if clusters_N is None:
        clusters_N = group_embeddings(embeddings, images.neighbours)
    images, found = images.one_of_each(clusters_N), Inspection.of_copies(clusters_N)
    if finds_scenes:
        scenes_G = find_scenes(images.directions_GE, images.neighbours, images.labels_G)
        if other_views and (blended := evenly_blended(other_views)):
            others_GE = Projection.fit(blended)(blended, images.rows_G)
            more_G = find_scenes(others_GE, nearest_neighbours(others_GE, NEIGHBOURS), images.labels_G)
            scenes_G = joined_groupings(scenes_G, more_G)
        found = replace(found, scenes_N=grouping_by(scenes_G[images.positions_N]))
        images = images.one_of_each(scenes_G)
    if not (finds_outliers and can_find_outliers(images.directions_GE, images.labels_G)):
        return found
    directions_GE, labels_G = images.directions_GE, images.labels_G
    is_outlier_G, scores_G = find_outliers(directions_GE, images.neighbours, labels_G, images.trusted_G)
    inlier_labels_G = np.where(is_outlier_G, UNLABELLED, labels_G)
    return replace(
        found,
        is_outlier_N=is_outlier_G[images.positions_N],
        outlier_scores_N=scores_G[images.positions_N],
        outlier_detector=OutlierDetector.fit(
            embeddings, images.rows_G, projection, directions_GE, inlier_labels_G
        ),
    )


@dataclass
class _Images:
    """One image of each of G groups, so that a group's images cannot vouch for each other."""

    directions_GE: Array
    labels_G: Labels
    trusted_G: Mask
    rows_G: Labels
    positions_N: Labels
    """Each image's group."""

    @cached_property
    def neighbours(self) -> Neighbours:
        return nearest_neighbours(self.directions_GE, NEIGHBOURS)

    def one_of_each(self, clusters_G: Labels) -> "_Images":
        rows, positions_G = np.unique(
            representatives(clusters_G, self.labels_G, self.trusted_G), return_inverse=True
        )
        kept = self.directions_GE[rows], self.labels_G[rows], self.trusted_G[rows], self.rows_G[rows]
        fewer = _Images(*kept, positions_G[self.positions_N])
        if "neighbours" in vars(self) and len(rows) > (1 - SHARE_TO_SEARCH_AGAIN) * len(clusters_G):
            fewer.neighbours = self.neighbours.among(rows, positions_G)
        return fewer
