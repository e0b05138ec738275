"""The fastest form of a trial's update that works: captured, compiled, both or neither."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from coteach.networks.members import Encoder, Member
from trainables.engine import capture
from trainables.engine.batches import Batches
from trainables.engine.compilation import compiled, repays
from trainables.engine.optimiser import Optimiser
from trainables.engine.process_group import ProcessGroup
from trainables.specs import CoTeaching, TrialSpec

log = logging.getLogger(__name__)


class FastStep:
    """Called with what `Batches` yields. If compiling or capturing fails, it logs why and does without."""

    def __init__(
        self,
        train_batch: Callable[[Tensor, Tensor], Tensor],
        batches: Batches,
        members: Sequence[Member],
        optimiser: Optimiser,
        spec: TrialSpec,
        group: ProcessGroup,
    ) -> None:
        self._train_batch, self._batches, self._members = train_batch, batches, members
        self._optimiser, self._spec = optimiser, spec
        self._may_capture = spec.speed.capture and capture.can_capture(group.device)
        self._may_compile = spec.speed.compile is True or (
            spec.speed.compile == "auto" and group.device.type == "cuda"
        )
        if group.size > 1 and (self._may_capture or self._may_compile):
            log.warning("%s takes the eager step: its workers exchange gradients by DDP.", spec.folder.name)
            self._may_capture = self._may_compile = False
        self._replay: Callable[..., Tensor] | None = None
        self._captured_soft_targets = False

    @property
    def is_captured(self) -> bool:
        return self._replay is not None

    @property
    def is_compiled(self) -> bool:
        return self._members[0].compiled_backbone is not None

    def __call__(self, *batch: Tensor) -> Tensor:
        return (self._replay or self._eager)(*batch)

    def prepare(self, seconds_left: float = 0) -> None:
        """Before each epoch. `seconds_left` is the training ahead of this trial, or 0 if not yet known."""
        if self._may_compile and (
            self._spec.speed.compile is True or repays(seconds_left, self._spec.trials)
        ):
            self._may_compile, self._replay = False, None
            self._compile()
        if self._captured_soft_targets != self._batches.has_soft_targets:
            self._replay = None
        if self._may_capture and not self._replay:
            self._capture()

    def _eager(self, *batch: Tensor) -> Tensor:
        return self._train_batch(*self._batches.gather(*batch))

    def _compile(self) -> None:
        try:
            for member in self._members:
                if isinstance(member.encoder, Encoder):
                    is_pair = isinstance(self._spec.method, CoTeaching)
                    member.compiled_backbone = compiled(member.encoder.backbone, any_batch_size=is_pair)
            with self._undone():
                self._eager(*self._batches.example())
        except Exception as error:
            log.warning("%s is not compiled: %s", self._spec.folder.name, error)
            for member in self._members:
                member.compiled_backbone = None

    def _capture(self) -> None:
        self._captured_soft_targets = self._batches.has_soft_targets
        before = self._state()
        try:
            with self._undone():
                replay = capture.capture(self._eager, self._batches.example())
            if any(old is not new for old, new in zip(before, self._state(), strict=True)):
                raise capture.CaptureError("the network replaces its buffers instead of updating them")
            self._replay = replay
        except Exception as error:
            log.warning("%s takes the eager step: %s", self._spec.folder.name, error)
            self._may_capture = False

    def _state(self) -> list[Tensor]:
        of_members = [t for member in self._members for t in (*member.parameters(), *member.buffers())]
        return [*of_members, *self._optimiser.state.values()]

    @contextmanager
    def _undone(self) -> Iterator[None]:
        """Steps within leave no trace. Each epoch seeds the device's generator from the host's."""
        saved = [tensor.detach().clone() for tensor in self._state()]
        try:
            with torch.random.fork_rng(devices=[]):
                yield
        finally:
            for tensor, before in zip(self._state(), saved, strict=True):
                tensor.detach().copy_(before)
                tensor.grad = None
