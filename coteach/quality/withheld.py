"""Comparing networks, and choosing which join the teacher, by trusted and withheld labels together.

A few dozen trusted images cannot tell a good network from a poor one. Given labels that no candidate has
learnt are many more. Random wrong ones among them lower every candidate's likelihood alike.

Suffixes give shapes: T candidates, N trusted images, W withheld ones, C classes.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np

from coteach.quality.calibration import SMALLEST_PROBABILITY, Probabilities, calibrate, noisy_log_likelihoods
from coteach.quality.metrics import Metric, image_weights
from coteach.quality.types import Labels

# In standard errors. The ensemble is the best of several, so one would often be reached by chance.
LEAST_LEAD = 1.5
# Networks that trail the incumbent by less are its peers. Peers that err differently are expected to gain by
# averaging, and near 100% a few hundred labels cannot show that. So with peers, any lead is enough.
PEER_DEFICIT = 2
# Where wrong labels follow the look of an image, a network can learn to predict them. So the trusted labels
# veto an ensemble that makes them less likely by so many standard errors.
VETO = 1
# The incumbent's weight is one of these, and the others share the rest equally.
INCUMBENT_SHARES = (0.7, 0.5, 0.3, 0.15)
# Probabilities are raised to this power, so that a network loses little by being unsure of a right answer.
SHARPENING = 2


def soft_accuracy(splits: Iterable[tuple[Probabilities, Labels]], metric: Metric) -> float:
    """The mean sharpened probability of the labels. It ranks single networks.

    It is steadier than accuracy. Unlike the likelihood, it gives a network nothing for hedging towards the
    look-alike classes that wrong labels tend to name.
    """
    parts = [
        image_weights(labels_N, metric)
        * calibrate(probabilities_NC, 1 / SHARPENING)[np.arange(len(labels_N)), labels_N]
        for probabilities_NC, labels_N in splits
    ]
    return float(np.concatenate(parts).mean())


def log_likelihoods(splits: Iterable[tuple[Probabilities, Labels]], metric: Metric) -> np.ndarray:
    """Of every label. Each split has its own calibration, and its own share of labels that tell nothing."""
    parts = []
    for probabilities_NC, labels_N in splits:
        logits_NC, weights_N = (
            np.log(probabilities_NC + SMALLEST_PROBABILITY),
            image_weights(labels_N, metric),
        )
        parts.append(weights_N * noisy_log_likelihoods(logits_NC, labels_N, weights_N))
    return np.concatenate(parts)


@dataclass(frozen=True)
class WithheldLabels:
    labels_W: Labels
    probabilities: dict[int, Probabilities]
    """[W, C], by the position of each candidate that has learnt none of them."""

    def choose(
        self,
        incumbent: int,
        trusted_TNC: Probabilities,
        labels_N: Labels,
        temperatures_T: Sequence[float],
        members_T: Sequence[int],
        max_members: int,
        metric: Metric,
    ) -> dict[int, float]:
        """The weights of the incumbent and of those that add to it, the heaviest first.

        `trusted_TNC` is calibrated.
        """
        withheld = {row: calibrate(x, temperatures_T[row]) for row, x in self.probabilities.items()}

        def weights(others: tuple[int, ...], share: float) -> dict[int, float]:
            return {incumbent: share} | {row: (1 - share) / len(others) for row in others}

        @cache
        def likelihoods(others: tuple[int, ...], share: float) -> np.ndarray:
            rows, of_rows = zip(*weights(others, share).items(), strict=True)
            means = (np.average([x[row] for row in rows], 0, of_rows) for x in (trusted_TNC, withheld))
            return log_likelihoods(zip(means, (labels_N, self.labels_W), strict=True), metric)

        def spares_trusted(mixture: tuple[tuple[int, ...], float]) -> bool:
            losses_N = (likelihoods((), 1) - likelihoods(*mixture))[: len(labels_N)]
            return bool(losses_N.mean() <= VETO * _standard_error(losses_N))

        chosen: tuple[tuple[int, ...], float] = (), 1
        while True:
            taken = incumbent, *chosen[0]
            room = max_members - sum(members_T[row] for row in taken)
            longer = [(*chosen[0], row) for row in withheld if row not in taken and members_T[row] <= room]
            options = filter(spares_trusted, product(longer, INCUMBENT_SHARES))
            if (best := max([chosen, *options], key=lambda x: likelihoods(*x).sum())) is chosen:
                break
            chosen = best

        def lead(others: tuple[int, ...], share: float) -> float:
            gains = likelihoods(others, share) - likelihoods((), 1)
            return float(gains.mean() / (_standard_error(gains) + 1e-9))

        networks = tuple(row for row in withheld if row != incumbent)
        has_peers = any(lead(x, 0) > -PEER_DEFICIT for x in (chosen[0], networks) if x)
        errs_alike = all(
            np.array_equal(x[row].argmax(1), x[incumbent].argmax(1))
            for row in chosen[0]
            for x in (trusted_TNC, withheld)
        )
        if errs_alike or lead(*chosen) <= (0 if has_peers else LEAST_LEAD):
            return {incumbent: 1}
        return dict(sorted(weights(*chosen).items(), key=lambda item: -item[1]))


def _standard_error(values: np.ndarray) -> float:
    return float(values.std() / np.sqrt(len(values)))
