"""The share of wrong labels with a 95% interval, from reviews of random images.

Counting alone would need four times as many. So the reviews only mend the teacher's doubts, by a logistic
regression on their log odds, and the mended doubts of all images are summed. Where the reviews disagree
with the doubts, the interval widens toward that of counting.

Suffixes give shapes: N images, R reviews, B bins of doubt, G points of the grid.
"""

import numpy as np
from scipy.special import expit, log_expit, logit, ndtr

from coteach.quality.intervals import Interval
from coteach.quality.types import Labels, Mask

LEAST_DOUBT, BINS = 0.005, 48
# The priors of the regression's intercept and slope, as a mean and a deviation. They favour the teacher.
INTERCEPT, SLOPE = (0, 1.0), (0.9, 0.35)
RATES = np.linspace(0, 1, 401)


class NoiseInterval:
    def __init__(self, doubts_N: np.ndarray) -> None:
        """Each is the probability that a label is wrong, from before any of the reviews."""
        odds_N = logit(doubts_N.astype(np.float64).clip(LEAST_DOUBT, 1 - LEAST_DOUBT))
        centres_B = np.linspace(logit(LEAST_DOUBT), -logit(LEAST_DOUBT), BINS)
        self._bins_N = np.round(np.interp(odds_N, centres_B, np.arange(BINS))).astype(np.int64)
        self._sizes_B = np.bincount(self._bins_N, minlength=BINS)
        intercepts_G, slopes_G = np.mgrid[-5:5:81j, 0:2:17j].reshape(2, -1)
        priors = zip((intercepts_G, slopes_G), (INTERCEPT, SLOPE), strict=True)
        self._log_prior_G = sum(
            -0.5 * ((values_G - mean) / deviation) ** 2 for values_G, (mean, deviation) in priors
        )
        odds_GB = intercepts_G[:, None] + slopes_G[:, None] * centres_B
        self._chances_GB = expit(odds_GB)
        self._if_wrong_GB = log_expit(odds_GB)
        self._if_right_GB = log_expit(-odds_GB)

    def after(self, rows_R: Labels, is_wrong_R: Mask) -> Interval:
        """These rows must have been drawn at random."""
        bins_R, images = self._bins_N[rows_R], max(1, len(self._bins_N))
        wrong_B, right_B = (
            np.bincount(bins_R[mask_R], minlength=BINS) for mask_R in (is_wrong_R, ~is_wrong_R)
        )
        logs_G = self._log_prior_G + self._if_wrong_GB @ wrong_B + self._if_right_GB @ right_B
        weights_G, open_B = np.exp(logs_G - logs_G.max()), self._sizes_B - wrong_B - right_B
        likely = np.flatnonzero(weights_G > 1e-4)
        weights_G, chances_GB = weights_G[likely] / weights_G[likely].sum(), self._chances_GB[likely]
        rates_G = (wrong_B.sum() + chances_GB @ open_B) / images
        # The labels that are not reviewed are each right or wrong, and not at their chances.
        spreads_G = np.sqrt((chances_GB * (1 - chances_GB)) @ open_B) / images + 1e-9
        below = weights_G @ ndtr((RATES - rates_G[:, None]) / spreads_G[:, None])
        value = float(weights_G @ rates_G)
        low = RATES[max(0, int(np.searchsorted(below, 0.025)) - 1)]
        high = RATES[int(np.searchsorted(below[:-1], 0.975))]
        if len(rows_R) and not is_wrong_R.any():  # The model has no room for labels that are all right.
            low = 0
        return Interval(value, min(value, float(low)), max(value, float(high)))
