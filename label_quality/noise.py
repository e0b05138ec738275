"""How given labels come about, and so what each image's true class probably is. On plain arrays.

    P(true class c | image, given label g)  ∝  belief(c) · P(c, g)

Suffixes give shapes: N images, K candidate classes of an image, C classes.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar

from label_quality.types import UNLABELLED, Predictions

MAX_CANDIDATES = 16
EM_ROUNDS = 30
MIN_DOUBT_THAT_FLAGS = 0.3

Labels = NDArray[np.int64]


@dataclass(frozen=True)
class Beliefs:
    """Each image's likeliest classes, its given label among them. All classes would not fit in memory."""

    classes_NK: NDArray[np.int32]
    probabilities_NK: NDArray[np.float32]

    def __len__(self) -> int:
        return len(self.classes_NK)

    def take(self, rows: slice | NDArray[np.int64]) -> Self:
        return type(self)(self.classes_NK[rows], self.probabilities_NK[rows])

    @classmethod
    def join(cls, *parts: "Beliefs") -> Self:
        classes, probabilities = zip(*((p.classes_NK, p.probabilities_NK) for p in parts), strict=True)
        return cls(np.concatenate(classes), np.concatenate(probabilities))


@dataclass(frozen=True)
class NoiseModel:
    counts_CC: NDArray[np.float64]
    """The expected number of images of each true class (row) with each given label (column)."""
    posterior: Beliefs
    """What a row lacks to one belongs to the classes that are not held."""


@dataclass(frozen=True)
class Verdict:
    counts_CC: NDArray[np.float64]
    predictions: Predictions
    """Each image's suggested label, and the probability that its given label is right."""

    @property
    def rate(self) -> float:
        return float(np.clip(1 - self.counts_CC.trace() / self.counts_CC.sum(), 0, 1))


def judge(beliefs: Beliefs, labels_N: Labels, classes: int) -> Verdict:
    """Where a label is in enough doubt, the likeliest other is suggested."""
    noise = fit_noise(beliefs, labels_N, classes)
    is_given_NK, posterior_NK = beliefs.classes_NK == labels_N[:, None], noise.posterior.probabilities_NK
    of_given_N = (posterior_NK * is_given_NK).sum(1)
    others_N = beliefs.classes_NK[np.arange(len(beliefs)), np.where(is_given_NK, -1, posterior_NK).argmax(1)]
    suggested_N = np.where(1 - of_given_N > doubt_that_flags(1 - of_given_N), others_N, labels_N)
    return Verdict(noise.counts_CC, Predictions(suggested_N, of_given_N))


def doubt_that_flags(doubts_N: NDArray[np.floating]) -> float:
    """The threshold with the best expected F1, which is half of that F1. So a weaker judge flags sooner."""
    found_N = np.sort(doubts_N)[::-1].cumsum(dtype=np.float64)
    halves_N = found_N / (np.arange(1, len(found_N) + 1) + found_N[-1])
    return max(MIN_DOUBT_THAT_FLAGS, float(halves_N.max()))


def fit_noise(beliefs: Beliefs, labels_N: Labels, classes: int) -> NoiseModel:
    """Expectation-maximisation, from beliefs that come from the images alone and favour no class.

    Each class's row is shrunk toward symmetric noise by C imaginary images. An image's own share is taken
    out of the counts that judge it: with many classes, most cells hold nothing else. The classes that are
    not held count as one more candidate, or a weak network would seem to bear out every given label.
    """
    true_NK, is_labelled_N1 = beliefs.classes_NK.astype(np.int64), labels_N[:, None] != UNLABELLED
    cells_NK, is_given_NK = true_NK * classes + labels_N[:, None].clip(min=0), true_NK == labels_N[:, None]
    evidence_NK = beliefs.probabilities_NK.astype(np.float64) + 1e-12

    unheld_N1 = (1 - evidence_NK.sum(1, keepdims=True)).clip(min=0) * (true_NK.shape[1] < classes)

    def count(posterior_NK: NDArray[np.float64]) -> NDArray[np.float64]:
        weights_NK = posterior_NK * is_labelled_N1
        sums_CC = np.bincount(cells_NK.ravel(), weights_NK.ravel(), classes**2).reshape(classes, classes)
        rest_N = (is_labelled_N1[:, 0] - weights_NK.sum(1)).clip(min=0)
        rest_C = np.bincount(labels_N.clip(min=0), rest_N, classes) / (classes - 1)
        return np.asarray(sums_CC + rest_C - np.diag(rest_C), np.float64)

    def update(joint_NK: NDArray[np.float64], of_unheld: float) -> NDArray[np.float64]:
        weights_NK = evidence_NK * joint_NK
        unheld_weights_N1 = unheld_N1 * np.where(is_labelled_N1, of_unheld, joint_NK.mean(1, keepdims=True))
        return weights_NK / (weights_NK.sum(1, keepdims=True) + unheld_weights_N1)

    # The weaker the beliefs, the less each round moves. So the start is the best symmetric noise.
    right = _share_right((evidence_NK * is_given_NK).sum(1)[is_labelled_N1[:, 0]], classes)
    wrong = (1 - right) / (classes - 1)
    posterior_NK = update(np.where(is_given_NK, right, wrong), wrong)
    for _ in range(EM_ROUNDS):
        counts_CC = count(posterior_NK)
        sizes_C = counts_CC.sum(1)
        right = (counts_CC.trace() + 1) / (sizes_C.sum() + 2)
        wrong = (1 - right) / (classes - 1)
        imagined_NK = classes * np.where(is_given_NK, right, wrong)
        others_NK = (counts_CC.ravel()[cells_NK] - posterior_NK).clip(min=0)
        noise_NK = np.where(is_labelled_N1, (others_NK + imagined_NK) / (sizes_C + classes)[true_NK], 1)
        posterior_NK = update((sizes_C + 1)[true_NK] * noise_NK, (sizes_C.mean() + 1) * wrong)
    return NoiseModel(count(posterior_NK), Beliefs(beliefs.classes_NK, posterior_NK.astype(np.float32)))


def _share_right(of_given_N: NDArray[np.float64], classes: int) -> float:
    """The likeliest under symmetric noise, from each image's belief in its given label."""

    def loss(right: float) -> float:
        return -float(np.log(right * of_given_N + (1 - right) * (1 - of_given_N) / (classes - 1)).sum())

    return float(minimize_scalar(loss, bounds=(0.01, 0.99), method="bounded").x)
