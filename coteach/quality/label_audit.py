"""From a noise model to what is said about each label: whether to flag it, and whether to change it unseen.

Suffixes give shapes: N images, K candidate classes of an image, C classes.
"""

from dataclasses import dataclass, field, fields

import numpy as np
from numpy.typing import NDArray

from coteach.quality.noise import Beliefs, NoiseModel, share_wrong
from coteach.quality.noise_range import NoiseEvidence, NoiseRange, noise_range
from coteach.quality.sampling import ranks_within
from coteach.quality.types import UNLABELLED, Labels, Mask

MIN_DOUBT_THAT_FLAGS = 0.3
# A label is changed unseen if another would be this probable even with as little noise as there may be.
SURE_ENOUGH = 0.5
# That is the interval's low end, less a share of the model's doubt, which rises with the doubt up to this.
# Few scenes add to that share.
MARGIN, STANDARD_ERRORS_PER_DOUBT = 0.25, 8
# A model that is right this often may also overrule the few labels of which it is this sure.
BLATANT = 0.98
LABELS_THAT_STAY = 3


@dataclass(frozen=True)
class LabelAudit:
    """What was found about each image's given label."""

    given_N: Labels
    alternatives_N: Labels
    """For a flagged or unlabelled image the likeliest other class, and else its given label."""
    of_given_N: NDArray[np.float32]
    """The probability that the given label is right."""
    priorities_N: NDArray[np.float32]
    """The probability that the likelier of the given label and the alternative is wrong."""
    is_sure_N: Mask
    """Whether the alternative is so clearly likelier that it may replace the label with no review."""
    counts_CC: NDArray[np.float64] = field(default_factory=lambda: np.empty((0, 0)))
    """The estimated number of images, by true class and given label."""
    noise_range: NoiseRange | None = None
    agreement: float = 0
    """The share of the untrusted labels that the teacher predicts, each without having seen it."""
    is_out_of_fold: bool = True
    """False if the model that judged the labels had trained on them."""

    @property
    def rate(self) -> float:
        return share_wrong(self.counts_CC)

    @property
    def is_flagged_N(self) -> Mask:
        return (self.alternatives_N != self.given_N) & (self.given_N != UNLABELLED)

    @property
    def suggested_N(self) -> Labels:
        """The labels after the sure changes."""
        return np.where(self.is_sure_N, self.alternatives_N, self.given_N)

    @property
    def likeliest_N(self) -> Labels:
        is_likelier_N = self.is_sure_N | (1 - self.priorities_N > self.of_given_N + 1e-5)
        return np.where(is_likelier_N, self.alternatives_N, self.given_N)

    def as_beliefs(self) -> Beliefs:
        """Of the given label and the alternative alone."""
        of_other_N = np.minimum(1 - self.priorities_N, 1 - self.of_given_N) * (
            self.alternatives_N != self.given_N
        )
        classes_N2 = np.c_[self.given_N, self.alternatives_N]
        probabilities_N2 = np.c_[self.of_given_N, of_other_N]
        return Beliefs(classes_N2.astype(np.int32), probabilities_N2.astype(np.float32))

    def take(self, rows: NDArray[np.int64]) -> "LabelAudit":
        values = {field.name: getattr(self, field.name) for field in fields(LabelAudit)}
        return LabelAudit(**{name: x[rows] if name.endswith("_N") else x for name, x in values.items()})


def audit_of(
    noise: NoiseModel, labels_N: Labels, signs: NoiseEvidence, bounds: NoiseRange | None = None
) -> LabelAudit:
    """Where the features cannot judge, no label is flagged. An unlabelled image always gets its likeliest."""
    posterior = noise.posterior
    is_labelled_N = labels_N != UNLABELLED
    bounds = bounds or noise_range(noise.rate, signs)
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
    alternatives_N = np.where(is_flagged_N | ~is_labelled_N, others_N, labels_N)
    priorities_N = (1 - np.maximum(of_given_N, posterior.of_labels(alternatives_N))).clip(0, 1)
    is_sure_N |= ~is_labelled_N
    return LabelAudit(labels_N, alternatives_N, of_given_N, priorities_N, is_sure_N, noise.counts_CC, bounds)


def last_of_their_class(labels_N: Labels, of_given_N: NDArray[np.floating]) -> Mask:
    """The few likeliest images of each label. Only a person may take those, so no class is emptied."""
    return ranks_within(labels_N, -of_given_N) < LABELS_THAT_STAY


def doubt_that_flags(doubts_N: NDArray[np.floating]) -> float:
    """The threshold with the best expected F1, which is half of that F1. So a weaker judge flags sooner."""
    found_N = np.sort(doubts_N)[::-1].cumsum(dtype=np.float64)
    halves_N = found_N / (np.arange(1, len(found_N) + 1) + found_N[-1])
    return max(MIN_DOUBT_THAT_FLAGS, float(halves_N.max()))
