"""Several labels for one image: those of its copies, and the votes of several annotators.

The teacher learns one label an image. Votes then enter as in Dawid and Skene's model, with the teacher's
belief as the prior. Annotators share one pattern of mistakes, and each has a rate of making them.

Suffixes give shapes: N images, V votes, A annotators, K candidate classes, C classes.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from coteach.quality.intervals import Interval, of_score
from coteach.quality.kernel import Array
from coteach.quality.noise import Beliefs, NoiseModel, expected_counts
from coteach.quality.transition_model import class_shares
from coteach.quality.types import UNLABELLED, Labels, Mask

ANONYMOUS = -1
PSEUDO_COUNT_PER_CLASS, PSEUDO_COUNT_PER_ANNOTATOR, ROUNDS = 10, 15, 4


class Votes(NamedTuple):
    """Every label that some rows were given, the one that stands included."""

    rows_V: Labels
    labels_V: Labels
    annotators_V: Labels
    """Numbers from 0, or `ANONYMOUS`."""

    def take(self, is_kept_V: Mask) -> "Votes":
        return Votes(*(column[is_kept_V] for column in self))

    def distinct(self) -> "Votes":
        """A vote that is repeated in every respect was probably copied, and counts once."""
        firsts = np.unique(np.column_stack(self), axis=0, return_index=True)[1]
        return self.take(np.isin(np.arange(len(self.rows_V)), firsts))

    def majority(self, rows: int) -> tuple[Labels, Mask]:
        """Each row's commonest label, and whether it is tied. A tie goes to the earliest vote."""
        pairs, firsts, counts = np.unique(
            np.c_[self.rows_V, self.labels_V], axis=0, return_index=True, return_counts=True
        )
        order = np.lexsort((firsts, -counts, pairs[:, 0]))
        voted, leaders = np.unique(pairs[order, 0], return_index=True)
        labels_N, most_N = np.full(rows, UNLABELLED), np.zeros(rows, np.int64)
        labels_N[voted], most_N[voted] = pairs[order[leaders], 1], counts[order[leaders]]
        return labels_N, np.bincount(pairs[counts == most_N[pairs[:, 0]], 0], minlength=rows) > 1


class AnnotatorScore(NamedTuple):
    annotator: int
    labels: int
    error_rate: Interval
    """The mean doubt about their labels, with the interval that so many labels allow."""


def score_annotators(votes: Votes, posterior: Beliefs) -> list[AnnotatorScore]:
    """Those who are surely worst come first."""
    named = votes.take(votes.annotators_V != ANONYMOUS)
    doubts_V = 1 - posterior.take(named.rows_V).of_labels(named.labels_V).astype(np.float64).clip(0, 1)
    totals = zip(
        np.bincount(named.annotators_V).tolist(),
        np.bincount(named.annotators_V, doubts_V).tolist(),
        strict=True,
    )
    scores = [
        AnnotatorScore(who, count, of_score(errors / count, count))
        for who, (count, errors) in enumerate(totals)
        if count
    ]
    return sorted(scores, key=lambda score: -score.error_rate.low)


def label_chances(counts_CC: np.ndarray) -> Array:
    """P(given label | true class), by row. It is shrunk toward symmetric noise, so that no cell is zero."""
    classes = len(counts_CC)
    right = float(np.clip((counts_CC.trace() + 1) / (counts_CC.sum() + 2), 1 / classes, 0.99))
    symmetric_CC = np.where(np.eye(classes, dtype=bool), right, (1 - right) / (classes - 1))
    counts_CC = counts_CC + max(PSEUDO_COUNT_PER_CLASS, classes) * symmetric_CC
    return (counts_CC / counts_CC.sum(1, keepdims=True)).astype(np.float32)


def weighed(
    posterior: Beliefs,
    rows_V: Labels,
    labels_V: Labels,
    chances_CC: Array,
    skills_V: np.ndarray | None = None,
) -> Beliefs:
    """The posterior, after these rows have also been given these labels.

    A skill multiplies the odds that a label is right.
    """
    # Relative to the label's mean chance under a wrong class, which stands for the classes that are not held.
    if_wrong_C = (chances_CC.sum(0) - chances_CC.diagonal()) / (len(chances_CC) - 1)
    classes_VK = posterior.classes_NK[rows_V]
    odds_VK = chances_CC[classes_VK, labels_V[:, None]] / if_wrong_C[labels_V, None]
    if skills_V is not None:
        odds_VK = odds_VK * np.where(classes_VK == labels_V[:, None], skills_V[:, None], 1)
    return _multiplied(posterior, rows_V, odds_VK, len(chances_CC))


def weigh_votes(
    noise: NoiseModel, beliefs: Beliefs, labels_N: Labels, is_open_N: Mask, votes: Votes
) -> NoiseModel:
    """`noise` has heard `labels_N`, and `beliefs` no label. Only the rows that are open can change."""
    classes, before = len(noise.counts_CC), noise.posterior
    counts_N, rows_V = np.bincount(votes.rows_V, minlength=len(labels_N)), votes.rows_V
    is_alone_V = (counts_N[rows_V] == 1) & (votes.labels_V == labels_N[rows_V])
    lone, several = is_open_N[rows_V] & is_alone_V, is_open_N[rows_V] & ~is_alone_V

    # Where there are several, the posterior starts again from the belief.
    shares_C, rows = class_shares(noise.counts_CC), np.unique(rows_V[several])
    start = Beliefs(before.classes_NK, before.probabilities_NK.copy())
    start.probabilities_NK[rows] = beliefs.probabilities_NK[rows]
    start = _multiplied(start, rows, shares_C[start.classes_NK[rows]] / shares_C.mean(), classes)

    posterior = before
    for _ in range(ROUNDS):
        chances_CC = label_chances(expected_counts(posterior, rows_V, votes.labels_V, classes))
        skills_V = _skills(votes, posterior)
        posterior = weighed(start, rows_V[several], votes.labels_V[several], chances_CC, skills_V[several])
        is_voted_VK = posterior.classes_NK[rows_V[lone]] == votes.labels_V[lone, None]
        posterior = _multiplied(
            posterior, rows_V[lone], np.where(is_voted_VK, skills_V[lone, None], 1), classes
        )
    changed = np.unique(rows_V[lone | several])
    old_CC, new_CC = (expected_counts(x, changed, labels_N[changed], classes) for x in (before, posterior))
    return NoiseModel((noise.counts_CC + new_CC - old_CC).clip(min=0), posterior, noise.look_alike_power)


def _skills(votes: Votes, posterior: Beliefs) -> np.ndarray:
    """For each vote, its annotator's odds of being right, over everybody's."""
    right_V = posterior.take(votes.rows_V).of_labels(votes.labels_V)
    usual, numbers_V = float(np.clip(right_V.mean(), 0.02, 0.98)), votes.annotators_V - ANONYMOUS
    pseudo_count = PSEUDO_COUNT_PER_ANNOTATOR
    right_A = (np.bincount(numbers_V, right_V) + pseudo_count * usual) / (
        np.bincount(numbers_V) + pseudo_count
    )
    right_A[0] = usual
    return (right_A / (1 - right_A) * (1 - usual) / usual)[numbers_V]


def _multiplied(posterior: Beliefs, rows_V: Labels, factors_VK: np.ndarray, classes: int) -> Beliefs:
    """A row may be named several times. The classes that are not held have the factor one."""
    if not len(rows_V):
        return posterior
    rows, positions_V = np.unique(rows_V, return_inverse=True)
    before = posterior.take(rows)
    unheld_N1 = before.unheld_N1 * (before.classes_NK.shape[1] < classes)
    logs_NK = np.log(np.c_[before.probabilities_NK, unheld_N1] + 1e-30)
    np.add.at(logs_NK[:, :-1], positions_V, np.log(factors_VK))
    probabilities_NK = posterior.probabilities_NK.copy()
    probabilities_NK[rows] = softmax(logs_NK, axis=1)[:, :-1]
    return Beliefs(posterior.classes_NK, probabilities_NK)
