"""Telling whether one new image, which has no label and no neighbours, is unlike the training images.

It is if it is near to no class's prototype, or if too much of it lies outside the principal components.

Suffixes give shapes: N images, S of a sample, D features, E and K components, P prototypes.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from coteach.quality.kernel import Array, Embeddings
from coteach.quality.neighbours import ROWS_TO_FIT, Projection
from coteach.quality.prototypes import find_prototypes
from coteach.quality.types import UNLABELLED, Labels

FAR_FROM_PROTOTYPES, SHARE_OF_FALSE_ALARMS = 0.45, 0.004
MAX_COMPONENTS, IMAGES_PER_COMPONENT = 48, 4
# Few images cannot show a far quantile. A limit is at least so many robust deviations above their median.
DEVIATIONS = 2.8


@dataclass(frozen=True)
class Subspace:
    """An image's *residual* is its distance from the plane through the mean that these axes span."""

    mean_D: Array
    axes_DK: Array
    most_residual: float
    most_share: float
    """Of the residual in the whole distance from the mean."""

    @classmethod
    def fit(cls, sample_SD: Array) -> Self:
        """The images that make the axes lie nearer to them than new ones will. So others set the limits."""
        spare_SD, others_SD = np.split(sample_SD, [len(sample_SD) // 4])
        mean_D = others_SD.mean(0)
        axes_DD = np.linalg.eigh((others_SD - mean_D).T @ (others_SD - mean_D))[1]
        kept = min(MAX_COMPONENTS, min(others_SD.shape) // IMAGES_PER_COMPONENT)
        axes_DK, centred_SD = axes_DD[:, len(mean_D) - kept :].copy(), spare_SD - mean_D
        residuals_S = np.linalg.norm(centred_SD - centred_SD @ axes_DK @ axes_DK.T, axis=1) + 1e-12
        shares_S = residuals_S / (np.linalg.norm(centred_SD, axis=1) + 1e-12)
        return cls(mean_D, axes_DK, float(np.exp(_limit(np.log(residuals_S)))), _limit(shares_S))


@dataclass(frozen=True)
class OutlierDetector:
    projection: Projection
    prototypes_PE: Array
    least_cosine: float
    """An image that is this near to no prototype is an outlier."""
    subspace: Subspace | None = None

    @classmethod
    def fit(
        cls,
        embeddings: Embeddings,
        rows_N: Labels,
        projection: Projection,
        directions_NE: Array,
        labels_N: Labels,
    ) -> Self:
        """From those of these rows that have a label. None of them may be an outlier."""
        labelled = np.flatnonzero(labels_N != UNLABELLED)
        prototypes = find_prototypes(directions_NE, labels_N, labelled)
        cosines_N = prototypes.nearest_cosines(directions_NE)[labelled]
        least = min(FAR_FROM_PROTOTYPES * np.median(cosines_N), np.quantile(cosines_N, SHARE_OF_FALSE_ALARMS))
        sample = np.random.RandomState(0).permutation(rows_N[labelled])[:ROWS_TO_FIT]
        subspace = Subspace.fit(np.asarray(embeddings[sample], np.float32))
        return cls(projection, prototypes.centres_PE, float(least), subspace)


def _limit(values_S: Array) -> float:
    median, upper = np.quantile(values_S, (0.5, 0.84))
    return float(
        max(np.quantile(values_S, 1 - SHARE_OF_FALSE_ALARMS), median + DEVIATIONS * (upper - median))
    )
