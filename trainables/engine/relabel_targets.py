"""A relabel trial's targets: each image's likely true class, by a teacher and then by the network itself."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from label_quality.noise import Beliefs, fit_noise
from stored_data.beliefs import load_beliefs
from stored_data.files import read_array
from stored_data.shards import PreparedData
from trainables.engine.batches import Batches
from trainables.engine.team import Team
from trainables.inference.beliefs import Believer
from trainables.networks.devices import mixed_precision
from trainables.networks.members import Ensemble, Member
from trainables.specs import Relabelling

CLASSES, PROBABILITIES = "beliefs.classes", "beliefs.probabilities"


class Relabeller:
    def __init__(self, method: Relabelling, data: PreparedData, batches: Batches, team: Team) -> None:
        self._method, self._data, self._batches, self._team = method, data, batches, team
        # Where an epoch is only a part of the data, predicting all of it each time would cost the most.
        self._epochs_a_pass = math.ceil(len(batches.split) / (batches.steps * batches.batch_size))
        reviewed = read_array(method.reviewed) if method.reviewed else np.array([], np.int64)
        self._is_reviewed_N = np.isin(np.arange(len(batches.split)), reviewed)
        beliefs = load_beliefs(method.teacher)
        if method.learns_val:  # Its rows come last.
            self._is_reviewed_N[len(beliefs) :] = True
            shape = beliefs.classes_NK.shape[1], len(data.manifest.classes)
            beliefs = Beliefs.join(beliefs, Beliefs.certain(batches.split.labels[len(beliefs) :], *shape))
        self._adopt(beliefs)

    @property
    def state(self) -> dict[str, Tensor]:
        """For the checkpoint."""
        if not self._method.refresh:
            return {}
        classes_NK, probabilities_NK = self.beliefs.classes_NK, self.beliefs.probabilities_NK
        return {CLASSES: torch.from_numpy(classes_NK), PROBABILITIES: torch.from_numpy(probabilities_NK)}

    def restore(self, tensors: dict[str, Tensor]) -> None:
        if self._method.refresh:
            self._adopt(Beliefs(tensors[CLASSES].numpy(), tensors[PROBABILITIES].numpy()))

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
        team, rows = self._team, np.array(self._team.share(len(self.beliefs)), np.int64)
        believer = Believer(Ensemble(members), val_probabilities_NC, self._data, team.device)
        with mixed_precision(team.device, half):
            own = believer.believe(self._batches.split, rows, self.beliefs.take(rows), self._method.refresh)

        def of_all_workers(part_RK: np.ndarray) -> np.ndarray:
            whole_NK = np.zeros(self.beliefs.classes_NK.shape, part_RK.dtype)
            whole_NK[rows] = part_RK
            return team.total(torch.from_numpy(whole_NK).to(team.device)).cpu().numpy()

        # float16 can overflow on an image. The epoch's targets then stay as they were.
        if np.isfinite(probabilities_NK := of_all_workers(own.probabilities_NK)).all():
            self._adopt(Beliefs(of_all_workers(own.classes_NK), probabilities_NK))

    def _adopt(self, beliefs: Beliefs) -> None:
        self.beliefs = beliefs
        labels_N, classes = self._batches.split.labels, len(self._data.manifest.classes)
        targets = fit_noise(beliefs, labels_N, classes, self._is_reviewed_N).posterior
        shares_NK = targets.probabilities_NK / targets.probabilities_NK.sum(1, keepdims=True)
        self._batches.set_targets(torch.tensor(shares_NK), torch.tensor(targets.classes_NK))
