"""Kernel ridge regression that scores each image as if its whole scene had been left out, with no folds.

With H the hat matrix among a scene's images, their left-out scores are

    fitted − H (I − H)⁻¹ (targets − fitted)

for any targets. For an image that is alone, H is its leverage, and this is the usual leave-one-out formula.

Suffixes give shapes: N images, B of a block, S of a sample, M landmarks, C classes, G scenes of one size,
F frames of a scene, T of those that have weight.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.sparse import csr_array

from coteach.quality.kernel import CPU, IMAGES_PER_BLOCK, Array, Device, Embeddings, Kernel

Rows = NDArray[np.int64]

JITTER = 1e-4
PENALTY_BOUNDS = (0.03, 100)
# Among few images, wrong labels that agree by chance would call for too small a penalty.
MIN_PENALTY_TIMES_IMAGES = 40
# Beyond this many numbers, the images' coordinates are computed again in each pass.
MAX_VALUES_KEPT = 2**27


@dataclass(frozen=True)
class Block:
    """Some whole scenes' coordinates. Targets and scores go by blocks, as all would not fit in memory.

    A scene's rows lie together, and those that have weight come first.
    """

    rows: Rows
    coordinates_BM: Any
    weights_B: Array
    scenes_B: Rows
    device: Device

    def moments(self, targets_BC: Array) -> Array:
        """[M, C]. Their sum over all blocks is all that the regression needs of the targets."""
        return self.device.get(self.coordinates_BM.T @ self.device.put(self.weights_B[:, None] * targets_BC))

    def influences(self, inverse_M: Array) -> csr_array:
        """[B, B]: H (I − H)⁻¹, which is zero between scenes."""
        device, on_device_M = self.device, self.device.put(inverse_M)
        leverages_B = self.weights_B * device.get(self._squares_BM @ on_device_M)
        parts = []
        for frames_GF in self._scenes_by_size:
            teaching_GT = frames_GF[:, : max(1, np.count_nonzero(self.weights_B[frames_GF], axis=1).max())]
            if frames_GF.shape[1] == 1:
                values_GFT = (leverages_B / (1 - leverages_B))[frames_GF][:, :, None]
            else:
                frames_GFM, taught = self.coordinates_BM[device.put(frames_GF)], teaching_GT.shape[1]
                products_GFT = frames_GFM @ (frames_GFM[:, :taught] * on_device_M).swapaxes(1, 2)
                hat_GFT = device.get(products_GFT) * self.weights_B[teaching_GT][:, None]
                values_GFT = hat_GFT @ np.linalg.inv(np.eye(taught) - hat_GFT[:, :taught])
            cells = np.broadcast_arrays(values_GFT, frames_GF[:, :, None], teaching_GT[:, None])
            parts.append([cell.ravel() for cell in cells])
        values, rows, columns = map(np.concatenate, zip(*parts, strict=True))
        return csr_array((values.astype(np.float32), (rows, columns)), (len(self.rows),) * 2)

    def left_out_scores(self, weights_MC: Array, influences_BB: csr_array, targets_BC: Array) -> Array:
        fitted_BC = self.device.get(self.coordinates_BM @ self.device.put(weights_MC))
        return fitted_BC - influences_BB @ (targets_BC - fitted_BC)

    def part(self, mask_B: NDArray[np.bool_]) -> "Block":
        """The mask must not divide a scene."""
        coordinates_BM, scenes_B = self.coordinates_BM[self.device.put(mask_B)], self.scenes_B[mask_B]
        return Block(self.rows[mask_B], coordinates_BM, self.weights_B[mask_B], scenes_B, self.device)

    @cached_property
    def _squares_BM(self) -> Any:
        return self.coordinates_BM * self.coordinates_BM

    @cached_property
    def _scenes_by_size(self) -> list[Rows]:
        _, starts, sizes = np.unique(self.scenes_B, return_index=True, return_counts=True)
        return [starts[sizes == size, None] + np.arange(size) for size in np.unique(sizes)]


class Ridge:
    """Its *coordinates* are Nyström features, turned so that their weighted Gram matrix is diagonal."""

    def __init__(
        self,
        kernel: Kernel,
        embeddings: Embeddings,
        weights_N: Array,
        scenes_N: Rows | None = None,
        device: Device = CPU,
        units_N: Rows | None = None,
    ) -> None:
        """An image of weight 0 is only scored. `scenes_N` holds a number that each scene's images share.

        `units_N` does the same for the independent parts of scenes, if they have several.
        """
        self.kernel, self.weights_N, self.device, self.embeddings = kernel, weights_N, device, embeddings
        self.scenes_N = np.arange(len(weights_N)) if scenes_N is None else scenes_N
        self.units_N = self.scenes_N if units_N is None else units_N
        self.order_N = np.lexsort((weights_N == 0, self.scenes_N))
        """The rows, as the blocks give them."""
        in_order_N = self.scenes_N[self.order_N]
        starts = np.unique(np.searchsorted(in_order_N, in_order_N[::IMAGES_PER_BLOCK]))
        self._rows_by_block = np.split(self.order_N, starts[1:])

        landmarks, kept = len(kernel.landmarks_MD), []
        gram_MM = np.zeros((landmarks, landmarks))
        for rows in self._rows_by_block:
            similarities_BM = kernel.similarities(embeddings[rows], device)
            # The similarities are nearly collinear, so float32 would lose what tells them apart.
            weighted_BM = device.double(similarities_BM)
            weighted_BM *= device.put(np.sqrt(weights_N[rows, None], dtype=np.float64))
            gram_MM += device.get(weighted_BM.T @ weighted_BM)
            if len(embeddings) * landmarks <= MAX_VALUES_KEPT:
                kept.append(similarities_BM)
        whitening_MM = np.linalg.inv(
            np.linalg.cholesky(kernel.among_landmarks_MM + JITTER * np.eye(landmarks))
        )
        variances_M, rotation_MM = np.linalg.eigh(whitening_MM @ gram_MM @ whitening_MM.T)
        self.variances_M = variances_M[::-1].clip(min=0).astype(np.float32)
        self.basis_MM = (whitening_MM.T @ rotation_MM[:, ::-1].copy()).astype(np.float32)
        self._basis_MM = device.put(self.basis_MM)
        for position, similarities_BM in enumerate(kept):
            kept[position] = similarities_BM @ self._basis_MM
        self._kept = kept

    def blocks(self) -> Iterator[Block]:
        for position, rows in enumerate(self._rows_by_block):
            coordinates_BM = self._kept[position] if self._kept else self._coordinates(rows)
            yield Block(rows, coordinates_BM, self.weights_N[rows], self.scenes_N[rows], self.device)

    def block_of(self, rows: Rows, first: int | None = None) -> Block:
        """These rows and the others of their scenes that have weight, on the CPU.

        Coordinates with more variance come first, and `first` keeps only so many.
        """
        is_wanted_N = np.isin(self.scenes_N, self.scenes_N[rows]) & (self.weights_N > 0)
        is_wanted_N[rows] = True
        if self._kept:
            parts = (
                block_BM[self.device.put(is_wanted_N[of_block]), :first]
                for of_block, block_BM in zip(self._rows_by_block, self._kept, strict=True)
            )
        rows = self.order_N[is_wanted_N[self.order_N]]
        if not self._kept:
            starts = range(0, len(rows), IMAGES_PER_BLOCK)
            parts = (self._coordinates(rows[at : at + IMAGES_PER_BLOCK], first) for at in starts)
        coordinates_BM = np.concatenate(list(map(self.device.get, parts)))
        return Block(rows, coordinates_BM, self.weights_N[rows], self.scenes_N[rows], CPU)

    def sample(self, size: int) -> Rows:
        """Random rows that have weight. With the others of their scenes, they are about `size`."""
        shuffled = np.random.RandomState(0).permutation(np.flatnonzero(self.weights_N))
        _, firsts, sizes = np.unique(self.scenes_N[shuffled], return_index=True, return_counts=True)
        order = firsts.argsort()
        return shuffled[firsts[order][: max(1, np.searchsorted(sizes[order].cumsum(), size, "right"))]]

    def inverse(self, penalty: float) -> Array:
        """[M]. That of the penalised Gram matrix, which is diagonal. It turns moments into weights."""
        return 1 / (self.variances_M + np.float32(penalty))

    def best_penalty(self, moments_MC: Array, sample: Block, targets_SC: Array) -> float:
        """The one with the least squared left-out error on the sample."""

        def error(log_penalty: float) -> float:
            inverse_M = self.inverse(np.exp(log_penalty))
            weights_MC, influences_SS = inverse_M[:, None] * moments_MC, sample.influences(inverse_M)
            scores_SC = sample.left_out_scores(weights_MC, influences_SS, targets_SC)
            return float(np.square(scores_SC - targets_SC).sum(dtype=np.float64))

        low, high = PENALTY_BOUNDS
        bounds = np.log(
            [max(low, MIN_PENALTY_TIMES_IMAGES / len(np.unique(self.units_N[sample.rows]))), high]
        )
        return float(
            np.exp(minimize_scalar(error, bounds=bounds, method="bounded", options={"xatol": 0.4}).x)
        )

    def _coordinates(self, rows: Rows, first: int | None = None) -> Any:
        return self.kernel.similarities(self.embeddings[rows], self.device) @ self._basis_MM[:, :first]
