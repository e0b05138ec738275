"""A share with its 95% interval."""

from math import sqrt
from typing import NamedTuple

Z = 1.96


class Interval(NamedTuple):
    value: float
    low: float
    high: float

    @property
    def is_noise(self) -> bool:
        """For a difference."""
        return self.low <= 0 <= self.high


def of_score(score: float, images: float) -> Interval:
    """Wilson's."""
    centre = (score * images + Z**2 / 2) / (images + Z**2)
    half = Z * sqrt(images * score * (1 - score) + Z**2 / 4) / (images + Z**2)
    return Interval(score, max(0, min(score, centre - half)), min(1, max(score, centre + half)))
