"""Calibrating the teacher's scores with no trusted label.

Clean labels calibrate them as trusted ones would. Noisy ones cannot: an annotator who errs on doubtful images
gives the same labels as one who is always right about images that are more doubtful. So there are two ends:

- The slopes that fit the given labels. They take only *evident* noise, on clear images, for noise.
- The assumed slopes, which suit features that part the classes well. They take every disagreement for noise.

The truth lies nearer the second if a class's images have many dimensions, if the labels disagree on the
clearest images nearly as often as on all, and if the doubt goes once the regression learns its own
predictions, as it does where the classes are clusters. A logistic curve weighs these three signs.

Suffixes give shapes: S images of a sample, C classes.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from coteach.quality.kernel import Array
from coteach.quality.noise import Beliefs
from coteach.quality.noise_range import NoiseEvidence
from coteach.quality.sampling import group_sizes, ranks_within
from coteach.quality.score_calibration import ASSUMED_SLOPE, ScoreCalibration, log_shares
from coteach.quality.transition_model import class_shares, share_of_real_spread
from coteach.quality.types import Labels

# The evident noise, as a share of the model's doubt, up to which labels seem clean and from which noisy.
EVIDENT_IF_NOISY = (0.05, 0.12)
# The same for the disagreement on this share of each class, the clearest images, as a share of that on all.
CLEAREST_SHARE, CLEAR_RATIO_IF_NOISY = 0.25, (0.35, 0.55)
# The curve's intercept, and its weights of the three signs. They were fitted on development datasets.
WEIGHTS_OF_SIGNS, FARTHEST_SHARE, CLEAR_RATIO_OF_EVIDENT_NOISE = (-14.4, 1.6, 6.4, -3.85), 1.1, 0.8
# The slopes' prior falls to this share of the assumed ones, with few dimensions and with ambiguous scores.
WEAKEST_SLOPE_SHARE, OF_DIMENSIONS, OF_AMBIGUITY = 0.35, 1.3, -6.9
FARTHEST_WAY, LEAST_SHARE_RIGHT = 1.3, 0.2


class CalibrationBounds:
    """The softest and the sharpest calibration that the labels allow.

    A *doubt* is the share of the images that a calibration expects to misclassify."""

    def __init__(self, scores_SC: Array, labels_S: Labels, scenes_S: Labels, dimensions: float) -> None:
        """`dimensions` is how many the images of a class spread over."""
        classes, assumed, self._scores_SC = scores_SC.shape[1], ScoreCalibration.assumed(scores_SC), scores_SC
        # The divisor is about the doubt of scores that have no clusters.
        ambiguity = assumed.doubt(scores_SC, log_shares(labels_S, classes)) / (1 - classes**-0.3)
        strength = expit(OF_DIMENSIONS * np.log(dimensions) + OF_AMBIGUITY * ambiguity)
        usual_slope = ASSUMED_SLOPE * np.interp(strength, (0, 1), (WEAKEST_SLOPE_SHARE, 1))
        weights_S = (1 / group_sizes(scenes_S)).astype(np.float32)
        of_given, self.evident_noise = assumed.fitted_to_given(
            scores_SC, labels_S, weights_S, float(usual_slope)
        )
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


def dimensions_within(embeddings_SD: np.ndarray, classes_S: Labels) -> float:
    """How many dimensions the images of a class spread over in effect: their variances' participation ratio.

    It is taken from the products of distinct rows, which a small sample hardly biases.
    """
    is_alike_SS = classes_S[:, None] == classes_S
    centred_SD = embeddings_SD - (is_alike_SS / is_alike_SS.sum(1, keepdims=True)) @ embeddings_SD
    products_SS = centred_SD @ centred_SD.T
    pairs_SS = ~is_alike_SS if len(set(classes_S)) > 1 else ~np.eye(len(classes_S), dtype=bool)
    squares = np.square(products_SS[pairs_SS]).mean()
    return max(1, float(products_SS.diagonal().mean() ** 2 / squares)) if squares else 1


def guess_doubt(ends: CalibrationBounds, dimensions: float, own_scores_SC: Array) -> Guess:
    """`own_scores_SC` are the left-out scores of a regression that has learnt the first one's predictions."""
    noisiness = np.interp(ends.evident_noise / max(ends.doubt_by_given, 1e-3), EVIDENT_IF_NOISY, (0, 1))
    # The regression learns noise that always confuses the same classes, so none of that is evident.
    is_paired = np.interp(ends.clear_ratio, CLEAR_RATIO_IF_NOISY, (0, 1))
    prior_C = log_shares(own_scores_SC.argmax(1), own_scores_SC.shape[1])
    doubt_left = ScoreCalibration.assumed(own_scores_SC).doubt(own_scores_SC, prior_C)
    clear_ratio = np.clip(ends.clear_ratio, CLEAR_RATIO_OF_EVIDENT_NOISE * noisiness, 1)
    signs = 1, np.log(dimensions), clear_ratio, np.log((doubt_left + 0.003) / max(ends.doubt_by_given, 1e-3))
    share = FARTHEST_SHARE * max(noisiness, is_paired) * expit(np.dot(WEIGHTS_OF_SIGNS, signs))
    doubt = ends.doubt_by_given - share * max(0, ends.doubt_by_given - ends.assumed_doubt)
    return Guess(float(doubt), float(noisiness * min(1, share)))


def noise_evidence(
    ends: CalibrationBounds, beliefs: Beliefs, labels_N: Labels, counts_CC: np.ndarray, scenes: int
) -> NoiseEvidence:
    """`beliefs` are the calibrated ones about the given labels' images, and `counts_CC` the noise model's."""
    unheard = beliefs.with_shares(class_shares(counts_CC))
    doubt = 1 - unheard.probabilities_NK.max(1).mean()
    disagreement = (unheard.best_classes != labels_N).mean()
    taken, disputed = (max(0, ends.doubt_by_given - x) for x in (float(doubt), ends.assumed_doubt))
    return NoiseEvidence(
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
