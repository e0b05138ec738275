"""Confidence thresholds above which a model's answers are right as often as promised.

Each threshold is a hypothesis, tested on trusted images by the exact binomial test. Tests go from high
thresholds to low ones and stop at the first failure, which needs no correction for their number (Learn then
Test; Angelopoulos et al., 2021). One early error would end such a sequence, so several start at different
depths, and share the risk.
"""

import math

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

LEVEL = 0.9
PRECISIONS = np.arange(500, 1000) / 1000
# Each further sequence starts with so many times the images of the one before.
DEPTH_FACTOR = 4


class Abstention(BaseModel):
    level: float = Field(default=LEVEL, description="How sure it is that each promise holds.")
    trusted_images: int = Field(description="The independent ones that the thresholds were tested on.")
    thresholds: list[tuple[float, float]] = Field(
        description="A precision, and the least confidence that gives it. For any other, "
        "take the next higher."
    )

    def threshold(self, precision: float) -> float:
        """Raises `ValueError`, with the reason, if that precision cannot be promised."""
        if not 0 < precision < 1:
            raise ValueError(f"A precision lies between 0 and 1, as in 0.98, and cannot be {precision:g}.")
        if promised := [least for reached, least in self.thresholds if reached >= precision]:
            return promised[0]
        needed, have = images_needed(precision, 1 - self.level), self.trusted_images
        cause = (
            f"That takes at least {needed:,} trusted labels, and the model had {have:,}"
            if have < needed
            else f"On its {have:,} trusted labels, too few of its surest answers were right to show that"
        )
        most = f" It can promise up to {self.thresholds[-1][0]:g}." if self.thresholds else ""
        raise ValueError(
            f"The model cannot promise a precision of {precision:g}, "
            f"with {self.level:.0%} confidence. {cause}.{most}"
        )


def images_needed(precision: float, risk: float) -> int:
    """To pass the test, if all of them are right."""
    return math.ceil(math.log(risk) / math.log(precision))


def fit_abstention(confidences_N: NDArray[np.floating], is_right_N: NDArray[np.bool_]) -> Abstention:
    """From answers about independent images that the model has not learnt."""
    order_N = np.argsort(-confidences_N, kind="stable")
    sorted_N, errors_N = confidences_N[order_N], np.cumsum(~is_right_N[order_N])
    ends = np.flatnonzero(np.diff(sorted_N, append=-1))  # A threshold cannot divide equal confidences.
    highest: dict[float, float] = {}
    for precision in PRECISIONS.tolist():
        if count := _most_answers(ends + 1, errors_N[ends], precision):
            highest[float(sorted_N[count - 1])] = precision
    return Abstention(
        trusted_images=len(order_N), thresholds=sorted((p, least) for least, p in highest.items())
    )


def _most_answers(answers_K: np.ndarray, errors_K: np.ndarray, precision: float) -> int:
    from scipy.special import bdtr

    least = images_needed(precision, 1 - LEVEL)
    if not len(answers_K) or answers_K[-1] < least:
        return 0
    sequences = 1 + int(math.log(answers_K[-1] / least, DEPTH_FACTOR))
    risk, most = (1 - LEVEL) / sequences, 0
    passes_K = bdtr(errors_K, answers_K, 1 - precision) <= risk
    for depth in range(sequences):
        start = int(
            np.searchsorted(
                answers_K, min(answers_K[-1], images_needed(precision, risk) * DEPTH_FACTOR**depth)
            )
        )
        if passed := int(np.r_[passes_K[start:], False].argmin()):
            most = max(most, int(answers_K[start + passed - 1]))
    return most
