"""Plain types that the core takes and returns. Importing them loads no SciPy."""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

UNLABELLED = -1
"""In an array of class numbers, an image that has no label."""

CalibrationKind = Literal["temperature", "biases", "matrix"]
"""How free a calibration is. Each kind includes those before it."""


class Correction(BaseModel, extra="forbid", frozen=True, allow_inf_nan=False):
    """New logits: scale · log p + biases + centred(log p) @ matrix."""

    scale: float
    biases: tuple[float, ...]
    matrix: tuple[tuple[float, ...], ...] = ()


class Predictions(NamedTuple):
    """Two numbers an image, because all probabilities of a large split would not fit the driver."""

    labels: NDArray[np.int64]
    probability_of_given_label: NDArray[np.float32]
