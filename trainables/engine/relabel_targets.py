"""A relabel trial's targets: each image's likely true class, by a teacher and then by the network itself."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from coteach.core.files import read_array
from coteach.data.prepared import PreparedData
from coteach.networks.devices import mixed_precision
from coteach.networks.members import Ensemble, Member
from coteach.quality.noise import Beliefs, fit_noise
from coteach.runs.beliefs import load_beliefs
from trainables.engine.batches import Batches
from trainables.engine.process_group import ProcessGroup
from trainables.engine.warm_noise import WarmNoise
from trainables.inference.beliefs import CalibratedPredictor
from trainables.specs import Relabelling

CLASSES, PROBABILITIES = "beliefs.classes", "beliefs.probabilities"


class SoftTargets:
    def __init__(
        self, method: Relabelling, data: PreparedData, batches: Batches, group: ProcessGroup
    ) -> None:
        self._method, self._data, self._batches, self._team = method, data, batches, group
        # Where an epoch is only a part of the data, predicting all of it each time would cost the most.
        self._epochs_a_pass = math.ceil(len(batches.split) / (batches.steps * batches.batch_size))
        reviewed = read_array(method.reviewed) if method.reviewed else np.array([], np.int64)
        self._is_reviewed_N = np.isin(np.arange(len(batches.split)), reviewed)
        beliefs = load_beliefs(method.teacher)
        if method.learns_val:  # Its rows come last.
            self._is_reviewed_N[len(beliefs) :] = True
            shape = beliefs.classes_NK.shape[1], len(data.manifest.classes)
            beliefs = Beliefs.join(beliefs, Beliefs.certain(batches.split.labels[len(beliefs) :], *shape))
        self.beliefs = beliefs
        labels_N, classes = batches.split.labels, len(data.manifest.classes)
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
        group, part = self._team, self._team.share(len(self.beliefs))
        rows = np.arange(part.start, part.stop)
        believer = CalibratedPredictor(Ensemble(members), val_probabilities_NC, self._data, group.device)
        with mixed_precision(group.device, half):
            earlier = self.beliefs.take(slice(part.start, part.stop))
            own = believer.believe(
                self._batches.split, rows, earlier, self._method.refresh, self._batches.images_NHWC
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
        self.beliefs, device = beliefs, self._team.device
        classes_NK = torch.tensor(beliefs.classes_NK, device=device).long()
        targets_NK = self._noise.targets(classes_NK, torch.tensor(beliefs.probabilities_NK, device=device))
        self._batches.set_targets(targets_NK, classes_NK)
