"""Kernel ridge regression that scores each image as if it had been left out, with no folds.

With h an image's leverage, its leave-one-out score is (fitted − h · target) / (1 − h), for any targets.

Suffixes give shapes: N images, B of a block, S of a sample, M landmarks, C classes.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar

from label_quality.kernel import CPU, Array, Device, Embeddings, Kernel

JITTER = 1e-4
PENALTY_BOUNDS = (0.03, 100)
# Among few images, wrong labels that agree by chance would call for too small a penalty.
MIN_PENALTY_TIMES_IMAGES = 40
# Beyond this many numbers, the images' coordinates are computed again in each pass.
MAX_VALUES_KEPT = 2**27


@dataclass(frozen=True)
class Block:
    """Some images' coordinates. Targets and scores go by blocks, as all would not fit in memory."""

    rows: NDArray[np.int64]
    coordinates_BM: Any
    weights_B: Array
    device: Device

    def moments(self, targets_BC: Array) -> Array:
        """[M, C]. Their sum over all blocks is all that the regression needs of the targets."""
        return self.device.get(self.coordinates_BM.T @ self.device.put(self.weights_B[:, None] * targets_BC))

    def leverages(self, inverse_M: Array) -> Array:
        return self.weights_B * self.device.get(self._squares_BM @ self.device.put(inverse_M))

    def left_out_scores(self, weights_MC: Array, leverages_B: Array, targets_BC: Array) -> Array:
        fitted_BC = self.device.get(self.coordinates_BM @ self.device.put(weights_MC))
        return (fitted_BC - leverages_B[:, None] * targets_BC) / (1 - leverages_B[:, None])

    def part(self, mask_B: NDArray[np.bool_]) -> "Block":
        coordinates_BM = self.coordinates_BM[self.device.put(mask_B)]
        return Block(self.rows[mask_B], coordinates_BM, self.weights_B[mask_B], self.device)

    @cached_property
    def _squares_BM(self) -> Any:
        return self.coordinates_BM * self.coordinates_BM


class Ridge:
    """Its *coordinates* are Nyström features, turned so that their weighted Gram matrix is diagonal."""

    def __init__(
        self, kernel: Kernel, embeddings: Embeddings, weights_N: Array, device: Device = CPU
    ) -> None:
        """An image of weight 0 is only scored."""
        self.kernel, self.weights_N, self.device, self._embeddings = kernel, weights_N, device, embeddings
        landmarks = len(kernel.landmarks_MD)
        is_kept = len(embeddings) * landmarks <= MAX_VALUES_KEPT
        kept = list(kernel.blocks(embeddings, device)) if is_kept else []

        gram_MM = np.zeros((landmarks, landmarks))
        for rows, similarities_BM in kept or kernel.blocks(embeddings, device):
            # The similarities are nearly collinear, so float32 would lose what tells them apart.
            weighted_BM = device.double(similarities_BM)
            weighted_BM *= device.put(np.sqrt(weights_N[rows, None], dtype=np.float64))
            gram_MM += device.get(weighted_BM.T @ weighted_BM)
        whitening_MM = np.linalg.inv(
            np.linalg.cholesky(kernel.among_landmarks_MM + JITTER * np.eye(landmarks))
        )
        variances_M, rotation_MM = np.linalg.eigh(whitening_MM @ gram_MM @ whitening_MM.T)
        self.variances_M = variances_M[::-1].clip(min=0).astype(np.float32)
        self.basis_MM = (whitening_MM.T @ rotation_MM[:, ::-1].copy()).astype(np.float32)
        self._basis_MM = device.put(self.basis_MM)
        for position, (rows, similarities_BM) in enumerate(kept):
            kept[position] = rows, similarities_BM @ self._basis_MM
        self._kept = kept

    def blocks(self) -> Iterator[Block]:
        for at, block_BM in self._kept or self.kernel.blocks(self._embeddings, self.device):
            coordinates_BM = block_BM if self._kept else block_BM @ self._basis_MM
            yield Block(at.start + np.arange(len(block_BM)), coordinates_BM, self.weights_N[at], self.device)

    def block_of(self, rows: NDArray[np.int64], first: int | None = None) -> Block:
        """These rows, which must be in order, on the CPU. Coordinates with more variance come first."""
        if self._kept:
            parts = (
                block_BM[self.device.put(rows[(at.start <= rows) & (rows < at.stop)] - at.start), :first]
                for at, block_BM in self._kept
            )
        else:
            blocks = self.kernel.blocks(self._embeddings[rows], self.device)
            parts = (similarities_BM @ self._basis_MM[:, :first] for _, similarities_BM in blocks)
        return Block(rows, np.concatenate(list(map(self.device.get, parts))), self.weights_N[rows], CPU)

    def sample(self, size: int) -> NDArray[np.int64]:
        """Some of the rows that have weight, in order."""
        return np.sort(np.random.RandomState(0).permutation(np.flatnonzero(self.weights_N))[:size])

    def inverse(self, penalty: float) -> Array:
        """[M]. That of the penalised Gram matrix, which is diagonal. It turns moments into weights."""
        return 1 / (self.variances_M + np.float32(penalty))

    def best_penalty(self, moments_MC: Array, sample: Block, targets_SC: Array) -> float:
        """The one with the least squared leave-one-out error on the sample."""

        def error(log_penalty: float) -> float:
            inverse_M = self.inverse(np.exp(log_penalty))
            weights_MC, leverages_S = inverse_M[:, None] * moments_MC, sample.leverages(inverse_M)
            scores_SC = sample.left_out_scores(weights_MC, leverages_S, targets_SC)
            return float(np.square(scores_SC - targets_SC).sum(dtype=np.float64))

        low, high = PENALTY_BOUNDS
        bounds = np.log([max(low, MIN_PENALTY_TIMES_IMAGES / len(sample.rows)), high])
        return float(
            np.exp(minimize_scalar(error, bounds=bounds, method="bounded", options={"xatol": 0.4}).x)
        )
