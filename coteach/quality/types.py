"""Plain types that the core takes and returns. Importing them loads no SciPy."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

Labels = NDArray[np.int64]
"""Class numbers, or rows."""
Mask = NDArray[np.bool_]

UNLABELLED = -1
"""In an array of class numbers, an image that has no label."""

CalibrationKind = Literal["temperature", "biases", "matrix"]
"""How free a calibration is. Each kind includes those before it."""


class Correction(BaseModel, extra="forbid", frozen=True, allow_inf_nan=False):
    """New logits: scale · log p + biases + centred(log p) @ matrix."""

    scale: float
    biases: tuple[float, ...]
    matrix: tuple[tuple[float, ...], ...] = ()
