"""The noise model of `coteach/quality/transition_model.py`, fitted again on the device between two epochs.

A whole fit takes longer than a GPU's epoch. This one keeps γ and the shrinkage from the fit to the first
beliefs, and begins at its counts, so that a few rounds of EM are enough.

Suffixes give shapes: N images, B of a block, K candidate classes of an image, C classes, R noise rates.
"""

import numpy as np
import torch
from torch import Tensor

from coteach.quality.noise import NoiseModel
from coteach.quality.transition_model import (
    BELIEF_FLOOR,
    MISTAKES_PER_LABEL,
    RIGHT_PSEUDO_COUNT,
    class_shares,
    novel_shares,
)
from coteach.quality.types import UNLABELLED

ROUNDS, RATES, VALUES_PER_BLOCK = 4, 25, 1 << 24


class WarmNoise:
    def __init__(
        self, start: NoiseModel, labels_N: np.ndarray, is_reviewed_N: np.ndarray, device: torch.device
    ) -> None:
        self._power, self._classes = start.look_alike_power, len(start.counts_CC)
        self._counts_CC = torch.tensor(start.counts_CC, dtype=torch.float32, device=device)
        self._is_right_CC = torch.eye(self._classes, dtype=torch.bool, device=device)
        self._pseudo_counts_CC = torch.where(self._is_right_CC, float(RIGHT_PSEUDO_COUNT), start.pseudo_count)
        self._shares_C = torch.tensor(class_shares(start.counts_CC), device=device)
        self._label_shares_C = torch.tensor(class_shares(start.counts_CC.T), device=device)
        self._novel_C = torch.tensor(
            novel_shares(start.counts_CC, class_shares(start.counts_CC)), device=device
        )
        self._labels_N = torch.tensor(labels_N, device=device)
        self._is_certain_N = torch.tensor(is_reviewed_N & (labels_N != UNLABELLED), device=device)
        self._doubtful = torch.tensor(
            np.flatnonzero(~is_reviewed_N & (labels_N != UNLABELLED)), device=device
        )

    def targets(self, classes_NK: Tensor, beliefs_NK: Tensor) -> Tensor:
        """The posterior of each image's candidates, with a sum of one."""
        joint_NK = (beliefs_NK + 1e-12) * self._shares_C[classes_NK]
        if len(rows := self._doubtful):
            joint_NK[rows] = self._posterior(classes_NK[rows], beliefs_NK[rows], self._labels_N[rows])
        is_given_NK = (classes_NK == self._labels_N[:, None]).float()
        return torch.where(self._is_certain_N[:, None], is_given_NK, joint_NK / joint_NK.sum(1, keepdim=True))

    def _posterior(self, classes_NK: Tensor, beliefs_NK: Tensor, labels_N: Tensor) -> Tensor:
        counts_CC = self._first_counts((beliefs_NK * (classes_NK == labels_N[:, None])).sum(1))
        posterior_NK = torch.zeros_like(beliefs_NK)
        exposures_CC = (counts_CC.sum(1, keepdim=True) + 1).expand_as(counts_CC)
        rows = max(1, VALUES_PER_BLOCK // self._classes)
        parts = [tensor.split(rows) for tensor in (classes_NK, beliefs_NK, labels_N, posterior_NK)]
        for _ in range(ROUNDS):
            per_image_CC = self._weight_of_an_image(counts_CC, exposures_CC)
            weights_CC = (counts_CC + self._pseudo_counts_CC) * per_image_CC
            least_CC = self._pseudo_counts_CC * per_image_CC
            counts_CC, exposures_CC = torch.zeros_like(weights_CC), torch.zeros_like(weights_CC)
            for classes_BK, beliefs_BK, labels_B, posterior_BK in zip(*parts, strict=True):
                beliefs_BC = self._dense(classes_BK, beliefs_BK)
                resemblances_BC = ((beliefs_BC + BELIEF_FLOOR).log() * self._power).exp()
                totals_BC = resemblances_BC @ weights_CC.T
                # An image's own share is taken out of the counts that judge it.
                own_BC = torch.zeros_like(beliefs_BC).scatter_(1, classes_BK, posterior_BK)
                weights_BC = weights_CC.T[labels_B] - own_BC * per_image_CC.T[labels_B]
                prior_BC = beliefs_BC * self._shares_C
                novel_B1 = prior_BC.sum(1, keepdim=True) * self._novel_C[labels_B, None]
                joint_BC = (
                    prior_BC.scatter_add_(1, labels_B[:, None], novel_B1)
                    * weights_BC.maximum(least_CC.T[labels_B])
                    / totals_BC
                )
                posterior_BC = joint_BC / joint_BC.sum(1, keepdim=True)
                posterior_BK.copy_(posterior_BC.gather(1, classes_BK))
                counts_CC += posterior_BC.T @ torch.zeros_like(own_BC).scatter_(1, labels_B[:, None], 1)
                exposures_CC += (posterior_BC / totals_BC).T @ resemblances_BC
        return posterior_NK

    def _first_counts(self, of_given_N: Tensor) -> Tensor:
        """The first fit's, and symmetric noise for what it missed: EM is slow to leave counts of zero."""
        counts_CC, classes, of_given_N1 = self._counts_CC, self._classes, of_given_N.clamp(0, 1)[:, None]
        rates_R = torch.linspace(0.02, 0.98, RATES, device=counts_CC.device)
        chances_NR = (1 - rates_R) * of_given_N1 + rates_R * (1 - of_given_N1) / (classes - 1)
        rate, known = rates_R[chances_NR.log().sum(0).argmax()], 1 - counts_CC.trace() / counts_CC.sum()
        redrawn = ((rate - known) / (1 - 1 / classes - known).clamp(min=1e-3)).clamp(0, 1)
        return torch.lerp(counts_CC, counts_CC.mean(1, keepdim=True), redrawn)

    def _weight_of_an_image(self, counts_CC: Tensor, exposures_CC: Tensor) -> Tensor:
        right = (counts_CC.trace() + 1) / exposures_CC.trace()
        # As `transition_model.usual_weights`.
        mistakes_C, exposures_C = (x.sum(0) - x.diagonal() for x in (counts_CC, exposures_CC))
        expected_C = (
            self._label_shares_C * (mistakes_C.sum() + 1) / (self._label_shares_C @ exposures_C + 1e-9)
        )
        wrong = (mistakes_C + MISTAKES_PER_LABEL) / (exposures_C + MISTAKES_PER_LABEL / expected_C)
        return 1 / (exposures_CC + self._pseudo_counts_CC / torch.where(self._is_right_CC, right, wrong))

    def _dense(self, classes_BK: Tensor, beliefs_BK: Tensor) -> Tensor:
        others = max(1, self._classes - classes_BK.shape[1])
        unheld_B1 = (1 - beliefs_BK.sum(1, keepdim=True)).clamp(min=0) / others
        return unheld_B1.repeat(1, self._classes).scatter_(1, classes_BK, beliefs_BK) + 1e-12
