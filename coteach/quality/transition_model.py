"""A model of how labels are given, fitted by expectation-maximisation (EM).

    P(given label g | true class c, image)  ∝  W[c, g] · belief(g | image)^γ,   normalised over g

W holds the mistakes that depend on the class alone. The second factor is for people, who confuse what looks
alike: they err more on doubtful images, and toward the classes that those resemble. Random flips have γ = 0.

A rare class could be explained away, with all its labels as mistakes for a common one. Three things prevent
that. Each label is expected to be wrong as often as the others, until its own images show more. The classes'
shares are settled while γ is 0. And an image of a small class may look like none of the others in it.

Suffixes give shapes: N images, K candidate classes of an image, J of those that it resembles, C classes.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar

from coteach.quality.sampling import group_sizes

Array = NDArray[np.floating]

LOOK_ALIKES = 8
# Beliefs below this say nothing about what an image resembles.
BELIEF_FLOOR = 3e-5
# Above these, beliefs that are too sure would make clean labels look noisy.
LOOK_ALIKE_POWERS = (0, 0.1, 0.2, 0.3, 0.4)
# W is shrunk toward symmetric noise by pseudo-counts. Those of a wrong cell are searched, but not below
# FEWEST_WRONG a row: fewer make the labels likelier only by taking the model's own confusions for noise.
RIGHT_PSEUDO_COUNT, WRONG_PSEUDO_COUNT, PSEUDO_COUNT_STEP, FEWEST_WRONG = 10, 0.7, 3, 6
SHRINKAGE_ROUNDS, MAX_ROUNDS_AT_ZERO, ROUNDS_PER_POWER, LAST_ROUNDS = 4, 20, 3, 3
# The log likelihood, summed over the images, that a larger γ or another shrinkage must gain.
MIN_GAIN = 1.5
# Annotators favour some classes, which spreads the logarithms of the class sizes by about this much.
SPREAD_FROM_ANNOTATORS = 0.3
# A label's own rate of mistakes is shrunk toward that of all labels by so many pseudo-counts.
MISTAKES_PER_LABEL = 10
# After n images of a class, the next one looks like none of them with the chance NOVELTY / (NOVELTY + n).
NOVELTY = 2


@dataclass(frozen=True)
class Fit:
    posterior_NK: Array
    """What a row lacks to one belongs to the classes that are not held."""
    weights_CC: Array
    """W."""
    look_alike_power: float
    """γ."""
    pseudo_count: float
    log_likelihood: float
    """Of the given labels, each with its own share taken out of W."""
    shares_C: Array
    """The true classes' prior."""


class TransitionModel:
    """Every image has a given label, which is among its candidates. The beliefs favour no class."""

    def __init__(
        self,
        classes_NK: NDArray[np.integer],
        beliefs_NK: Array,
        labels_N: NDArray[np.int64],
        classes: int,
        scenes_N: NDArray[np.int64],
    ) -> None:
        """The images of one scene count as one."""
        self._weights_N1 = (1 / group_sizes(scenes_N))[:, None].astype(np.float32)
        self._own_N1 = self._weights_N1 * group_sizes(scenes_N * classes + labels_N)[:, None].astype(
            np.float32
        )
        self._classes, self._labels_N, self._true_NK = classes, labels_N, classes_NK.astype(np.int64)
        self._is_given_NK = self._true_NK == labels_N[:, None]
        self._cells_NK = self._true_NK * classes + labels_N[:, None]
        self._beliefs_NK = beliefs_NK.astype(np.float32) + np.float32(1e-12)
        candidates = classes_NK.shape[1]
        self._unheld_N = (1 - self._beliefs_NK.sum(1)).clip(min=0) * (candidates < classes)

        # Which classes an image resembles must not depend on its label, which takes one candidate's place.
        look_alikes = classes if candidates == classes else min(LOOK_ALIKES, candidates - 1)
        likeliest_NJ = np.argsort(-self._beliefs_NK, axis=1)[:, :look_alikes]
        self._alike_NJ = np.take_along_axis(self._true_NK, likeliest_NJ, 1)
        self._of_alike_NJ = np.take_along_axis(self._beliefs_NK, likeliest_NJ, 1)
        self._of_others_N = (1 - self._of_alike_NJ.sum(1)).clip(min=0) / max(1, classes - look_alikes)
        self._cells_NKJ = self._true_NK[:, :, None] * classes + self._alike_NJ[:, None, :]
        self._last_totals: tuple[Array, float, tuple[Array, Array]] | None = None
        self._resemblance: tuple[float, Array, Array, Array] | None = None

    def fit(self, power_bounds: tuple[float, float]) -> Fit:
        """γ rises from 0 for as long as the given labels become likelier, within these bounds."""
        fit, (power, highest) = self._start(), power_bounds
        for _ in range(SHRINKAGE_ROUNDS):
            fit = self._round(fit, 0, searches_shrinkage=True)
        if power == highest and power:
            return self._rounds(fit, power, ROUNDS_PER_POWER + LAST_ROUNDS)
        for _ in range(MAX_ROUNDS_AT_ZERO):  # What EM has still to gain would be credited to γ.
            earlier, fit = fit, self._round(fit, 0)
            if fit.log_likelihood < earlier.log_likelihood + MIN_GAIN / 3:
                break
        if power < highest:
            fit, best = self._search_power(fit)
            power = min(max(power, best), highest)
        return self._rounds(fit, power, LAST_ROUNDS) if power else fit

    def counts(self, posterior_NK: Array, of_scenes: bool = False) -> NDArray[np.float64]:
        """The expected number of images of each true class (row) with each given label (column)."""
        classes, weights_N1 = self._classes, self._weights_N1 if of_scenes else np.ones((1, 1), np.float32)
        held_NK, lacking_N = weights_N1 * posterior_NK, weights_N1[:, 0] * self._lacking(posterior_NK)
        held_CC = np.bincount(self._cells_NK.ravel(), held_NK.ravel(), classes**2).reshape(classes, -1)
        unheld_C = np.bincount(self._labels_N, lacking_N, classes) / (classes - 1)
        return np.asarray(held_CC + unheld_C - np.diag(unheld_C), np.float64)

    def _start(self) -> Fit:
        """The weaker the beliefs, the less each round moves. So the start is the best symmetric noise."""
        right = _share_right((self._beliefs_NK * self._is_given_NK).sum(1), self._classes)
        wrong = (1 - right) / (self._classes - 1)
        joint_NK = self._beliefs_NK * np.where(self._is_given_NK, np.float32(right), np.float32(wrong))
        posterior_NK = joint_NK / (joint_NK.sum(1) + wrong * self._unheld_N)[:, None]
        weights_CC = np.where(np.eye(self._classes, dtype=bool), np.float32(right), np.float32(wrong))
        return Fit(posterior_NK, weights_CC, 0, WRONG_PSEUDO_COUNT, -np.inf, np.ones(self._classes))

    def _search_power(self, fit: Fit) -> tuple[Fit, float]:
        """The best fit on the grid, and the peak of a parabola through it and its neighbours."""
        fits = [fit]
        for power in LOOK_ALIKE_POWERS[1:]:
            fits.append(self._rounds(fits[-1], power, ROUNDS_PER_POWER))
            if fits[-1].log_likelihood < fits[-2].log_likelihood + MIN_GAIN:
                break
        else:
            return fits[-1], fits[-1].look_alike_power
        if len(fits) == 2:
            return fit, 0
        below, at, above = (neighbour.log_likelihood for neighbour in fits[-3:])
        steps = min(1, (above - below) / (2 * (2 * at - below - above)))
        return fits[-2], fits[-2].look_alike_power + steps * LOOK_ALIKE_POWERS[1]

    def _rounds(self, fit: Fit, power: float, count: int) -> Fit:
        for _ in range(count):
            fit = self._round(fit, power)
        return fit

    def _round(self, fit: Fit, power: float, searches_shrinkage: bool = False) -> Fit:
        counts_CC, exposures_CC = self.counts(fit.posterior_NK, of_scenes=True), self._exposures(fit, power)
        shares_C = fit.shares_C if power else class_shares(counts_CC)
        judge = partial(self._judge, fit.posterior_NK, counts_CC, exposures_CC, shares_C, power)
        unchanged, fewest = judge(fit.pseudo_count), min(FEWEST_WRONG / self._classes, WRONG_PSEUDO_COUNT / 4)
        for pseudo_count in (fit.pseudo_count / PSEUDO_COUNT_STEP, fit.pseudo_count * PSEUDO_COUNT_STEP):
            if searches_shrinkage and pseudo_count >= fewest:
                other = judge(pseudo_count)
                if other.log_likelihood > unchanged.log_likelihood + MIN_GAIN:
                    return other
        return unchanged

    def _exposures(self, fit: Fit, power: float) -> Array:
        """Each cell's expected count for a weight of one. The best W is the counts divided by these."""
        classes, (floor_N, extra_NJ, _) = self._classes, self._resemblances(power)
        totals_NK, of_unheld_N = self._totals(fit.weights_CC, power)
        shares_NK = self._weights_N1 * fit.posterior_NK / totals_NK
        unheld_N = self._weights_N1[:, 0] * self._lacking(fit.posterior_NK) / of_unheld_N
        by_row_C = np.bincount(self._true_NK.ravel(), (shares_NK * floor_N[:, None]).ravel(), classes)
        exposures_CC = np.repeat(by_row_C[:, None] + unheld_N @ floor_N / classes, classes, axis=1)
        if power:
            extra_NKJ = shares_NK[:, :, None] * extra_NJ[:, None, :]
            exposures_CC += np.bincount(self._cells_NKJ.ravel(), extra_NKJ.ravel(), classes**2).reshape(
                classes, classes
            )
            by_column_NJ = unheld_N[:, None] * extra_NJ / classes
            exposures_CC += np.bincount(self._alike_NJ.ravel(), by_column_NJ.ravel(), classes)
        return exposures_CC

    def _judge(
        self,
        earlier_NK: Array,
        counts_CC: Array,
        exposures_CC: Array,
        shares_C: Array,
        power: float,
        pseudo_count: float,
    ) -> Fit:
        """A scene's own share is taken out of the counts that judge it: most cells may hold nothing else."""
        is_right_CC, of_given_N1 = np.eye(self._classes, dtype=bool), self._resemblances(power)[2][:, None]
        right = (counts_CC.trace() + 1) / exposures_CC.trace()
        wrong_C = usual_weights(counts_CC, exposures_CC)
        pseudo_counts_CC = np.where(is_right_CC, RIGHT_PSEUDO_COUNT, pseudo_count)
        per_image_CC = 1 / (exposures_CC + pseudo_counts_CC / np.where(is_right_CC, right, wrong_C))
        weights_CC = ((counts_CC + pseudo_counts_CC) * per_image_CC).astype(np.float32)

        def of_cells(values_CC: Array) -> Array:
            return values_CC.astype(np.float32).take(self._cells_NK)

        others_NK = (of_cells(counts_CC) - self._own_N1 * earlier_NK).clip(min=0)
        chances_NK = (others_NK + of_cells(pseudo_counts_CC)) * of_cells(per_image_CC) * of_given_N1
        totals_NK, of_unheld_N = self._totals(weights_CC, power)
        chances_NK /= (totals_NK - of_cells(weights_CC) * of_given_N1).clip(min=0) + chances_NK

        prior_NK, unheld_N = self._beliefs_NK * shares_C[self._true_NK], self._unheld_N * shares_C.mean()
        novel_NK = novel_shares(counts_CC, shares_C)[self._true_NK] * self._is_given_NK
        prior_NK += (prior_NK.sum(1) + unheld_N)[:, None] * novel_NK
        joint_NK, wrong_N = prior_NK * chances_NK, wrong_C.astype(np.float32)[self._labels_N]
        evidence_N = joint_NK.sum(1) + unheld_N * wrong_N * of_given_N1[:, 0] / of_unheld_N
        logs_N = self._weights_N1[:, 0] * np.log(evidence_N / (prior_NK.sum(1) + unheld_N))
        log_likelihood = float(logs_N.sum(dtype=np.float64))
        return Fit(joint_NK / evidence_N[:, None], weights_CC, power, pseudo_count, log_likelihood, shares_C)

    def _totals(self, weights_CC: Array, power: float) -> tuple[Array, Array]:
        """The sum over g of W[c, g] · belief(g)^γ, for each candidate c and for a class that is not held."""
        if self._last_totals and self._last_totals[0] is weights_CC and self._last_totals[1] == power:
            return self._last_totals[2]
        floor_N, extra_NJ, _ = self._resemblances(power)
        rows_C = weights_CC.sum(1)
        totals_NK = rows_C[self._true_NK] * floor_N[:, None]
        if power:
            totals_NK += np.einsum("nkj,nj->nk", weights_CC.take(self._cells_NKJ), extra_NJ)
        wrong = (rows_C - weights_CC.diagonal()).mean() / (self._classes - 1)
        self._last_totals = weights_CC, power, (totals_NK, rows_C.mean() * floor_N + wrong * extra_NJ.sum(1))
        return self._last_totals[2]

    def _resemblances(self, power: float) -> tuple[Array, Array, Array]:
        """belief^γ: what every class has, what the look-alikes have beyond that, and the given label's."""
        if self._resemblance is None or self._resemblance[0] != power:
            floor_N = (self._of_others_N + BELIEF_FLOOR) ** float(power)
            extra_NJ = ((self._of_alike_NJ + BELIEF_FLOOR) ** float(power) - floor_N[:, None]).clip(min=0)
            of_given_N = floor_N + (extra_NJ * (self._alike_NJ == self._labels_N[:, None])).sum(1)
            self._resemblance = power, floor_N, extra_NJ, of_given_N
        return self._resemblance[1:]

    def _lacking(self, posterior_NK: Array) -> Array:
        return (1 - posterior_NK.sum(1)).clip(min=0) * (posterior_NK.shape[1] < self._classes)


def class_shares(counts_CC: Array) -> Array:
    """The true classes' prior, up to a factor. It is shrunk toward equal shares, as by James and Stein."""
    log_sizes_C = np.log(counts_CC.sum(1) + 1)
    return np.exp(share_of_real_spread(log_sizes_C) * log_sizes_C).astype(np.float32)


def share_of_real_spread(log_sizes_C: Array) -> float:
    """How much of the differences between these sizes is not from the annotators' preferences."""
    return 1 - SPREAD_FROM_ANNOTATORS**2 / max(float(log_sizes_C.var()), SPREAD_FROM_ANNOTATORS**2)


def usual_weights(counts_CC: Array, exposures_CC: Array) -> Array:
    """For each label, the weight in W toward which its wrong cells are shrunk.

    Before its own mistakes are counted, a label that is given half as often is given wrongly half as often.
    """
    mistakes_C, exposures_C = (x.sum(0) - x.diagonal() for x in (counts_CC, exposures_CC))
    expected_C = class_shares(counts_CC.T).astype(np.float64)
    expected_C *= (mistakes_C.sum() + 1) / (expected_C @ exposures_C + 1e-9)
    return (mistakes_C + MISTAKES_PER_LABEL) / (exposures_C + MISTAKES_PER_LABEL / expected_C)


def novel_shares(counts_CC: Array, shares_C: Array) -> Array:
    """The chance that an image is of each class though it looks like none of that class's others."""
    sizes_C = counts_CC.sum(1)
    chances_C = NOVELTY / (NOVELTY + sizes_C)
    # The beliefs are calibrated for a class of the usual size, and so already allow for its chance.
    beyond_C = (chances_C - np.average(chances_C, weights=sizes_C + 1e-9)).clip(min=0)
    return (shares_C / shares_C.sum() * beyond_C).astype(np.float32)


def _share_right(of_given_N: Array, classes: int) -> float:
    """The likeliest share of right labels under symmetric noise, from each image's belief in its label."""
    of_given_N = of_given_N.astype(np.float64).clip(0, 1)

    def loss(right: float) -> float:
        return -float(np.log(right * of_given_N + (1 - right) * (1 - of_given_N) / (classes - 1)).mean())

    return float(minimize_scalar(loss, bounds=(0.01, 0.99), method="bounded").x)
