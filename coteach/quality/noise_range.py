"""A 90% interval for the share of wrong labels.

Most of the uncertainty is no sampling error. Where a label and a model disagree, either may be the wrong one,
and the weaker the model, the less the data tells which. So the ends are linear quantile regressions on a few
signs. `python -m benchmarks.hard_data intervals` checks them, on datasets that had no part in fitting them.
"""

from math import sqrt
from typing import NamedTuple

import numpy as np

# The disagreement on the clearest images, as a share of that on all: none of it is noise, or all may be.
CLEAR_RATIOS = (0.2, 0.6)
# With an interval from 0 to over this, the labels may be all right or badly wrong.
WIDEST_FROM_ZERO = 0.12
NO_EVIDENT_NOISE, CLEAN_CLEAR_RATIO = 0.002, 0.35
LEVEL = 0.9


class NoiseRange(NamedTuple):
    low: float
    high: float

    @property
    def cannot_judge(self) -> bool:
        return self.low == 0 and self.high > WIDEST_FROM_ZERO


class NoiseEvidence(NamedTuple):
    """What a model that never saw the given labels shows about them. The rates are shares of those labels."""

    scenes: int
    evident_noise: float
    """The rate that shows on images which leave no doubt."""
    disagreement: float
    clear_ratio: float
    """The disagreement on each class's clearest images, as a share of that on all."""
    doubt: float
    """How often the model expects to be wrong itself."""
    doubt_taken_for_noise: float
    """How much more often it would expect that, were there no noise but the evident."""
    disputed_doubt: float
    """How much of its doubt could be taken for noise at most."""


def noise_range(rate: float, signs: NoiseEvidence) -> NoiseRange:
    """Around the noise model's own estimate."""
    scenes, evident, disagreement, _, doubt, taken, disputed = signs
    if not scenes:
        return NoiseRange(0, 0)
    low = min(rate, evident) + max(0, rate - evident) * 0.65 * (1 - doubt) + 0.4 * taken
    low -= 0.25 * sqrt(rate * doubt) + 1.4 * sqrt(rate / scenes) / (1.01 - doubt) + 0.06 * doubt**2
    if evident < NO_EVIDENT_NOISE and signs.clear_ratio < CLEAN_CLEAR_RATIO:
        low = 0  # All else may be the sampling error of a few trusted images.
    unexplained = max(0, disagreement - rate) * float(np.interp(signs.clear_ratio, CLEAR_RATIOS, (0, 1)))
    high = max(rate, evident) * (1.05 - 0.9 * doubt) + 0.5 * unexplained + 0.45 * disputed + 0.08 * taken
    high += 0.02 * doubt + 0.25 / sqrt(scenes)
    return NoiseRange(float(np.clip(low, 0, rate)), float(np.clip(high, rate, 1)))
