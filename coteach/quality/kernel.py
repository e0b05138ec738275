"""The teacher's view of embeddings: each one's similarity to about a thousand landmarks. It reads no label.

Suffixes give shapes: N images, B of a block, D features, M landmarks.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

Array = NDArray[np.float32]

MIN_LANDMARKS, LANDMARKS_PER_CLASS, MAX_LANDMARKS = 900, 2, 3000
IMAGES_PER_LANDMARK, K_MEANS_ROUNDS = 20, 2
IMAGES_PER_BLOCK = 4096
# A coordinate of this length, in typical lengths, keeps apart embeddings that differ only in their length.
LIFT = 0.5
# The kernel falls to exp(-DECAY) at the distance within which this share of all pairs lie.
NEAR_SHARE, DECAY, SHARPNESS_BOUNDS = 0.02, 0.55, (0.5, 6)


class Embeddings(Protocol):
    """[N, D] numbers. They are read in blocks, so they need not be in memory."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: Any, /) -> Any: ...


@dataclass(frozen=True)
class Device:
    """Where the large products are computed. Its arrays must have NumPy's operators, as tensors do."""

    put: Callable[[NDArray[Any]], Any] = np.asarray
    get: Callable[[Any], NDArray[Any]] = np.asarray
    exp: Callable[[Any], Any] = np.exp
    double: Callable[[Any], Any] = np.float64


CPU = Device()


@dataclass(frozen=True)
class Kernel:
    """exp(sharpness · (x·z − 1)), between an embedding's direction x and each landmark z."""

    mean_D: Array
    length: float
    """The typical distance from the mean."""
    landmarks_MD: Array
    """Directions, which have one coordinate more than the embeddings."""
    sharpness: float

    @classmethod
    def fit(cls, embeddings: Embeddings, classes: int, among: NDArray[np.int64] | None = None) -> Self:
        """From these rows, or by default from all."""
        count = int(np.clip(LANDMARKS_PER_CLASS * classes, MIN_LANDMARKS, MAX_LANDMARKS))
        rows = np.random.RandomState(0).permutation(len(embeddings) if among is None else among)[
            : count * IMAGES_PER_LANDMARK
        ]
        sample_ND = np.asarray(embeddings[rows], np.float32)
        mean_D = sample_ND.mean(0, dtype=np.float64).astype(np.float32)
        length = float(np.sqrt(np.square(sample_ND - mean_D, dtype=np.float64).sum(1).mean())) or 1.0
        directions_ND = _directions(sample_ND, mean_D, length)
        landmarks_MD = directions_ND[:count]

        distances = 1 - (landmarks_MD @ landmarks_MD.T)[np.triu_indices(len(landmarks_MD), 1)]
        sharpness = DECAY / max(float(np.quantile(distances, NEAR_SHARE)), 1e-6)
        for _ in range(K_MEANS_ROUNDS if len(rows) > count else 0):
            landmarks_MD = _move_to_centres(landmarks_MD, directions_ND)
        return cls(mean_D, length, landmarks_MD, float(np.clip(sharpness, *SHARPNESS_BOUNDS)))

    @property
    def among_landmarks_MM(self) -> NDArray[np.float64]:
        landmarks_MD = self.landmarks_MD.astype(np.float64)
        return np.exp(self.sharpness * (landmarks_MD @ landmarks_MD.T - 1))

    def similarities(self, embeddings_BD: Any, device: Device = CPU) -> Any:
        """[B, M], on the device."""
        directions_BD = _directions(np.asarray(embeddings_BD, np.float32), self.mean_D, self.length)
        exponents_BM = device.put(directions_BD) @ device.put(self.sharpness * self.landmarks_MD.T)
        exponents_BM -= self.sharpness
        return device.exp(exponents_BM)


def _directions(embeddings_ND: Array, mean_D: Array, length: float) -> Array:
    lifted_ND = np.full((len(embeddings_ND), len(mean_D) + 1), LIFT, np.float32)
    np.divide(embeddings_ND - mean_D, length, out=lifted_ND[:, :-1])
    return of_unit_length(lifted_ND)


def of_unit_length(vectors_ND: Array) -> Array:
    """A vector of zeros stays so."""
    lengths_N = np.sqrt(np.einsum("nd,nd->n", vectors_ND, vectors_ND))
    return vectors_ND / (lengths_N + (lengths_N == 0))[:, None]


def _move_to_centres(landmarks_MD: Array, directions_ND: Array) -> Array:
    """A round of k-means. Centres serve about as well as twice as many random images."""
    images = len(directions_ND)
    blocks = np.array_split(directions_ND, 1 + images // IMAGES_PER_BLOCK)
    nearest_N = np.concatenate([(block_BD @ landmarks_MD.T).argmax(1) for block_BD in blocks])
    members_MN = csr_array(
        (np.ones(images, np.float32), (nearest_N, np.arange(images))), (len(landmarks_MD), images)
    )
    return of_unit_length(members_MN @ directions_ND + 1e-3 * landmarks_MD)  # One with no image stays.
