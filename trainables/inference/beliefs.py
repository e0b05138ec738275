"""What a network believes about training images, once the trusted split has calibrated it."""

from collections.abc import Iterable, Mapping

import numpy as np
import torch
from torch import Tensor

from coteach.data.image_table import ImageTable
from coteach.networks.members import Ensemble
from coteach.quality.calibration import assume_temperature, calibrate, fit_correction, fit_temperature
from coteach.quality.noise import MAX_CANDIDATES, Beliefs
from coteach.quality.types import UNLABELLED, Labels


class CalibratedPredictor:
    """Its beliefs favour no class: the trusted split's class shares are divided out."""

    def __init__(
        self, network: Ensemble, val_probabilities_NC: np.ndarray, val: ImageTable, device: torch.device
    ) -> None:
        labels_N, classes = val.labels_N, len(val.classes)
        if val.trusted_val:
            temperature = fit_temperature(val_probabilities_NC, labels_N)
            correction = fit_correction(calibrate(val_probabilities_NC, temperature), labels_N)
        else:
            temperature, correction = assume_temperature(val_probabilities_NC), None
        self._network, self._device = Ensemble([network], temperature, correction).to(device).eval(), device
        counts_C = np.bincount(labels_N, minlength=classes)
        counts_C = np.where(counts_C > 0, counts_C, counts_C[counts_C > 0].mean())
        self._shares_C = torch.tensor(counts_C, dtype=torch.float32, device=device)
        self._candidates = min(classes, MAX_CANDIDATES)

    @torch.no_grad()
    def believe(
        self,
        batches: Iterable[Tensor | Mapping[str, Tensor]],
        given_N: Labels,
        earlier: Beliefs | None = None,
        share_of_new: float = 1,
    ) -> Beliefs:
        """About images with these given labels. With `earlier` beliefs about the same, a running average."""
        labels_N, start = self._tensor(given_N), 0
        classes_NK = torch.empty((len(given_N), self._candidates), dtype=torch.int64, device=self._device)
        probabilities_NK = torch.empty_like(classes_NK, dtype=torch.float32)
        if earlier is not None:
            classes_NK.copy_(self._tensor(earlier.classes_NK))
            probabilities_NK.copy_(self._tensor(earlier.probabilities_NK))
        for inputs in batches:
            beliefs_BC = self._network(inputs) / self._shares_C
            at = slice(start, start := start + len(beliefs_BC))
            beliefs_BC /= beliefs_BC.sum(1, keepdim=True)
            if earlier is not None:
                beliefs_BC *= share_of_new
                beliefs_BC.scatter_add_(1, classes_NK[at], (1 - share_of_new) * probabilities_NK[at])
            labels_B1 = labels_N[at, None]
            ranking_BC = beliefs_BC.scatter_add(1, labels_B1.clamp(min=0), 2.0 * (labels_B1 != UNLABELLED))
            classes_NK[at] = ranking_BC.topk(self._candidates).indices
            probabilities_NK[at] = beliefs_BC.gather(1, classes_NK[at])
        return Beliefs(classes_NK.int().cpu().numpy(), probabilities_NK.cpu().numpy())

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self._device)
