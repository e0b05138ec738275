"""From a noise model to what is said about each label: whether to flag it, and whether to change it unseen.

Suffixes give shapes: N images, K candidate classes of an image, C classes.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from coteach.quality.noise import Beliefs, Labels, Mask, NoiseModel, share_wrong
from coteach.quality.noise_range import NoiseEvidence, NoiseRange, noise_range
from coteach.quality.sampling import ranks_within
from coteach.quality.types import UNLABELLED, Predictions

MIN_DOUBT_THAT_FLAGS = 0.3
# A label is changed unseen if another would be this probable even with as little noise as there may be.
SURE_ENOUGH = 0.5
# That is the interval's low end, less a share of the model's doubt, which rises with the doubt up to this.
# Few scenes add to that share.
MARGIN, STANDARD_ERRORS_PER_DOUBT = 0.25, 8
# A model that is right this often may also overrule the few labels of which it is this sure.
BLATANT = 0.98
LABELS_THAT_STAY = 3
# Earlier releases did not store which changes are sure. Those under this priority are taken to be.
SURE_PRIORITY = 0.1


@dataclass(frozen=True)
class Verdict:
    counts_CC: NDArray[np.float64]
    predictions: Predictions
    """For a flagged image the likeliest other class, else its own label; and the probability of its own."""
    priorities_N: NDArray[np.float32]
    """The probability that the likelier of those two is wrong."""
    is_sure_N: Mask
    """Whether the other class is so clearly likelier that it may replace the label with no review."""
    noise_range: NoiseRange | None = None
    """None in what an earlier release stored."""

    @property
    def rate(self) -> float:
        return share_wrong(self.counts_CC)

    def suggested(self, given_N: Labels) -> Labels:
        """The labels after the sure changes."""
        return np.where(self.is_sure_N, self.predictions.labels, given_N)

    def likeliest(self, given_N: Labels) -> Labels:
        others_N, of_given_N = self.predictions
        return np.where(self.is_sure_N | (1 - self.priorities_N > of_given_N + 1e-5), others_N, given_N)

    def as_beliefs(self, given_N: Labels) -> Beliefs:
        """Of the given label and the other class alone."""
        others_N, of_given_N = self.predictions
        of_other_N = np.minimum(1 - self.priorities_N, 1 - of_given_N) * (others_N != given_N)
        return Beliefs(np.c_[given_N, others_N].astype(np.int32), np.c_[of_given_N, of_other_N].astype("f4"))

    def take(self, rows: slice | NDArray[np.int64]) -> Self:
        predictions = Predictions(
            self.predictions.labels[rows], self.predictions.probability_of_given_label[rows]
        )
        return replace(
            self,
            predictions=predictions,
            priorities_N=self.priorities_N[rows],
            is_sure_N=self.is_sure_N[rows],
        )


def verdict_of(
    noise: NoiseModel, labels_N: Labels, signs: NoiseEvidence, bounds: NoiseRange | None = None
) -> Verdict:
    """Where the features cannot judge, no label is flagged. An unlabelled image always gets its likeliest."""
    posterior, is_labelled_N, bounds = (
        noise.posterior,
        labels_N != UNLABELLED,
        bounds or noise_range(noise.rate, signs),
    )
    of_given_N, is_given_NK = posterior.of_labels(labels_N), posterior.classes_NK == labels_N[:, None]
    others_N = Beliefs(
        posterior.classes_NK, np.where(is_given_NK, -1, posterior.probabilities_NK)
    ).best_classes
    of_other_N, doubts_N = posterior.of_labels(others_N), 1 - of_given_N
    is_flagged_N = (doubts_N > doubt_that_flags(doubts_N[is_labelled_N])) & (not bounds.cannot_judge)

    standard_error = np.sqrt(noise.rate / max(1, signs.scenes))
    margin = (min(MARGIN, signs.doubt) + STANDARD_ERRORS_PER_DOUBT * standard_error) * signs.doubt
    least_share = max(0, bounds.low - margin) / max(noise.rate, 1e-9)
    is_sure_N = least_share * of_other_N > SURE_ENOUGH * (least_share * doubts_N + of_given_N)
    is_sure_N |= (of_other_N > BLATANT) & (signs.doubt < 1 - BLATANT)
    is_sure_N &= is_flagged_N & ~last_of_their_class(labels_N, of_given_N) & (of_other_N > of_given_N)
    predictions = Predictions(np.where(is_flagged_N | ~is_labelled_N, others_N, labels_N), of_given_N)
    priorities_N = (1 - np.maximum(of_given_N, posterior.of_labels(predictions.labels))).clip(0, 1)
    return Verdict(noise.counts_CC, predictions, priorities_N, is_sure_N | ~is_labelled_N, bounds)


def last_of_their_class(labels_N: Labels, of_given_N: NDArray[np.floating]) -> Mask:
    """The few likeliest images of each label. Only a person may take those, so no class is emptied."""
    return ranks_within(labels_N, -of_given_N) < LABELS_THAT_STAY


def doubt_that_flags(doubts_N: NDArray[np.floating]) -> float:
    """The threshold with the best expected F1, which is half of that F1. So a weaker judge flags sooner."""
    found_N = np.sort(doubts_N)[::-1].cumsum(dtype=np.float64)
    halves_N = found_N / (np.arange(1, len(found_N) + 1) + found_N[-1])
    return max(MIN_DOUBT_THAT_FLAGS, float(halves_N.max()))
