"""The workers of one trial. Every rank must call these methods in the same order."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, distributed, nn

from coteach.networks.backbones.libraries import ExternalBackbone
from trainables.methods.steps import Step


@dataclass(frozen=True)
class ProcessGroup:
    device: torch.device
    rank: int = 0
    size: int = 1

    @classmethod
    def of_this_process(cls, device: torch.device) -> Self:
        """Its process group, or this process alone."""
        if distributed.is_available() and distributed.is_initialized():
            return cls(device, distributed.get_rank(), distributed.get_world_size())
        return cls(device)

    @property
    def leads(self) -> bool:
        """Whether this worker is the one that writes and reports."""
        return self.rank == 0

    def share(self, count: int) -> range:
        """This worker's part of `count` rows. Each row is in exactly one part, and a part can be empty."""
        return range(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def total(self, tensor: Tensor) -> Tensor:
        """The sum over the workers, in place."""
        if self.size > 1:
            distributed.all_reduce(tensor)
        return tensor

    def agree(self, number: int) -> int:
        """The leader's number."""
        return (
            number if self.size == 1 else int(self.total(torch.tensor(number * self.leads).to(self.device)))
        )

    def agree_on_buffers(self, network: nn.Module) -> None:
        """The leader's batch statistics. DDP sends them before each step, so the last step's still differ."""
        if self.size > 1:
            for buffer in network.buffers():
                distributed.broadcast(buffer, 0)

    def join(self, step: Step) -> Callable[[Tensor, Tensor], Tensor]:
        """The step, with gradients that are the mean over the workers."""
        if self.size == 1:
            return step
        module = _AsModule(step)
        # Only somebody else's network can have parameters that its features do not use.
        is_foreign = any(isinstance(part, ExternalBackbone) for part in module.modules())
        return nn.parallel.DistributedDataParallel(module, find_unused_parameters=is_foreign)


class _AsModule(nn.Module):
    def __init__(self, step: Step) -> None:
        super().__init__()
        self.step, self.members = step, nn.ModuleList(step.members)

    def forward(self, images_BHWC: Tensor, targets_BC: Tensor) -> Tensor:
        return self.step(images_BHWC, targets_BC)
