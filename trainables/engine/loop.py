"""The one training loop. Methods differ only in their `Step`, and in the targets that it is given."""

import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from coteach.core.files import write_array
from coteach.core.storage import Location
from coteach.networks.checkpoints import Checkpoint, Header
from coteach.networks.compression import NestedDropout
from coteach.networks.devices import half_type, mixed_precision, place
from coteach.networks.members import Encoder, Member
from coteach.quality.metrics import score
from coteach.quality.withheld import soft_accuracy
from coteach.runs.ledger import EpochResult, checkpoint_file, val_probabilities_file, val_scores
from trainables.engine.batches import Batches, fits_on
from trainables.engine.convolutions import use_fast_convolutions
from trainables.engine.fast_step import FastStep
from trainables.engine.optimiser import Optimiser, rate_share
from trainables.engine.process_group import ProcessGroup
from trainables.engine.soft_targets import SoftTargets
from trainables.engine.system_monitor import SystemMonitor
from trainables.engine.validation import predict, validate
from trainables.methods.augmentation import crop_and_flip, warp
from trainables.methods.coteaching import CoTeachingStep, relative_sizes
from trainables.methods.steps import Step, SupervisedStep
from trainables.specs import CoTeaching, Relabelling, Supervised, TrialSpec


class DivergedError(ArithmeticError):
    """The loss or the predictions are no longer finite."""


@dataclass(frozen=True)
class Unsaved:
    """An epoch's outcome. It shares no memory with the loop."""

    result: EpochResult
    checkpoint: Checkpoint
    probabilities_NC: np.ndarray
    folder: Location

    def save(self) -> None:
        self.checkpoint.save(checkpoint_file(self.folder, self.result.epoch))
        write_array(val_probabilities_file(self.folder, self.result.epoch), self.probabilities_NC)


def build_step(
    method: Supervised | CoTeaching,
    device: torch.device,
    sizes_C: Tensor | None = None,
    weights: Mapping[str, Location] = {},
) -> Step:
    """`weights` are those of the pretrained encoders, by their ids."""
    if isinstance(method, Supervised):
        member = Member(method.member, None if method.start else weights.get(method.member.encoder.id))
        if method.start:
            checkpoint, number = method.start
            member.load_state_dict(Checkpoint.load(checkpoint).members()[number].state_dict())
        if isinstance(method, Relabelling):
            return SupervisedStep(place(member, device), method.mixup_alpha, method.distortion)
        return SupervisedStep(place(member, device), method.mixup_alpha)
    (first,), (second,) = (Checkpoint.load(path).members() for path in method.checkpoints)
    return CoTeachingStep(
        place(first, device), place(second, device), method.forget_rate, method.selection, sizes_C
    )


class TrainingLoop:
    """Trains one trial. In a process group, every worker runs this loop on its part of each batch.

    Between epochs the caller may stop, call `batches.set_targets`, or lower `epochs`, to which the schedule
    is then fitted. With one worker, another thread may lower `epochs` at any time.

    Every epoch leaves a checkpoint and its validation probabilities in the trial's folder. Deleting
    the ones that are no longer needed is up to the caller, who knows which results have been recorded.
    """

    def __init__(
        self, spec: TrialSpec, device: torch.device, *, streams: bool = False, gpu_share: float = 1
    ) -> None:
        """`streams` the images even if they would fit the device."""
        torch.manual_seed(spec.seed)
        self.spec, self.device, self.epochs = spec, device, spec.epochs
        self.group = ProcessGroup.of_this_process(device)
        table, relabelling = spec.data.images(), spec.method if isinstance(spec.method, Relabelling) else None
        splits = ["train", "unlabelled", *["val"] * relabelling.learns_val] if relabelling else ["train"]
        given, val = table.of(*splits), table.of("val")
        images = given.as_pre_cleaned() if spec.uses_pre_cleaned else given
        withheld = np.flatnonzero(images.is_withheld_N & spec.withholds)
        sizes_C = relative_sizes(images.labels_N, len(table.classes), device)
        self.step = build_step(spec.method, device, sizes_C, spec.data.weights)
        self.encoder = self.step.members[0].spec.encoder
        train, self.val = (spec.data.open(rows, self.encoder.input) for rows in (images, val))
        self.withheld = spec.data.open(given.take(withheld), self.encoder.input) if len(withheld) else None
        self.batches = Batches(
            train,
            len(table.classes),
            spec.training,
            device,
            resident=not streams and fits_on(device, train, gpu_share),
            subset=spec.subset,
            rank=self.group.rank,
            workers=self.group.size,
            left_out=np.union1d(withheld, images.audit_fold_rows(*relabelling.left_out))
            if relabelling and relabelling.left_out
            else withheld,
            passed_over=np.flatnonzero(images.labels_N != given.labels_N)
            if spec.labels == "agreed"
            else None,
        )
        self.soft_targets = (
            SoftTargets(relabelling, images, val, self.batches, self.group) if relabelling else None
        )
        self._t1_warmup = spec.method.t1_warmup if isinstance(spec.method, Supervised) else 0
        if self._t1_warmup:
            self.step.members[0].t1_now = torch.ones((), device=device)
        self._distributed_step = self.group.join(self.step)
        self._shared_draws = torch.Generator(device)
        # A CUDA graph in torch 2.11 knows no other generator, unless by a call that is now deprecated.
        only_default_draws = device.type == "cuda" and self.group.size == 1
        for member in self.step.members:
            if isinstance(member.mask, NestedDropout) and not only_default_draws:
                member.mask.generator = self._shared_draws
        self.half = self._shared_half_type() if spec.speed.mixed_precision else None
        parameters = (parameter for member in self.step.members for parameter in member.parameters())
        encoders = [member.encoder for member in self.step.members if isinstance(member.encoder, Encoder)]
        self._warps = bool(spec.augmentation.zoom or spec.augmentation.turn)
        for encoder in encoders:
            encoder.augment = partial(warp, augmentation=spec.augmentation) if self._warps else None
            if device.type == "cpu" and spec.speed.compile is not True:
                use_fast_convolutions(encoder)
        self.optimiser = Optimiser(parameters, spec.training, self.half == torch.float16, encoders)
        self.fast_step = FastStep(
            self.train_batch, self.batches, self.step.members, self.optimiser, spec, self.group
        )
        self.epoch, self.best_val_accuracy = 0, 0.0
        if spec.epochs_done:
            self.resume(checkpoint_file(spec.folder, spec.epochs_done))

    def _shared_half_type(self) -> torch.dtype | None:
        """One that every worker has. Only float16 scales its gradients, and DDP averages them as they are."""
        own, kinds = half_type(self.device), (None, torch.float16, torch.bfloat16)
        workers = self.group.total(torch.tensor([float(own == kind) for kind in kinds], device=self.device))
        return next(kind for kind, count in zip(kinds, workers.tolist(), strict=True) if count)

    def resume(self, path: Location) -> None:
        """Continue from one of this trial's checkpoints, exactly as if it had never stopped."""
        checkpoint = Checkpoint.load(path)
        checkpoint.restore(self.step.members, self.optimiser)
        if self.soft_targets:
            self.soft_targets.restore(checkpoint.tensors)
        self.epoch, self.best_val_accuracy = checkpoint.header.epoch, checkpoint.header.best_val_accuracy

    def __iter__(self) -> Iterator[EpochResult]:
        for epoch in self.unsaved_epochs():
            if self.group.leads:
                epoch.save()
            yield epoch.result

    def unsaved_epochs(self) -> Iterator[Unsaved]:
        """For a caller that writes each epoch while the next one trains."""
        training_seconds, monitor = 0.0, SystemMonitor(self.device)
        while self.epoch < self.epochs:
            self.fast_step.prepare(seconds_left=training_seconds * (self.epochs - self.epoch))
            started = time.perf_counter()
            if (loss := self.train_epoch()) is None:
                return
            training_seconds = time.perf_counter() - started
            self.epoch += 1
            probabilities_NC = (
                validate(self.step.members, self.val, self.group, self.spec.metric).cpu().numpy()
            )
            if not (math.isfinite(loss) and np.isfinite(probabilities_NC).all()):
                raise DivergedError(
                    f"the loss or the predictions stopped being finite in epoch {self.epoch}, "
                    f"with a learning rate of {self.spec.learning_rate:.3g}"
                )
            if self.soft_targets:
                self.soft_targets.refresh(
                    self.epoch, self.epochs, self.step.members, probabilities_NC, self.half
                )
            predicted_N = probabilities_NC.argmax(1)
            in_metric = score(predicted_N, self.val.labels, self.spec.metric)
            self.best_val_accuracy = max(self.best_val_accuracy, in_metric)
            checkpoint = self._checkpoint()
            result = EpochResult(
                epoch=self.epoch,
                train_loss=loss,
                **val_scores(predicted_N, self.val.labels, self.spec.metric),
                best_val_accuracy=self.best_val_accuracy,
                soft_accuracy=self._soft_accuracy(probabilities_NC),
                learning_rate=float(self.optimiser.learning_rate),
                kept_features=tuple(member.kept_features for member in self.step.members),
                seconds=time.perf_counter() - started,
                training_seconds=training_seconds,
                system=monitor.reading(),
            )
            yield Unsaved(result, checkpoint, probabilities_NC, self.spec.folder)

    def _soft_accuracy(self, of_val_NC: np.ndarray) -> float | None:
        if self.withheld is None:
            return None
        of_withheld_WC = predict(self.step.members, self.withheld, self.group).nan_to_num().cpu().numpy()
        splits = (of_val_NC, self.val.labels), (of_withheld_WC, self.withheld.labels)
        return soft_accuracy(splits, self.spec.metric)

    def train_batch(self, images_BHWC: Tensor, targets_BC: Tensor) -> Tensor:
        """One update. Its shapes are static and it reads nothing back, so a CUDA graph can hold it."""
        if not (self.encoder.frozen_features or self._warps):
            images_BHWC = crop_and_flip(images_BHWC, self.encoder.crop_size, self.spec.augmentation)
        with mixed_precision(self.device, self.half):
            loss = self._distributed_step(images_BHWC, targets_BC)
        self.optimiser.backward(loss)
        self.optimiser.step()
        return loss.detach()

    def train_epoch(self) -> float | None:
        """The mean loss of a member, or None if `epochs` was lowered to leave this epoch out."""
        steps = self.batches.steps
        total = torch.zeros((), device=self.device)
        for step, batch in enumerate(self._shuffle(), self.epoch * steps):
            if step >= (all_steps := self.epochs * steps):
                return None
            share = rate_share(self.spec.schedule, step, all_steps)
            self.optimiser.learning_rate.fill_(self.spec.learning_rate * share)
            if (t1_now := (member := self.step.members[0]).t1_now) is not None:
                t1_now.fill_(1 + (member.spec.loss.t1 - 1) * min(1, step / (self._t1_warmup * all_steps)))
            total += self.fast_step(*batch)
        return float(self.group.total(total)) / (steps * self.group.size * len(self.step.members))

    def _shuffle(self) -> Iterator[tuple[Tensor, ...]]:
        """Workers share the order and Nested Dropout's draws. Other masks and augmentation are their own.

        All of it follows from the leader's random state, which is the one in the checkpoint.
        """
        seed = self.group.agree(int(torch.randint(2**31, ())))
        torch.manual_seed(seed)
        batches = iter(self.batches)
        self._shared_draws.manual_seed(seed + 1)
        torch.manual_seed(seed + 2 + self.group.rank)
        return batches

    def _checkpoint(self) -> Checkpoint:
        header = Header(
            members=tuple(member.spec for member in self.step.members),
            epoch=self.epoch,
            step=self.epoch * self.batches.steps,
            best_val_accuracy=self.best_val_accuracy,
        )
        checkpoint = Checkpoint.capture(header, self.step.members, self.optimiser)
        checkpoint.tensors.update(self.soft_targets.state if self.soft_targets else {})
        return checkpoint
