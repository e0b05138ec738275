"""A relabel trial's targets: each image's likely true class, by an ensemble and then by the network."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from coteach.data.image_table import ImageTable
from coteach.networks.devices import mixed_precision
from coteach.networks.members import Ensemble, Member
from coteach.networks.prediction import batch_size, in_batches
from coteach.quality.noise import Beliefs, fit_noise
from coteach.quality.types import UNLABELLED
from coteach.runs.step_results import load_beliefs
from trainables.engine.batches import Batches
from trainables.engine.process_group import ProcessGroup
from trainables.engine.warm_noise import WarmNoise
from trainables.inference.beliefs import CalibratedPredictor
from trainables.specs import Relabelling

CLASSES, PROBABILITIES = "beliefs.classes", "beliefs.probabilities"


class SoftTargets:
    def __init__(
        self, method: Relabelling, images: ImageTable, val: ImageTable, batches: Batches, group: ProcessGroup
    ) -> None:
        self._method, self._val, self._batches, self._group = method, val, batches, group
        # Where an epoch is only a part of the data, predicting all of it each time would cost the most.
        self._epochs_a_pass = math.ceil(len(batches.split) / (batches.steps * batches.batch_size))
        self._is_reviewed_N = images.is_reviewed_N & (images.labels_N != UNLABELLED)
        beliefs = load_beliefs(method.beliefs)
        if method.learns_val:  # Its rows come last.
            self._is_reviewed_N[len(beliefs) :] = True
            shape = beliefs.classes_NK.shape[1], len(val.classes)
            beliefs = Beliefs.join(beliefs, Beliefs.certain(batches.split.labels[len(beliefs) :], *shape))
        self.beliefs = beliefs
        labels_N, classes = batches.split.labels, len(val.classes)
        noise = fit_noise(beliefs, labels_N, classes, self._is_reviewed_N)
        self._noise = (
            WarmNoise(noise, labels_N, self._is_reviewed_N, group.device) if method.refresh else None
        )
        shares_NK = noise.posterior.probabilities_NK / noise.posterior.probabilities_NK.sum(1, keepdims=True)
        batches.set_targets(torch.tensor(shares_NK), torch.tensor(beliefs.classes_NK))

    @property
    def state(self) -> dict[str, Tensor]:
        """For the checkpoint."""
        if not self._method.refresh:
            return {}
        classes_NK, probabilities_NK = self.beliefs.classes_NK, self.beliefs.probabilities_NK
        return {CLASSES: torch.from_numpy(classes_NK), PROBABILITIES: torch.from_numpy(probabilities_NK)}

    def restore(self, tensors: dict[str, Tensor]) -> None:
        if self._method.refresh:
            stored = Beliefs(tensors[CLASSES].numpy(), tensors[PROBABILITIES].numpy())
            if not np.array_equal(stored.probabilities_NK, self.beliefs.probabilities_NK):
                self._adopt(stored)

    def refresh(
        self,
        epoch: int,
        epochs: int,
        members: Sequence[Member],
        val_probabilities_NC: np.ndarray,
        half: torch.dtype | None,
    ) -> None:
        """After an epoch: blend in what the network now believes."""
        is_due = self._method.refresh_from * epochs <= epoch < epochs and not epoch % self._epochs_a_pass
        if not (self._method.refresh and is_due):
            return
        group, part = self._group, self._group.share(len(self.beliefs))
        rows = np.arange(part.start, part.stop)
        split, resident_NHWC = self._batches.split, self._batches.images_NHWC
        size = batch_size(members[0].spec.encoder, group.device)
        if resident_NHWC is None:
            batches = in_batches(split, size, group.device, rows)
        else:
            batches = filter(len, resident_NHWC[part.start : part.stop].split(size))
        predictor = CalibratedPredictor(Ensemble(members), val_probabilities_NC, self._val, group.device)
        with mixed_precision(group.device, half):
            own = predictor.believe(
                batches, split.labels[rows], self.beliefs.take(rows), self._method.refresh
            )

        def of_all_workers(part_RK: np.ndarray) -> np.ndarray:
            if group.size == 1:
                return part_RK
            whole_NK = np.zeros(self.beliefs.classes_NK.shape, part_RK.dtype)
            whole_NK[rows] = part_RK
            return group.total(torch.from_numpy(whole_NK).to(group.device)).cpu().numpy()

        # float16 can overflow on an image. The epoch's targets then stay as they were.
        if np.isfinite(probabilities_NK := of_all_workers(own.probabilities_NK)).all():
            self._adopt(Beliefs(of_all_workers(own.classes_NK), probabilities_NK))

    def _adopt(self, beliefs: Beliefs) -> None:
        assert self._noise
        self.beliefs, device = beliefs, self._group.device
        classes_NK = torch.tensor(beliefs.classes_NK, device=device).long()
        targets_NK = self._noise.targets(classes_NK, torch.tensor(beliefs.probabilities_NK, device=device))
        self._batches.set_targets(targets_NK, classes_NK)
