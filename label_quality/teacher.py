"""The teacher: from embeddings and unreliable labels, each image's probable class and a classifier.

1. Kernel ridge regression scores each image without its own label.
2. The scores are calibrated, on the trusted labels if there are any.
3. The noise model weighs these beliefs against the given labels.
4. Steps 1 to 3 are repeated once, with that posterior as the targets.
5. The classifier averages the logits of the ridge regression and of a logistic one on the last posterior.

Suffixes give shapes: N images, S of a sample, M landmarks, C classes.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from label_quality.copies import speakers
from label_quality.kernel import CPU, Array, Device, Embeddings, Kernel
from label_quality.logistic import MAX_VALUES, fit_logistic
from label_quality.noise import Beliefs, Labels, Mask, NoiseModel, Verdict, verdict_of
from label_quality.ridge import Ridge
from label_quality.rounds import Round, Rounds
from label_quality.score_calibration import soft_log
from label_quality.types import UNLABELLED
from label_quality.votes import Votes, label_chances, weigh_votes, weighed

NEAR_CHANCE = (
    "The features predict the labels no better than chance, so the flags and the noise rate mean little. "
    "Check that features and labels are in the same order, or try another backbone."
)
TRUSTED_WEIGHT = 3
LOGISTIC_SHARE, LOGISTIC_COORDINATES, LOGISTIC_PENALTY, LOGISTIC_PASSES = 1 / 3, 384, 0.05, 6
# With fewer trusted labels, the noise rate has a range: this share of the teacher's doubt, either way.
TRUSTED_FOR_A_RATE, UNKNOWN_SHARE_OF_DOUBT = 50, 0.28


@dataclass(frozen=True)
class Classifier:
    """With k the kernel's similarities: logits = slope · soft_log(k @ ridge) + k @ linear + biases."""

    kernel: Kernel
    ridge_MC: Array
    slope: float
    linear_MC: Array
    biases_C: Array

    def probabilities(self, embeddings: Embeddings) -> Array:
        return np.concatenate([softmax(logits_BC, axis=1) for logits_BC in self._logits(embeddings)])

    def predict(self, embeddings: Embeddings) -> Labels:
        return np.concatenate([logits_BC.argmax(1) for logits_BC in self._logits(embeddings)])

    def _logits(self, embeddings: Embeddings) -> Iterator[Array]:
        for _, block_BM in self.kernel.blocks(embeddings):
            yield self.slope * soft_log(block_BM @ self.ridge_MC) + block_BM @ self.linear_MC + self.biases_C


@dataclass(frozen=True)
class Teaching:
    classifier: Classifier
    verdict: Verdict
    agreement: float
    """The share of the untrusted labels that it predicts, each without having seen it."""
    is_near_chance: bool
    expected_errors: float
    """The share of the suggested labels that is probably wrong, among the labelled images."""
    noise_range: tuple[float, float] | None
    """Where the noise rate probably lies, if there were too few trusted labels to calibrate on."""
    posterior: Beliefs


def teach(
    embeddings: Embeddings,
    labels_N: Labels,
    trusted_N: Mask,
    classes: int,
    device: Device = CPU,
    previous_N: Labels | None = None,
    *,
    firsts_N: Labels | None = None,
    is_outlier_N: Mask | None = None,
    votes: Votes | None = None,
) -> Teaching:
    """An unlabelled image gets a suggestion, and teaches nothing. A trusted label is never doubted.

    `previous_N` holds the label that a trusted image had before a review, and otherwise `UNLABELLED`.
    `firsts_N` groups copies, of which only one teaches, or they would vouch for each other's label.
    An outlier's label is judged, and teaches nothing. A row with `votes` has their majority as its label.
    """
    given_N, is_certain_N, rows_N = labels_N, trusted_N & (labels_N != UNLABELLED), np.arange(len(labels_N))
    speakers_N = rows_N if firsts_N is None else speakers(firsts_N, given_N, is_certain_N)
    if not np.isin(given_N, [UNLABELLED, *np.unique(given_N[speakers_N])]).all():
        speakers_N = rows_N  # A whole class is alike to others: such features do not tell copies.
    is_silent_N = (speakers_N != rows_N) | (False if is_outlier_N is None else is_outlier_N)
    labels_N = np.where(is_silent_N, UNLABELLED, given_N)
    is_labelled_N = labels_N != UNLABELLED
    trusted_N = is_certain_N & is_labelled_N
    weights_N = np.where(trusted_N, TRUSTED_WEIGHT, is_labelled_N).astype(np.float32)
    ridge = Ridge(Kernel.fit(embeddings, classes), embeddings, weights_N, device)
    previous_N = np.full_like(labels_N, UNLABELLED) if previous_N is None else previous_N
    has_enough_trusted = (trusted_N & (previous_N == UNLABELLED)).sum() >= TRUSTED_FOR_A_RATE
    rounds = Rounds(ridge, labels_N, trusted_N, previous_N, classes)
    last = rounds.run()
    noise = last.noise
    if votes and len((heard := votes.take(is_labelled_N[votes.rows_V])).rows_V):
        noise = weigh_votes(noise, last.beliefs, labels_N, is_labelled_N & ~trusted_N, heard)
    posterior = _for_every_row(noise, labels_N, given_N, speakers_N, is_certain_N)
    last = replace(last, noise=replace(noise, posterior=posterior))
    verdict = verdict_of(last.noise, given_N)
    agrees_N = (last.beliefs.best_classes == labels_N)[is_labelled_N & ~trusted_N]
    return Teaching(
        classifier=_classifier(ridge, last, classes),
        verdict=verdict,
        agreement=float(agrees_N.sum() / max(1, len(agrees_N))),
        is_near_chance=_is_near_chance(rounds.first_agreement, labels_N),
        expected_errors=1
        - float(last.noise.posterior.of_labels(verdict.predictions.labels)[is_labelled_N].mean()),
        noise_range=None if has_enough_trusted else _noise_range(last, rounds.evident_noise),
        posterior=posterior,
    )


def _for_every_row(
    noise: NoiseModel, taught_N: Labels, given_N: Labels, speakers_N: Labels, is_certain_N: Mask
) -> Beliefs:
    """Copies share one posterior. A label that several of them have was probably copied, and counts once."""
    is_unheard_N = (given_N != UNLABELLED) & (given_N != taught_N[speakers_N]) & ~is_certain_N[speakers_N]
    rows_V, labels_V = np.unique(np.c_[speakers_N, given_N][is_unheard_N], axis=0).T
    posterior = weighed(noise.posterior, rows_V, labels_V, label_chances(noise.counts_CC)).take(speakers_N)
    certain = Beliefs.certain(given_N[is_certain_N], posterior.classes_NK.shape[1], len(noise.counts_CC))
    posterior.classes_NK[is_certain_N] = certain.classes_NK
    posterior.probabilities_NK[is_certain_N] = certain.probabilities_NK
    return posterior


def _noise_range(last: Round, evident_noise: float) -> tuple[float, float]:
    """Where the labels disagree with the teacher, it is not known how often the teacher is the wrong one."""
    rate, doubt = last.noise.rate, 1 - float(last.beliefs.probabilities_NK.max(1).mean())
    reach = UNKNOWN_SHARE_OF_DOUBT * doubt + 2 / len(last.beliefs)
    low, high = rate - reach, rate + reach
    # With no sign of people's mistakes, the evident noise may be all that there is.
    return max(0, low if last.noise.look_alike_power else min(low, evident_noise)), min(1, high)


def _classifier(ridge: Ridge, last: Round, classes: int) -> Classifier:
    rows = ridge.sample(MAX_VALUES // max(LOGISTIC_COORDINATES, 2 * classes))
    logistic_MC = fit_logistic(
        ridge.block_of(rows, max(LOGISTIC_COORDINATES, classes)).coordinates_BM,
        last.noise.posterior.take(rows).dense(classes),
        ridge.weights_N[rows],
        LOGISTIC_PENALTY,
        LOGISTIC_PASSES,
        ridge.device,
    )
    calibration = last.calibration
    ridge_MC = ridge.basis_MM @ (last.weights_MC * calibration.scales_C)
    of_ridge, of_logistic_MC = 1 - LOGISTIC_SHARE, ridge.basis_MM[:, : len(logistic_MC)] @ logistic_MC
    linear_MC = of_ridge * calibration.linear_slope * ridge_MC + LOGISTIC_SHARE * of_logistic_MC
    return Classifier(
        ridge.kernel, ridge_MC, of_ridge * calibration.log_slope, linear_MC, of_ridge * calibration.biases_C
    )


def _is_near_chance(agreement: float, labels_N: Labels) -> bool:
    """Whether guessing, with the labels' own shares, could well agree with as many of the labels."""
    counts_C = np.bincount(labels_N[labels_N != UNLABELLED])
    chance = float(np.square(counts_C / counts_C.sum()).sum())
    return bool(agreement < chance + 3 * np.sqrt(chance * (1 - chance) / counts_C.sum()))
