"""How given labels come about, and so what each image's true class probably is. On plain arrays.

    P(true class c | image, given label g)  ∝  belief(c) · P(c, g)

Suffixes give shapes: N images, K candidate classes of an image, C classes.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from trainables.files import FormatError, write_atomically
from trainables.shards import UNLABELLED
from trainables.specs import Predictions
from trainables.storage import Location

FORMAT = 1
MOST_CANDIDATES = 16
EM_ROUNDS = 30
LEAST_DOUBT_THAT_FLAGS = 0.3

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

    def save(self, path: Location) -> None:
        arrays = {
            "format": np.array([FORMAT]),
            "classes": self.classes_NK,
            "probabilities": self.probabilities_NK,
        }
        write_atomically(path, safetensors.numpy.save(arrays))

    @classmethod
    def load(cls, path: Location) -> Self:
        arrays = safetensors.numpy.load(path.read_bytes())
        if arrays["format"][0] != FORMAT:
            raise FormatError(f"{path} has format {arrays['format'][0]}. Upgrade coteach.")
        return cls(arrays["classes"], arrays["probabilities"])


@dataclass(frozen=True)
class NoiseModel:
    counts_CC: NDArray[np.float64]
    """The expected number of images of each true class (row) with each given label (column)."""
    posterior: Beliefs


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
    return max(LEAST_DOUBT_THAT_FLAGS, float(halves_N.max()))


def fit_noise(beliefs: Beliefs, labels_N: Labels, classes: int) -> NoiseModel:
    """Expectation-maximisation, from beliefs that come from the images alone and favour no class.

    Each class's row is shrunk toward symmetric noise by C imaginary images. An image's own share is taken
    out of the counts that judge it: with many classes, most cells hold nothing else.
    """
    true_NK, is_labelled_N1 = beliefs.classes_NK.astype(np.int64), labels_N[:, None] != UNLABELLED
    cells_NK, is_given_NK = true_NK * classes + labels_N[:, None].clip(min=0), true_NK == labels_N[:, None]
    evidence_NK = beliefs.probabilities_NK.astype(np.float64) + 1e-12

    def count(posterior_NK: NDArray[np.float64]) -> NDArray[np.float64]:
        weights_NK = posterior_NK * is_labelled_N1
        sums = np.bincount(cells_NK.ravel(), weights_NK.ravel(), classes**2)
        return np.asarray(sums, np.float64).reshape(classes, classes)

    posterior_NK = evidence_NK / evidence_NK.sum(1, keepdims=True)
    for _ in range(EM_ROUNDS):
        counts_CC = count(posterior_NK)
        sizes_C = counts_CC.sum(1)
        right = (counts_CC.trace() + 1) / (sizes_C.sum() + 2)
        imagined_NK = classes * np.where(is_given_NK, right, (1 - right) / (classes - 1))
        others_NK = (counts_CC.ravel()[cells_NK] - posterior_NK).clip(min=0)
        noise_NK = np.where(is_labelled_N1, (others_NK + imagined_NK) / (sizes_C + classes)[true_NK], 1)
        posterior_NK = evidence_NK * (sizes_C + 1)[true_NK] * noise_NK
        posterior_NK /= posterior_NK.sum(1, keepdims=True)
    return NoiseModel(count(posterior_NK), Beliefs(beliefs.classes_NK, posterior_NK.astype(np.float32)))
