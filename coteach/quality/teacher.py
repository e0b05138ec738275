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

from coteach.quality.copies import representatives
from coteach.quality.kernel import CPU, Array, Device, Embeddings, Kernel
from coteach.quality.label_audit import LabelAudit, audit_of
from coteach.quality.logistic import MAX_VALUES, fit_logistic
from coteach.quality.metrics import Metric
from coteach.quality.neighbours import blocks_of
from coteach.quality.noise import Beliefs, NoiseModel, with_guesses
from coteach.quality.noise_range import NoiseRange
from coteach.quality.ridge import Ridge
from coteach.quality.rounds import Round, Rounds
from coteach.quality.sampling import group_sizes, ranks_within
from coteach.quality.score_calibration import doubts_about_trusted, soft_log
from coteach.quality.transition_model import class_shares
from coteach.quality.types import UNLABELLED, Labels, Mask
from coteach.quality.votes import Votes, label_chances, weigh_votes, weighed

TRUSTED_WEIGHT = 3
# Leaving a scene out takes time with the cube of this. Its other images are only judged.
MOST_THAT_TEACH_IN_A_SCENE = 400
LOGISTIC_SHARE, LOGISTIC_COORDINATES, LOGISTIC_PENALTY, LOGISTIC_PASSES = 1 / 3, 384, 0.05, 6
# Of the classes' log shares, how much the classifier adds to its logits. A class that is known by few images
# is underrated already, so neither metric gets quite what theory says, which is 1 and 0.
SHARE_OF_PRIOR: dict[Metric, float] = {"accuracy": 0.6, "balanced_accuracy": -0.1, "macro_f1": 0.25}
# The share of people's labels that is taken to tell nothing, for each point of doubt that is taken for noise.
GUESSES_PER_DOUBT, MOST_GUESSES = 2, 0.3
DOUBT_ABOUT_TRUSTED, SLIPS_TO_EXPECT, IMAGES_TO_KNOW_A_CLASS = 0.6, 0.02, 10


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
        for rows in blocks_of(len(embeddings)):
            block_BM = self.kernel.similarities(embeddings[rows])
            yield self.slope * soft_log(block_BM @ self.ridge_MC) + block_BM @ self.linear_MC + self.biases_C


@dataclass(frozen=True, kw_only=True)
class TeacherAudit(LabelAudit):
    """An audit with the teacher that made it."""

    classifier: Classifier
    beliefs: Beliefs
    """Before each image's own label is heard."""
    posterior: Beliefs
    doubted_trusted: Labels
    """The rows whose trusted label looks wrong, the most doubtful first. They are trusted all the same."""
    expected_errors: float
    """The share of the likeliest labels that is probably wrong, among the labelled images."""


def teach(
    embeddings: Embeddings,
    labels_N: Labels,
    trusted_N: Mask,
    classes: int,
    device: Device = CPU,
    previous_N: Labels | None = None,
    *,
    clusters_N: Labels | None = None,
    scenes_N: Labels | None = None,
    units_N: Labels | None = None,
    is_outlier_N: Mask | None = None,
    ruled_out_N: Labels | None = None,
    votes: Votes | None = None,
    metric: Metric = "accuracy",
    of_networks: Beliefs | None = None,
) -> TeacherAudit:
    """An unlabelled image gets a suggestion, and teaches nothing. A trusted label is never flagged.

    `previous_N` holds the label that a trusted image had before a review, and otherwise `UNLABELLED`.
    `clusters_N` groups copies, of which only one teaches, or they would vouch for each other's label.
    An image is judged without the others that share its number in `scenes_N`, and they weigh as one.
    If a scene is worth more than one label, `units_N` divides it into parts that each weigh as one.
    An outlier's label is judged, and teaches nothing. A row with `votes` has their majority as its label.
    `ruled_out_N` holds a class that a reviewer has excluded for an image, and otherwise `UNLABELLED`.
    `of_networks` are the beliefs of networks that never saw each image's label.
    """
    given_N, is_certain_N, rows_N = labels_N, trusted_N & (labels_N != UNLABELLED), np.arange(len(labels_N))
    representatives_N = rows_N if clusters_N is None else representatives(clusters_N, given_N, is_certain_N)
    if not np.isin(given_N, [UNLABELLED, *np.unique(given_N[representatives_N])]).all():
        representatives_N = rows_N  # A whole class is alike to others: such features do not tell copies.
    is_ignored_N = (representatives_N != rows_N) | (False if is_outlier_N is None else is_outlier_N)
    labels_N = np.where(is_ignored_N, UNLABELLED, given_N)
    is_labelled_N = labels_N != UNLABELLED
    trusted_N = is_certain_N & is_labelled_N
    weights_N = np.where(trusted_N, TRUSTED_WEIGHT, is_labelled_N).astype(np.float32)
    scenes_N = rows_N if scenes_N is None else np.where(representatives_N == rows_N, scenes_N, rows_N)
    units_N = scenes_N if units_N is None else np.where(representatives_N == rows_N, units_N, rows_N)
    order_N = np.random.default_rng(0).random(len(rows_N)) - weights_N
    weights_N[ranks_within(scenes_N, order_N) >= MOST_THAT_TEACH_IN_A_SCENE] = 0
    weights_N /= np.bincount(units_N, weights_N > 0)[units_N].clip(min=1).astype(np.float32)
    kernel = Kernel.fit(embeddings, classes, np.unique(representatives_N))
    ridge = Ridge(kernel, embeddings, weights_N, scenes_N, device, units_N)
    previous_N = np.full_like(labels_N, UNLABELLED) if previous_N is None else previous_N
    rounds = Rounds(ridge, labels_N, trusted_N, previous_N, classes)
    last, is_open_N = rounds.run(of_networks), is_labelled_N & ~trusted_N
    noise, signs = last.noise, rounds.signs(last)
    guesses = min(MOST_GUESSES, GUESSES_PER_DOUBT * signs.doubt_taken_for_noise * rounds.noisiness)
    if votes and len((heard := votes.take(is_labelled_N[votes.rows_V])).rows_V):
        noise, guesses = weigh_votes(noise, last.beliefs, labels_N, is_open_N, heard), 0
        if len(heard.rows_V) > len(np.unique(heard.rows_V)):  # Votes that differ are evidence of their own.
            signs = signs._replace(evident_noise=max(signs.evident_noise, noise.rate))
    targets = _for_every_row(noise, labels_N, given_N, representatives_N, is_certain_N)
    noise = with_guesses(noise, last.beliefs, labels_N, np.flatnonzero(is_open_N), guesses)
    noise = replace(
        noise, posterior=_for_every_row(noise, labels_N, given_N, representatives_N, is_certain_N)
    )
    if ruled_out_N is not None:
        targets = targets.without(ruled_out_N, given_N)
        noise = replace(noise, posterior=noise.posterior.without(ruled_out_N, given_N))
    is_near_chance = _is_near_chance(rounds.first_agreement, labels_N, signs.scenes)
    audit = audit_of(noise, given_N, signs, NoiseRange(0, 1) if is_near_chance else None)
    agreement = float((last.beliefs.best_classes == labels_N)[is_open_N].sum() / max(1, is_open_N.sum()))
    return TeacherAudit(
        **vars(replace(audit, agreement=agreement)),
        classifier=_classifier(ridge, last, targets, SHARE_OF_PRIOR[metric]),
        expected_errors=float(audit.priorities_N[is_labelled_N].mean()),
        doubted_trusted=_doubted(last.beliefs, labels_N, trusted_N & (previous_N == UNLABELLED), classes),
        beliefs=last.beliefs,
        posterior=noise.posterior,
    )


def _for_every_row(
    noise: NoiseModel, taught_N: Labels, given_N: Labels, representatives_N: Labels, is_certain_N: Mask
) -> Beliefs:
    """Copies share one posterior. A label that several of them have was probably copied, and counts once."""
    is_unheard_N = (
        (given_N != UNLABELLED) & (given_N != taught_N[representatives_N]) & ~is_certain_N[representatives_N]
    )
    rows_V, labels_V = np.unique(np.c_[representatives_N, given_N][is_unheard_N], axis=0).T
    posterior = weighed(noise.posterior, rows_V, labels_V, label_chances(noise.counts_CC)).take(
        representatives_N
    )
    certain = Beliefs.certain(given_N[is_certain_N], posterior.classes_NK.shape[1], len(noise.counts_CC))
    posterior.classes_NK[is_certain_N] = certain.classes_NK
    posterior.probabilities_NK[is_certain_N] = certain.probabilities_NK
    return posterior


def _doubted(beliefs: Beliefs, labels_N: Labels, trusted_N: Mask, classes: int) -> Labels:
    """A class with too few images to be known by is no ground for doubt."""
    rows = np.flatnonzero(trusted_N & (group_sizes(labels_N) >= IMAGES_TO_KNOW_A_CLASS))
    of_label_T = beliefs.take(rows).of_labels(labels_N[rows])
    doubts_T = doubts_about_trusted(of_label_T, classes, least=SLIPS_TO_EXPECT)
    return rows[np.argsort(-doubts_T, kind="stable")[: (doubts_T > DOUBT_ABOUT_TRUSTED).sum()]]


def _classifier(ridge: Ridge, last: Round, targets: Beliefs, share_of_prior: float) -> Classifier:
    classes = len(last.noise.counts_CC)
    rows = ridge.sample(MAX_VALUES // max(LOGISTIC_COORDINATES, 2 * classes))
    sample = ridge.block_of(rows, max(LOGISTIC_COORDINATES, classes))
    logistic_MC = fit_logistic(
        sample.coordinates_BM,
        targets_SC := targets.take(sample.rows).dense(classes),
        sample.weights_B,
        LOGISTIC_PENALTY,
        LOGISTIC_PASSES,
        ridge.device,
    )
    calibration = last.calibration
    ridge_MC = ridge.basis_MM @ (last.weights_MC * calibration.scales_C)
    of_ridge, of_logistic_MC = 1 - LOGISTIC_SHARE, ridge.basis_MM[:, : len(logistic_MC)] @ logistic_MC
    linear_MC = of_ridge * calibration.linear_slope * ridge_MC + LOGISTIC_SHARE * of_logistic_MC
    # The beliefs favour no class, and the logistic regression has learnt the whole prior.
    log_sizes_C = np.log(class_shares(np.diag(sample.weights_B @ targets_SC)))
    biases_C = of_ridge * calibration.biases_C + np.float32(share_of_prior - LOGISTIC_SHARE) * log_sizes_C
    return Classifier(ridge.kernel, ridge_MC, of_ridge * calibration.log_slope, linear_MC, biases_C)


def _is_near_chance(agreement: float, labels_N: Labels, scenes: int) -> bool:
    """Whether guessing, with the labels' own shares, could well agree with as many of the labels."""
    counts_C = np.bincount(labels_N[labels_N != UNLABELLED])
    chance = float(np.square(counts_C / counts_C.sum()).sum())
    return bool(scenes and agreement < chance + 3 * np.sqrt(chance * (1 - chance) / scenes))
