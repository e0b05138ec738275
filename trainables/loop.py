"""The one training loop. The baseline, stage one and Co-teaching differ only in their `Step`."""

import io
import math
import time
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from trainables.augmentation import crop_and_flip
from trainables.batches import Batches, fits_on
from trainables.cache import fetch
from trainables.checkpoints import Checkpoint, Header
from trainables.compression import NestedDropout
from trainables.coteaching import CoTeachingStep
from trainables.devices import mixed_precision, place
from trainables.files import write_atomically
from trainables.members import Member
from trainables.optimiser import Optimiser, rate_share
from trainables.prediction import validate
from trainables.shards import PreparedData
from trainables.specs import (
    CoTeaching,
    EpochResult,
    Supervised,
    TrialSpec,
    checkpoint_file,
    val_probabilities_file,
)
from trainables.steps import Step, SupervisedStep
from trainables.storage import Location
from trainables.team import Team


class DivergedError(ArithmeticError):
    """The loss or the predictions are no longer finite."""


def build_step(method: Supervised | CoTeaching, device: torch.device) -> Step:
    if isinstance(method, Supervised):
        return SupervisedStep(place(Member(method.member, method.weights), device), method.mixup_alpha)
    (first,), (second,) = (Checkpoint.load(path).members() for path in method.checkpoints)
    return CoTeachingStep(place(first, device), place(second, device), method.forget_rate)


class TrainingLoop:
    """Trains one trial. In a process group, every worker runs this loop on its part of each batch.

    Between epochs the caller may stop, call `batches.set_targets`, or lower `epochs`, to which the schedule
    is then fitted.

    Every epoch leaves a checkpoint and its validation probabilities in the trial's folder. Deleting
    the ones that are no longer needed is up to the caller, who knows which results have been recorded.
    """

    def __init__(self, spec: TrialSpec, device: torch.device) -> None:
        torch.manual_seed(spec.seed)
        self.spec, self.device, self.epochs = spec, device, spec.epochs
        self.team = Team.of_this_process(device)
        data = PreparedData(fetch(spec.data, spec.cache))
        train, self.val = data.split("train"), data.split("val")
        self.batches = Batches(
            train,
            len(data.manifest.classes),
            spec.training,
            device,
            resident=fits_on(device, train),
            subset=spec.subset,
            rank=self.team.rank,
            workers=self.team.size,
        )
        self.step = build_step(spec.method, device)
        self._team_step = self.team.join(self.step)
        self._team_draws = torch.Generator(device)
        for member in self.step.members:
            if isinstance(member.mask, NestedDropout):
                member.mask.generator = self._team_draws
        self.architecture = self.step.members[0].spec.architecture
        self.optimiser = Optimiser((p for m in self.step.members for p in m.parameters()), spec.training)
        self.epoch, self.best_val_accuracy = 0, 0.0
        if spec.epochs_done:
            self.resume(checkpoint_file(spec.folder, spec.epochs_done))

    def resume(self, path: Location) -> None:
        """Continue from one of this trial's checkpoints, exactly as if it had never stopped."""
        checkpoint = Checkpoint.load(path)
        checkpoint.restore(self.step.members, self.optimiser)
        self.epoch, self.best_val_accuracy = checkpoint.header.epoch, checkpoint.header.best_val_accuracy

    def __iter__(self) -> Iterator[EpochResult]:
        while self.epoch < self.epochs:
            started = time.perf_counter()
            loss = self._train_epoch()
            self.epoch += 1
            probabilities_NC = validate(self.step.members, self.val, self.team).cpu().numpy()
            if not (math.isfinite(loss) and np.isfinite(probabilities_NC).all()):
                raise DivergedError(
                    f"the loss or the predictions stopped being finite in epoch {self.epoch}, "
                    f"with a learning rate of {self.spec.learning_rate:.3g}"
                )
            accuracy = float((probabilities_NC.argmax(1) == self.val.labels).mean())
            self.best_val_accuracy = max(self.best_val_accuracy, accuracy)
            if self.team.leads:
                self._save(probabilities_NC)
            yield EpochResult(
                epoch=self.epoch,
                train_loss=loss,
                val_accuracy=accuracy,
                best_val_accuracy=self.best_val_accuracy,
                learning_rate=float(self.optimiser.learning_rate),
                kept_features=tuple(member.kept_features for member in self.step.members),
                seconds=time.perf_counter() - started,
            )

    def train_batch(self, images_BHWC: Tensor, targets_BC: Tensor) -> Tensor:
        """One update. Its shapes are static and it reads nothing back, so a CUDA graph can hold it."""
        if not self.architecture.frozen_features:
            images_BHWC = crop_and_flip(images_BHWC, self.architecture.crop_size, self.spec.augmentation)
        with mixed_precision(self.device):
            loss = self._team_step(images_BHWC, targets_BC)
        loss.backward()
        self.optimiser.step()
        return loss.detach()

    def _train_epoch(self) -> float:
        """The mean loss of a member."""
        steps = self.batches.steps
        total = torch.zeros((), device=self.device)
        for step, (images_BHWC, targets_BC) in enumerate(self._shuffle(), self.epoch * steps):
            share = rate_share(self.spec.schedule, step, self.epochs * steps)
            self.optimiser.learning_rate.fill_(self.spec.learning_rate * share)
            total += self.train_batch(images_BHWC, targets_BC)
        return float(self.team.total(total)) / (steps * self.team.size * len(self.step.members))

    def _shuffle(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Workers share the order and Nested Dropout's draws. Other masks and augmentation are their own.

        All of it follows from the leader's random state, which is the one in the checkpoint.
        """
        seed = self.team.agree(int(torch.randint(2**31, ())))
        torch.manual_seed(seed)
        batches = iter(self.batches)
        self._team_draws.manual_seed(seed + 1)
        torch.manual_seed(seed + 2 + self.team.rank)
        return batches

    def _save(self, probabilities_NC: np.ndarray) -> None:
        header = Header(
            members=tuple(member.spec for member in self.step.members),
            epoch=self.epoch,
            step=self.epoch * self.batches.steps,
            schedule=self.spec.schedule,
            best_val_accuracy=self.best_val_accuracy,
        )
        checkpoint = Checkpoint.capture(header, self.step.members, self.optimiser)
        checkpoint.save(checkpoint_file(self.spec.folder, self.epoch))
        array = io.BytesIO()
        np.save(array, probabilities_NC)
        write_atomically(val_probabilities_file(self.spec.folder, self.epoch), array.getvalue())
