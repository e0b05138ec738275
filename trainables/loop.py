"""The one training loop. The baseline, stage one and Co-teaching differ only in their `Step`."""

import io
import math
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from trainables.augmentation import crop_and_flip
from trainables.batches import Batches, fits_on
from trainables.checkpoints import Checkpoint, Header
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


class DivergedError(ArithmeticError):
    """The loss or the predictions are no longer finite."""


def build_step(method: Supervised | CoTeaching, device: torch.device) -> Step:
    if isinstance(method, Supervised):
        return SupervisedStep(place(Member(method.member, method.weights), device), method.mixup_alpha)
    (first,), (second,) = (Checkpoint.load(path).members() for path in method.checkpoints)
    return CoTeachingStep(place(first, device), place(second, device), method.forget_rate)


class TrainingLoop:
    """Trains one trial. Between epochs the caller may stop, or call `batches.set_targets`.

    Every epoch leaves a checkpoint and its validation probabilities in the trial's folder. Deleting
    the ones that are no longer needed is up to the caller, who knows which results have been recorded.
    """

    def __init__(self, spec: TrialSpec, device: torch.device) -> None:
        torch.manual_seed(spec.seed)
        self.spec, self.device = spec, device
        data = PreparedData(spec.data)
        train, self.val = data.split("train"), data.split("val")
        self.batches = Batches(
            train,
            len(data.manifest.classes),
            spec.training,
            device,
            resident=fits_on(device, train),
            subset=spec.subset,
        )
        self.step = build_step(spec.method, device)
        self.architecture = self.step.members[0].spec.architecture
        self.optimiser = Optimiser((p for m in self.step.members for p in m.parameters()), spec.training)
        self.epoch = self.steps_done = 0
        self.best_val_accuracy = 0.0

    def resume(self, path: Path) -> None:
        """Continue from one of this trial's checkpoints, exactly as if it had never stopped."""
        checkpoint = Checkpoint.load(path)
        checkpoint.restore(self.step.members, self.optimiser)
        self.epoch, self.steps_done = checkpoint.header.epoch, checkpoint.header.step
        self.best_val_accuracy = checkpoint.header.best_val_accuracy

    def __iter__(self) -> Iterator[EpochResult]:
        while self.epoch < self.spec.epochs:
            started = time.perf_counter()
            loss = self._train_epoch()
            self.epoch += 1
            probabilities_NC = validate(self.step.members, self.val, self.device).cpu().numpy()
            if not (math.isfinite(loss) and np.isfinite(probabilities_NC).all()):
                raise DivergedError(
                    f"the loss or the predictions stopped being finite in epoch {self.epoch}, "
                    f"with a learning rate of {self.spec.learning_rate:.3g}"
                )
            accuracy = float((probabilities_NC.argmax(1) == self.val.labels).mean())
            self.best_val_accuracy = max(self.best_val_accuracy, accuracy)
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
            loss = self.step(images_BHWC, targets_BC)
        loss.backward()
        self.optimiser.step()
        return loss.detach()

    def _train_epoch(self) -> float:
        """The mean loss of a member."""
        steps = self.spec.epochs * self.batches.steps
        total = torch.zeros((), device=self.device)
        for images_BHWC, targets_BC in self.batches:
            share = rate_share(self.spec.schedule, self.steps_done, steps)
            self.optimiser.learning_rate.fill_(self.spec.learning_rate * share)
            total += self.train_batch(images_BHWC, targets_BC)
            self.steps_done += 1
        return float(total) / self.batches.steps / len(self.step.members)

    def _save(self, probabilities_NC: np.ndarray) -> None:
        header = Header(
            members=tuple(member.spec for member in self.step.members),
            epoch=self.epoch,
            step=self.steps_done,
            schedule=self.spec.schedule,
            best_val_accuracy=self.best_val_accuracy,
        )
        checkpoint = Checkpoint.capture(header, self.step.members, self.optimiser)
        checkpoint.save(checkpoint_file(self.spec.folder, self.epoch))
        array = io.BytesIO()
        np.save(array, probabilities_NC)
        write_atomically(val_probabilities_file(self.spec.folder, self.epoch), array.getvalue())
