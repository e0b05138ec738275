"""Calibrating the teacher's scores with no trusted label.

Clean labels calibrate them as trusted ones would. Noisy ones cannot: a labeller who errs on doubtful images
gives the same labels as one who is always right about images that are more doubtful. So there are two ends:

- The slopes that fit the given labels. They take only *evident* noise, on clear images, for noise.
- The assumed slopes, which suit features that part the classes well. They take every disagreement for noise.

The truth lies nearer the second if the features have many dimensions, if few images lie between the classes,
and if the labels disagree on the clearest images nearly as often as on all. A logistic curve weighs these.

Suffixes give shapes: S images of a sample, C classes.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from label_quality.calibration import Labels
from label_quality.kernel import Array
from label_quality.labeller import class_shares, share_of_real_spread
from label_quality.noise import Beliefs
from label_quality.noise_range import Signs
from label_quality.sampling import group_sizes, ranks_within
from label_quality.score_calibration import ScoreCalibration, log_shares

# The evident noise, as a share of the model's doubt, up to which labels seem clean and from which noisy.
EVIDENT_IF_NOISY = (0.05, 0.12)
# The same for the disagreement on this share of each class, the clearest images, as a share of that on all.
CLEAREST_SHARE, CLEAR_RATIO_IF_NOISY = 0.25, (0.35, 0.55)
# The curve's intercept, and its weights of the three signs. `benchmarks.hard_data` names the data behind them.
WEIGHTS_OF_SIGNS, FARTHEST_SHARE = (-4.9, 1.3, 5, -6.9), 1.1
FARTHEST_WAY, LEAST_SHARE_RIGHT = 1.3, 0.2


class Ends:
    """The two ends. A *doubt* is the share of the images that a calibration expects to misclassify."""

    def __init__(self, scores_SC: Array, labels_S: Labels) -> None:
        classes, assumed, self._scores_SC = scores_SC.shape[1], ScoreCalibration.assumed(scores_SC), scores_SC
        of_given, self.evident_noise = assumed.fitted_to_given(scores_SC, labels_S)
        # Evident noise gives every class as many labels, which makes the rare ones seem commoner.
        counts_C, strays = np.bincount(labels_S, minlength=classes), self.evident_noise * len(labels_S)
        true_C = np.maximum(counts_C - strays / (classes - 1), LEAST_SHARE_RIGHT * counts_C)
        log_true_C = np.log(true_C + 1, dtype=np.float32)
        self.log_shares_C = (kept := share_of_real_spread(log_true_C)) * log_true_C
        biases_C = kept * (of_given.biases_C + log_shares(labels_S, classes) - log_true_C)
        self._of_given = replace(of_given, biases_C=biases_C)
        self.assumed = assumed.with_shares(scores_SC, self.log_shares_C)
        self.clear_ratio = _clear_ratio(self.assumed.logits(scores_SC) + self.log_shares_C, labels_S)
        self.doubt_by_given, self.assumed_doubt = self._doubt(0), self._doubt(1)

    def with_doubt(self, doubt: float) -> ScoreCalibration:
        """The calibration between the ends, or a little past the assumed one, that is nearest to it."""
        if max(doubt, self.assumed_doubt) >= self.doubt_by_given:
            return self._of_given
        way = FARTHEST_WAY
        if self._doubt(way) < doubt:
            way = brentq(lambda at: self._doubt(at) - doubt, 0, way, xtol=0.02)
        return self._of_given.toward(self.assumed, way)

    def _doubt(self, way: float) -> float:
        return self._of_given.toward(self.assumed, way).doubt(self._scores_SC, self.log_shares_C)


class Guess(NamedTuple):
    doubt: float
    noisiness: float
    """From 0 to 1: how surely the labels hold the kind of mistakes that people make."""


def guess_doubt(ends: Ends, dimensions: float) -> Guess:
    """`dimensions` is how many the features spread over in effect."""
    noisiness = np.interp(ends.evident_noise / max(ends.doubt_by_given, 1e-3), EVIDENT_IF_NOISY, (0, 1))
    # The regression learns noise that always confuses the same classes, so none of that is evident.
    is_paired = np.interp(ends.clear_ratio, CLEAR_RATIO_IF_NOISY, (0, 1))
    # The divisor is about the doubt of scores that have no clusters.
    ambiguity = ends.assumed_doubt / (1 - len(ends.log_shares_C) ** -0.3)
    signs = 1, np.log(dimensions), ends.clear_ratio, ambiguity
    share = FARTHEST_SHARE * max(noisiness, is_paired) * expit(np.dot(WEIGHTS_OF_SIGNS, signs))
    doubt = ends.doubt_by_given - share * max(0, ends.doubt_by_given - ends.assumed_doubt)
    return Guess(float(doubt), float(noisiness * min(1, share)))


def signs_of(ends: Ends, beliefs: Beliefs, labels_N: Labels, counts_CC: np.ndarray, scenes: int) -> Signs:
    """`beliefs` are the calibrated ones about the given labels' images, and `counts_CC` the noise model's."""
    unheard = beliefs.with_shares(class_shares(counts_CC))
    doubt, disagreement = (
        1 - unheard.probabilities_NK.max(1).mean(),
        (unheard.best_classes != labels_N).mean(),
    )
    taken, disputed = (max(0, ends.doubt_by_given - x) for x in (float(doubt), ends.assumed_doubt))
    return Signs(
        scenes,
        ends.evident_noise,
        float(disagreement),
        ends.clear_ratio,
        max(0, float(doubt)),
        taken,
        disputed,
    )


def _clear_ratio(logits_SC: Array, labels_S: Labels) -> float:
    """The labels' disagreement with the scores on each class's clearest images, as a share of that on all."""
    predicted_S, top_S2 = logits_SC.argmax(1), np.partition(logits_SC, -2, axis=1)[:, -2:]
    ranks_S, differs_S = ranks_within(predicted_S, top_S2[:, 0] - top_S2[:, 1]), predicted_S != labels_S
    is_clear_S = ranks_S < CLEAREST_SHARE * group_sizes(predicted_S)
    return float(differs_S[is_clear_S].mean() / max(differs_S.mean(), 1e-6))
