"""A trial's state after an epoch, as one safetensors file: loading it unpickles nothing.

Tensors are `member.I.NAME`, `velocity.I`, `random.DEVICE` and, after training in float16, `loss_scale`.
AdamW adds `square.I` and `steps.I`.
A trial that refreshes its targets adds `beliefs.classes` and `beliefs.probabilities`.
The metadata key `coteach` holds a `Header`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import safetensors.torch
import torch
from pydantic import Field
from safetensors import SafetensorError, safe_open
from torch import Tensor

from coteach.core.files import RUN_AGAIN, DamagedError, Stored, write_atomically
from coteach.core.storage import Location, on_disk
from coteach.networks.members import Member
from coteach.networks.specs import MemberSpec

FORMAT = 3


class Optimiser(Protocol):
    """What a checkpoint needs of the engine's optimiser."""

    learning_rate: Tensor

    @property
    def state(self) -> dict[str, Tensor]: ...


class Header(Stored):
    kind = "checkpoint"
    remedy = RUN_AGAIN

    format: int = FORMAT
    members: tuple[MemberSpec, ...]
    epoch: int = Field(description="Epochs done.")
    step: int = Field(description="Steps done: the position in the schedule.")
    best_val_accuracy: float


@dataclass(frozen=True)
class Checkpoint:
    header: Header
    tensors: dict[str, Tensor]

    @classmethod
    def capture(cls, header: Header, members: Sequence[Member], optimiser: Optimiser) -> Self:
        tensors = _live_tensors(members, optimiser) | {"random.cpu": torch.get_rng_state()}
        if optimiser.learning_rate.is_cuda:
            tensors["random.cuda"] = torch.cuda.get_rng_state()
        return cls(header, to_stored(tensors))

    def save(self, path: Location) -> None:
        metadata = {"coteach": self.header.model_dump_json()}
        write_atomically(path, safetensors.torch.save(self.tensors, metadata))

    @classmethod
    def load(cls, path: Location) -> Self:
        try:
            with on_disk(path) as local, safe_open(local, framework="pt") as file:
                header = Header.parse((file.metadata() or {})["coteach"], path)
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except (SafetensorError, KeyError) as error:
            raise DamagedError(
                f"{path} is not a coteach checkpoint, or is damaged ({error}). {RUN_AGAIN}"
            ) from error
        return cls(header, tensors)

    def members(self) -> list[Member]:
        """The trained networks, on the CPU."""
        members = [Member(spec) for spec in self.header.members]
        for number, member in enumerate(members):
            member.load_state_dict({k: self.tensors[f"member.{number}.{k}"] for k in member.state_dict()})
        return members

    def restore(self, members: Sequence[Member], optimiser: Optimiser) -> None:
        """Put weights, momentum and random state back, in place, to continue the same trial."""
        for name, tensor in _live_tensors(members, optimiser).items():
            if name in self.tensors or name != "loss_scale":  # The last worker may have had a newer GPU.
                tensor.copy_(self.tensors[name])
        torch.set_rng_state(self.tensors["random.cpu"])
        if optimiser.learning_rate.is_cuda and "random.cuda" in self.tensors:
            torch.cuda.set_rng_state(self.tensors["random.cuda"])


def to_stored(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Copies that safetensors accepts: on the CPU, contiguous, and sharing no memory."""
    copies = {
        name: tensor.to("cpu", copy=True, non_blocking=True, memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    if any(tensor.is_cuda for tensor in tensors.values()):
        torch.cuda.synchronize()
    return copies


def _live_tensors(members: Sequence[Member], optimiser: Optimiser) -> dict[str, Tensor]:
    tensors = optimiser.state
    for number, member in enumerate(members):
        tensors |= member.state_dict(prefix=f"member.{number}.")
    return tensors
