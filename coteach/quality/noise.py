"""How given labels come about, and so what each image's true class probably is. On plain arrays.

    P(true class c | image, given label g)  ∝  belief(c) · share(c) · P(g | c, image)

`transition_model.py` models the last factor.
Suffixes give shapes: N images, K candidate classes of an image, C classes.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from coteach.quality.transition_model import WRONG_PSEUDO_COUNT, TransitionModel, class_shares
from coteach.quality.types import UNLABELLED, Labels, Mask

MAX_CANDIDATES = 16
# More images are fitted in interleaved groups, which bounds the memory.
MAX_IMAGES_PER_FIT = 100_000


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
    def likeliest(cls, probabilities_NC: NDArray[np.floating], labels_N: Labels) -> Self:
        ranking_NC, labelled = -probabilities_NC, np.flatnonzero(labels_N != UNLABELLED)
        ranking_NC[labelled, labels_N[labelled]] = -2
        held = min(MAX_CANDIDATES, probabilities_NC.shape[1])
        classes_NK = np.argpartition(ranking_NC, held - 1, axis=1)[:, :held]
        probabilities_NK = np.take_along_axis(probabilities_NC, classes_NK, 1)
        return cls(classes_NK.astype(np.int32), probabilities_NK.astype(np.float32))

    @classmethod
    def certain(cls, labels_N: Labels, held: int, classes: int) -> Self:
        classes_NK = ((labels_N[:, None] + np.arange(held)) % classes).astype(np.int32)
        return cls(classes_NK, (classes_NK == labels_N[:, None]).astype(np.float32))

    @property
    def best_classes(self) -> Labels:
        return self.classes_NK[np.arange(len(self)), self.probabilities_NK.argmax(1)].astype(np.int64)

    @property
    def unheld_N1(self) -> NDArray[np.float32]:
        """What each row lacks to one. It belongs to the classes that are not held."""
        return (1 - self.probabilities_NK.sum(1, keepdims=True)).clip(min=0)

    def of_labels(self, labels_N: Labels) -> NDArray[np.float32]:
        return (self.probabilities_NK * (self.classes_NK == labels_N[:, None])).sum(1)

    def dense(self, classes: int) -> NDArray[np.float32]:
        """[N, C]. The classes that are not held share what a row lacks to one."""
        probabilities_NC = np.repeat(
            self.unheld_N1 / max(1, classes - self.classes_NK.shape[1]), classes, axis=1
        )
        np.put_along_axis(probabilities_NC, self.classes_NK, self.probabilities_NK, 1)
        return probabilities_NC

    def holding(self, labels_N: Labels, classes: int) -> Self:
        """With these labels among the held classes. One that is not takes the least likely's place."""
        rows = np.flatnonzero((labels_N != UNLABELLED) & (self.classes_NK != labels_N[:, None]).all(1))
        classes_NK, probabilities_NK = self.classes_NK.copy(), self.probabilities_NK.copy()
        places = rows, probabilities_NK[rows].argmin(1)
        share_N = self.unheld_N1[:, 0] / max(1, classes - classes_NK.shape[1])
        classes_NK[places], probabilities_NK[places] = labels_N[rows], share_N[rows].clip(min=1e-9)
        return type(self)(classes_NK, probabilities_NK)

    def without(self, ruled_out_N: Labels, given_N: Labels) -> Self:
        """Given that these classes are wrong. If no other is left, the given label is right."""
        rows, probabilities_NK = np.flatnonzero(ruled_out_N != UNLABELLED), self.probabilities_NK.copy()
        classes_RK = self.classes_NK[rows]
        left_RK = probabilities_NK[rows] + 1e-9 * (classes_RK == given_N[rows, None])
        left_RK *= classes_RK != ruled_out_N[rows, None]
        totals_R1 = left_RK.sum(1, keepdims=True) + self.take(rows).unheld_N1
        probabilities_NK[rows] = left_RK / totals_R1.clip(min=1e-12)
        return type(self)(self.classes_NK, probabilities_NK)

    def with_shares(self, shares_C: NDArray[np.floating]) -> Self:
        """From beliefs that favour no class, the probabilities among classes of these sizes."""
        joint_NK = (self.probabilities_NK + 1e-12) * shares_C[self.classes_NK]
        totals_N1 = joint_NK.sum(1, keepdims=True) + self.unheld_N1 * shares_C.mean()
        return type(self)(self.classes_NK, (joint_NK / totals_N1).astype(np.float32))

    def reweighted(self, old: "Beliefs", new_NC: NDArray[np.floating]) -> Self:
        """This posterior, had it come from the new beliefs and not from the old."""
        new_NK = np.take_along_axis(new_NC, self.classes_NK, 1)
        joint_NK = self.probabilities_NK * (new_NK + 1e-12) / (old.probabilities_NK + 1e-12)
        return type(self)(self.classes_NK, joint_NK / (joint_NK.sum(1, keepdims=True) + self.unheld_N1))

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
    look_alike_power: float = 0
    """γ: how much the wrong labels follow what an image resembles."""
    pseudo_count: float = WRONG_PSEUDO_COUNT
    """How strongly the mistakes were shrunk toward symmetric noise."""

    @property
    def rate(self) -> float:
        return share_wrong(self.counts_CC)


def fit_noise(
    beliefs: Beliefs,
    labels_N: Labels,
    classes: int,
    trusted_N: Mask | None = None,
    power_bounds: tuple[float, float] = (0, 1),
    scenes_N: Labels | None = None,
) -> NoiseModel:
    """From beliefs that come from the images alone and favour no class.

    A trusted label is certain. Neither it nor an unlabelled image counts toward the noise.
    `power_bounds` limit γ. The images that share a number in `scenes_N` are one piece of evidence.
    """
    scenes_N = np.arange(len(labels_N)) if scenes_N is None else scenes_N
    is_labelled_N = labels_N != UNLABELLED
    trusted_N = np.zeros(len(labels_N), bool) if trusted_N is None else trusted_N & is_labelled_N
    classes_NK, beliefs_NK = beliefs.classes_NK, beliefs.probabilities_NK
    posterior_NK = (classes_NK == labels_N[:, None]).astype(np.float32)
    counts_CC = np.zeros((classes, classes))

    doubtful = np.flatnonzero(is_labelled_N & ~trusted_N)
    groups, pseudo_count = math.ceil(len(doubtful) / MAX_IMAGES_PER_FIT), WRONG_PSEUDO_COUNT
    for rows in (doubtful[start::groups] for start in range(groups)):
        model = TransitionModel(classes_NK[rows], beliefs_NK[rows], labels_N[rows], classes, scenes_N[rows])
        fit = model.fit(power_bounds)
        posterior_NK[rows], power_bounds = fit.posterior_NK, (fit.look_alike_power, fit.look_alike_power)
        counts_CC, pseudo_count = counts_CC + model.counts(fit.posterior_NK), fit.pseudo_count

    unlabelled = beliefs.take(np.flatnonzero(~is_labelled_N)).with_shares(class_shares(counts_CC))
    posterior_NK[~is_labelled_N] = unlabelled.probabilities_NK
    return NoiseModel(counts_CC, Beliefs(classes_NK, posterior_NK), power_bounds[0], pseudo_count)


def settled(noise: NoiseModel, rows: Labels, fitted_R: Labels, true_R: Labels) -> NoiseModel:
    """After these rows, which were fitted with one label, have been found to be of the true classes."""
    classes, posterior = len(noise.counts_CC), noise.posterior
    counts_CC = noise.counts_CC.copy()
    classes_NK = posterior.classes_NK.copy()
    posterior_NK = posterior.probabilities_NK.copy()
    np.subtract.at(counts_CC, (classes_NK[rows], fitted_R[:, None]), posterior_NK[rows])
    certain = Beliefs.certain(true_R, classes_NK.shape[1], classes)
    classes_NK[rows], posterior_NK[rows] = certain.classes_NK, certain.probabilities_NK
    return NoiseModel(counts_CC.clip(min=0), Beliefs(classes_NK, posterior_NK), noise.look_alike_power)


def with_guesses(
    noise: NoiseModel, beliefs: Beliefs, labels_N: Labels, rows: Labels, share: float
) -> NoiseModel:
    """As if this share of these rows' labels told nothing: people are misled by what misleads a model."""
    before, classes = noise.posterior, len(noise.counts_CC)
    unheard_NK = beliefs.take(rows).with_shares(class_shares(noise.counts_CC)).probabilities_NK
    after = Beliefs(before.classes_NK, before.probabilities_NK.copy())
    after.probabilities_NK[rows] += np.float32(share) * (unheard_NK - before.probabilities_NK[rows])
    old_CC, new_CC = (expected_counts(x, rows, labels_N[rows], classes) for x in (before, after))
    return replace(noise, counts_CC=(noise.counts_CC + new_CC - old_CC).clip(min=0), posterior=after)


def expected_counts(posterior: Beliefs, rows_V: Labels, labels_V: Labels, classes: int) -> np.ndarray:
    """The expected number of these rows' labels (column) for each true class (row)."""
    cells_VK = posterior.classes_NK[rows_V].astype(np.int64) * classes + labels_V[:, None]
    held_CC = np.bincount(cells_VK.ravel(), posterior.probabilities_NK[rows_V].ravel(), classes**2)
    unheld_C = np.bincount(labels_V, posterior.take(rows_V).unheld_N1[:, 0], classes) / (classes - 1)
    return held_CC.reshape(classes, classes) + unheld_C - np.diag(unheld_C)


def share_wrong(counts_CC: NDArray[np.float64]) -> float:
    return float(np.clip(1 - counts_CC.trace() / counts_CC.sum(), 0, 1)) if counts_CC.sum() > 0.5 else 0
