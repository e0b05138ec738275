"""Making one set of features out of several views of the same images. It reads no label.

A *view* is a set of features, such as an encoder's last layer, several of its layers, or the pixels.

1. Each column is standardised, and each part of a view is scaled to unit length, so that all count alike.
2. Each view is cut to its principal components, which are partly whitened.
3. The views are weighted, joined, and cut to their principal components again.

Suffixes give shapes: N images, S of a sample, D columns of the views, K components of one, E of the blend.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from coteach.quality.kernel import Array, Embeddings, of_unit_length
from coteach.quality.types import Labels

COMPONENTS_OF_A_VIEW, COMPONENTS_OF_A_BLEND = 512, 768
# Of a part's usual deviation. Without it, a column that is nearly always zero would be all noise.
DEVIATION_FLOOR = 0.05
# Of the first component's variance. Smaller ones are rounding errors, which whitening would magnify.
LEAST_VARIANCE = 1e-5


class View(NamedTuple):
    features: Embeddings
    widths: Sequence[int]
    """Of its parts, such as layers, in the order of its columns."""


@dataclass(frozen=True)
class Blend:
    """From the views' columns x: the parts of (x − mean) · scales, each at unit length, @ axes + offset."""

    widths: dict[str, list[int]]
    """Of the parts of each view that it uses, by the view's name."""
    mean_D: Array
    scales_D: Array
    axes_DE: Array
    offset_E: Array

    def of(self, views: Mapping[str, Embeddings]) -> Embeddings:
        """Rows are computed as they are read."""
        return _Blended(self, [views[name] for name in self.widths])


@dataclass(frozen=True)
class _Blended:
    blend: Blend
    views: Sequence[Embeddings]

    def __len__(self) -> int:
        return len(self.views[0])

    def __getitem__(self, rows: Any) -> Array:
        blend, widths = self.blend, [width for of_view in self.blend.widths.values() for width in of_view]
        columns_ND = np.concatenate([np.asarray(view[rows], np.float32) for view in self.views], 1)
        return (
            _unit_parts((columns_ND - blend.mean_D) * blend.scales_D, widths) @ blend.axes_DE + blend.offset_E
        )


class ViewComponents:
    """One view's principal components, as found in a sample of its rows."""

    def __init__(self, view: View, rows: Labels) -> None:
        self.view, sample_SD = view, np.asarray(view.features[rows], np.float32)
        self.mean_D = sample_SD.mean(0, dtype=np.float64).astype(np.float32)
        deviations = np.split(sample_SD.std(0), np.cumsum(view.widths)[:-1])
        floored_D = np.concatenate([part + DEVIATION_FLOOR * part.mean() for part in deviations])
        self.scales_D = np.divide(1, floored_D, out=np.zeros_like(floored_D), where=floored_D > 0)
        unit_SD = self._unit(sample_SD)
        self.centre_D = unit_SD.mean(0)
        self.axes_DK, self._variances_K = _principal_axes(unit_SD - self.centre_D, COMPONENTS_OF_A_VIEW)

    def coordinates(self, rows: Labels) -> Array:
        """[rows, K]."""
        return (self._unit(np.asarray(self.view.features[rows], np.float32)) - self.centre_D) @ self.axes_DK

    def factors(self, weight: float, whitening: float) -> Array:
        """[K]. They give the coordinates this total variance. A `whitening` of 1 makes all of them equal."""
        variances_K = self._variances_K ** (1 - whitening)
        return np.sqrt(weight * variances_K / variances_K.sum() / self._variances_K)

    def _unit(self, columns_ND: Array) -> Array:
        return _unit_parts((columns_ND - self.mean_D) * self.scales_D, self.view.widths)


def blend_of(
    views: Mapping[str, ViewComponents], weights: Mapping[str, float], whitening: float, rows: Labels
) -> Blend:
    """Of the views that have a weight. Its own components are found among these rows."""
    used = [views[name] for name in weights]
    factors_K = np.concatenate([views[name].factors(weight, whitening) for name, weight in weights.items()])
    axes_DE = block_diag(*(view.axes_DK for view in used)) * factors_K
    if len(factors_K) > COMPONENTS_OF_A_BLEND:
        joined_SK = np.concatenate([view.coordinates(rows) for view in used], 1) * factors_K
        axes_DE = axes_DE @ _principal_axes(joined_SK, COMPONENTS_OF_A_BLEND)[0]
    return Blend(
        {name: list(views[name].view.widths) for name in weights},
        np.concatenate([view.mean_D for view in used]),
        np.concatenate([view.scales_D for view in used]),
        axes_DE,
        -np.concatenate([view.centre_D for view in used]) @ axes_DE,
    )


def _unit_parts(columns_ND: Array, widths: Sequence[int]) -> Array:
    return np.concatenate(list(map(of_unit_length, np.split(columns_ND, np.cumsum(widths)[:-1], 1))), 1)


def _principal_axes(centred_SD: Array, most: int) -> tuple[Array, Array]:
    """[D, K], and the variance along each. It decomposes the smaller of the two Gram matrices."""
    is_wide = len(centred_SD) < centred_SD.shape[1]
    sums, vectors = np.linalg.eigh(centred_SD @ centred_SD.T if is_wide else centred_SD.T @ centred_SD)
    kept = np.flatnonzero(sums > LEAST_VARIANCE * sums[-1])[::-1][:most]
    axes_DK = centred_SD.T @ vectors[:, kept] / np.sqrt(sums[kept]) if is_wide else vectors[:, kept]
    return axes_DK, sums[kept] / len(centred_SD)
