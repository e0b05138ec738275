"""The teacher's two rounds. Each scores every image without its own label, calibrates, and fits the noise.

The first learns the given labels, and the second the first's posterior. An image's label has shaped its
neighbours' posterior, through which it would vouch for itself. So the second round judges each of a few
folds by a posterior that the fold's labels did not shape.

Suffixes give shapes: N images, B of a block, S of a sample, F folds, M landmarks, C classes, K candidates.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from coteach.quality.calibration import VALUES_TO_FIT, noisy_log_likelihoods
from coteach.quality.kernel import Array
from coteach.quality.noise import Beliefs, NoiseModel, fit_noise, settled
from coteach.quality.noise_range import NoiseEvidence
from coteach.quality.ridge import Block, Ridge
from coteach.quality.sampling import stratified_rows
from coteach.quality.score_calibration import ScoreCalibration, soft_log
from coteach.quality.transition_model import LOOK_ALIKE_POWERS
from coteach.quality.types import UNLABELLED, Labels, Mask
from coteach.quality.untrusted_calibration import (
    CalibrationBounds,
    dimensions_within,
    guess_doubt,
    noise_evidence,
)

FOLDS = 3
IMAGES_TO_CALIBRATE, IMAGES_FOR_DIMENSIONS, MIN_GIVEN_LABELS = 4000, 800, 20
# Cleaner targets need less of it.
SECOND_PENALTY_SHARE = 0.4
# Of γ, which a search would raise by about this much on people's labels, and from 0 even on random flips.
SECOND_POWER_FACTOR = 1.2
STANDARD_ERRORS_OF_NOISE = (2, 4)
SHARES_OF_NETWORKS = (0, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8)

Scorer = Callable[[Block], Array]


@dataclass(frozen=True)
class Round:
    weights_MC: Array
    calibration: ScoreCalibration
    beliefs: Beliefs
    noise: NoiseModel


class Rounds:
    def __init__(
        self, ridge: Ridge, labels_N: Labels, trusted_N: Mask, previous_N: Labels, classes: int
    ) -> None:
        """A reviewed image has a previous label. It trains with its new one, and is judged by the old.

        People review the most suspect images. Taken as trusted, those would mislead the calibration, and
        without their old labels the others would seem clean.
        """
        self._ridge, self._targets_N, self._classes = ridge, labels_N, classes
        self._reviewed = np.flatnonzero(is_reviewed_N := trusted_N & (previous_N != UNLABELLED))
        self._labels_N = labels_N = np.where(is_reviewed_N, previous_N, labels_N)
        self._trusted_N = trusted_N = trusted_N & ~is_reviewed_N
        self._sample = ridge.block_of(ridge.sample(IMAGES_TO_CALIBRATE))
        trusted = np.flatnonzero(trusted_N)
        if len(trusted) * classes > VALUES_TO_FIT:
            trusted = trusted[stratified_rows(labels_N[trusted], VALUES_TO_FIT // classes)]
        self._trusted = ridge.block_of(trusted) if len(trusted) else None
        self._folds_N = (np.random.RandomState(1).permutation(len(labels_N)) % FOLDS)[ridge.scenes_N]

        moments_MC = np.asarray(sum(block.moments(self._given(block)) for block in ridge.blocks()))
        penalty = ridge.best_penalty(moments_MC, self._sample, self._given(self._sample))
        self._penalty, self._inverse_M = penalty, ridge.inverse(penalty)
        self._weights_MC = self._inverse_M[:, None] * moments_MC
        # Trusted labels would make the others seem cleaner than they are.
        is_given_S = (self._sample.weights_B > 0) & ~trusted_N[self._sample.rows]
        self._is_given_S = is_given_S if is_given_S.sum() >= MIN_GIVEN_LABELS else self._sample.weights_B > 0
        scores_SC, labels_S = self._of_given(self._first_scores)
        some = np.random.RandomState(0).permutation(len(labels_S))[:IMAGES_FOR_DIMENSIONS]
        embeddings_SD = np.asarray(ridge.embeddings[self._sample.rows[self._is_given_S][some]], np.float64)
        self.dimensions = dimensions_within(embeddings_SD, scores_SC[some].argmax(1))
        self.ends = self._ends(scores_SC, labels_S)
        self.first_agreement = _agreement(scores_SC, labels_S)
        self.guess = guess_doubt(self.ends, self.dimensions, self._scores_on_own_predictions())
        self.noisiness = max(self.guess.noisiness, self._noisiness_by_trusted())

    def run(self, of_networks: Beliefs | None = None) -> Round:
        """Both rounds. Returns the second, whose beliefs also heed networks that never saw each label."""
        first, without_FMC = self._first_round()
        weights_MC, scores = self._second_round(*self._cross_fitted_targets(first, without_FMC))
        calibration = of_ridge = self._second_calibration(scores)
        if of_networks and (mixed := self._mixed(scores, of_networks)):
            calibration, scores = self._second_calibration(mixed), mixed
            # How far the labels can be judged no longer depends on the features alone.
            self.ends, self.first_agreement = (
                self._ends(*(given := self._of_given(mixed))),
                _agreement(*given),
            )
        parts = [
            Beliefs.likeliest(calibration.beliefs(scores(block)), self._labels_N[block.rows])
            for block in self._ridge.blocks()
        ]
        power = min(SECOND_POWER_FACTOR * first.noise.look_alike_power, LOOK_ALIKE_POWERS[-1])
        noise = self._fit_noise(beliefs := self._joined(parts), (power, power))
        return Round(weights_MC, of_ridge, beliefs, noise)

    def signs(self, last: Round) -> NoiseEvidence:
        is_given_N = (self._labels_N != UNLABELLED) & ~self._trusted_N
        rows = np.flatnonzero(is_given_N if is_given_N.any() else self._labels_N != UNLABELLED)
        scenes = len(np.unique(self._ridge.units_N[is_given_N]))
        return noise_evidence(
            self.ends, last.beliefs.take(rows), self._labels_N[rows], last.noise.counts_CC, scenes
        )

    def _first_round(self) -> tuple[Round, Array]:
        """With the weights that it has without each fold: as if those targets were the round's own scores."""
        calibration = self._fitted_to_trusted(self.ends.with_doubt(self.guess.doubt), self._first_scores)
        without_FMC, parts = np.stack([self._weights_MC] * FOLDS), []
        for block in self._ridge.blocks():
            scores_BC = self._first_scores(block)
            parts.append(Beliefs.likeliest(calibration.beliefs(scores_BC), self._labels_N[block.rows]))
            changes_BC = scores_BC - self._given(block)
            for fold, inside_B in self._folds(block):
                moments_MC = block.part(inside_B).moments(changes_BC[inside_B])
                without_FMC[fold] += self._inverse_M[:, None] * moments_MC
        noise = self._fit_noise(beliefs := self._joined(parts), (0, self.noisiness * LOOK_ALIKE_POWERS[-1]))
        return Round(self._weights_MC, calibration, beliefs, noise), without_FMC

    def _cross_fitted_targets(self, first: Round, without_FMC: Array) -> tuple[Array, Beliefs]:
        """The moments of the posterior without each fold, and each image's posterior without its own fold."""
        moments_FMC, own_NK = np.zeros_like(without_FMC), np.empty_like(first.beliefs.probabilities_NK)
        for block in self._ridge.blocks():
            given_BC, influences_BB = self._given(block), block.influences(self._inverse_M)
            scores_BC = block.left_out_scores(first.weights_MC, influences_BB, given_BC)
            posterior, beliefs = first.noise.posterior.take(block.rows), first.beliefs.take(block.rows)
            for fold, inside_B in self._folds(block):
                targets_BC = np.where(inside_B[:, None], scores_BC, given_BC)
                without_BC = block.left_out_scores(without_FMC[fold], influences_BB, targets_BC)
                targets = posterior.reweighted(beliefs, first.calibration.beliefs(without_BC))
                moments_FMC[fold] += block.moments(targets.dense(self._classes))
                own_NK[block.rows[inside_B]] = targets.probabilities_NK[inside_B]
        return moments_FMC, Beliefs(first.noise.posterior.classes_NK, own_NK)

    def _second_round(self, moments_FMC: Array, targets: Beliefs) -> tuple[Array, Scorer]:
        inverse_M = self._ridge.inverse(SECOND_PENALTY_SHARE * self._penalty)
        weights_FMC = inverse_M[:, None] * moments_FMC

        def scores(block: Block) -> Array:
            scores_BC = targets.take(block.rows).dense(self._classes)
            influences_BB = block.influences(inverse_M)
            for fold, inside_B in self._folds(block):
                own = influences_BB[inside_B][:, inside_B], scores_BC[inside_B]
                scores_BC[inside_B] = block.part(inside_B).left_out_scores(weights_FMC[fold], *own)
            return scores_BC

        return weights_FMC.mean(0), scores

    def _mixed(self, scores: Scorer, of_networks: Beliefs) -> Scorer | None:
        """With the share of the networks' beliefs that makes the given labels likeliest, if it is not 0."""

        def with_share(share: float, block: Block, own_BC: Array) -> Array:
            return (1 - share) * own_BC + share * of_networks.take(block.rows).dense(self._classes)

        own_SC, labels_S = scores(self._sample), self._labels_N[self._sample.rows[self._is_given_S]]

        def log_likelihood(share: float) -> float:
            logits_SC = soft_log(with_share(share, self._sample, own_SC)[self._is_given_S])
            return float(noisy_log_likelihoods(logits_SC, labels_S, np.ones(len(labels_S))).sum())

        best = max(SHARES_OF_NETWORKS, key=log_likelihood)
        return (lambda block: with_share(best, block, scores(block))) if best else None

    def _second_calibration(self, scores: Scorer) -> ScoreCalibration:
        scores_SC, labels_S = self._of_given(scores)
        gain = max(0, _agreement(scores_SC, labels_S) - self.first_agreement) / max(
            self.first_agreement, 1e-3
        )
        doubt = max(1 - (1 - self.guess.doubt) * (1 + gain), self.guess.doubt / 2)
        return self._fitted_to_trusted(self._ends(scores_SC, labels_S).with_doubt(doubt), scores)

    def _scores_on_own_predictions(self) -> Array:
        """Those of the sample, had the regression learnt what it predicts in place of the labels."""

        def predictions(block: Block) -> Array:
            logits_BC = self.ends.assumed.logits(self._first_scores(block)) + self.ends.log_shares_C
            return (logits_BC.argmax(1)[:, None] == np.arange(self._classes)).astype(np.float32)

        moments_MC = sum(block.moments(predictions(block)) for block in self._ridge.blocks())
        own = self._sample.influences(self._inverse_M), predictions(self._sample)
        return self._sample.left_out_scores(self._inverse_M[:, None] * moments_MC, *own)[self._is_given_S]

    def _fit_noise(self, beliefs: Beliefs, powers: tuple[float, float]) -> NoiseModel:
        noise = fit_noise(
            beliefs, self._labels_N, self._classes, self._trusted_N, powers, self._ridge.units_N
        )
        rows = self._reviewed
        return settled(noise, rows, self._labels_N[rows], self._targets_N[rows]) if len(rows) else noise

    def _noisiness_by_trusted(self) -> float:
        """Labels are surely noisy if the scores predict trusted ones much more often."""
        if self._trusted is None:
            return 0
        scores_TC, labels_T = self._of_trusted(self._first_scores)
        agrees_T = scores_TC.argmax(1) == labels_T
        error = np.sqrt((self.first_agreement * (1 - self.first_agreement) + 1e-3) / len(agrees_T))
        return float(
            np.interp((agrees_T.mean() - self.first_agreement) / error, STANDARD_ERRORS_OF_NOISE, (0, 1))
        )

    def _fitted_to_trusted(self, calibration: ScoreCalibration, scores: Scorer) -> ScoreCalibration:
        if self._trusted is None:
            return calibration
        return calibration.fitted_to(*self._of_trusted(scores), self.ends.log_shares_C)

    def _ends(self, scores_SC: Array, labels_S: Labels) -> CalibrationBounds:
        scenes_S = self._ridge.units_N[self._sample.rows[self._is_given_S]]
        return CalibrationBounds(scores_SC, labels_S, scenes_S, self.dimensions)

    def _of_given(self, scores: Scorer) -> tuple[Array, Labels]:
        """The scores and labels of a sample of the images that are not trusted."""
        return scores(self._sample)[self._is_given_S], self._labels_N[self._sample.rows[self._is_given_S]]

    def _of_trusted(self, scores: Scorer) -> tuple[Array, Labels]:
        """The scores and labels of the trusted images. Their block also holds the rest of their scenes."""
        assert self._trusted is not None
        is_trusted_B = self._trusted_N[self._trusted.rows]
        return scores(self._trusted)[is_trusted_B], self._labels_N[self._trusted.rows[is_trusted_B]]

    def _joined(self, of_blocks: list[Beliefs]) -> Beliefs:
        return Beliefs.join(*of_blocks).take(self._ridge.order_N.argsort())

    def _first_scores(self, block: Block) -> Array:
        return block.left_out_scores(self._weights_MC, block.influences(self._inverse_M), self._given(block))

    def _given(self, block: Block) -> Array:
        return (self._targets_N[block.rows, None] == np.arange(self._classes)).astype(np.float32)

    def _folds(self, block: Block) -> Iterator[tuple[int, Mask]]:
        return ((fold, self._folds_N[block.rows] == fold) for fold in range(FOLDS))


def _agreement(scores_SC: Array, labels_S: Labels) -> float:
    """The share of the labels that the scores predict. It rises with their accuracy."""
    return float((scores_SC.argmax(1) == labels_S).mean())
