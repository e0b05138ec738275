"""SGD with momentum or AdamW, and the learning rate's schedule."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from coteach.networks.private_torch import is_batch_norm
from coteach.networks.trainable import own_parameters
from trainables.specs import Schedule, Training

# float16's loss scale halves at each overflow, and doubles in this many steps without one.
FIRST_SCALE, LARGEST_SCALE, STEPS_TO_DOUBLE = 2.0**12, 2.0**24, 1000
BETA_2, EPSILON = 0.999, 1e-8
RATE_WITHOUT_BATCH_NORM = 0.02


def rate_share(schedule: Schedule, step: int, steps: int) -> float:
    """The learning rate at `step` (from 0) of `steps`, as a share of the peak."""
    warmup_steps = int(schedule.warmup * steps)
    if step < warmup_steps:
        return (step + 1) / warmup_steps
    if schedule.kind == "step":
        return schedule.factor ** sum(step >= milestone * steps for milestone in schedule.milestones)
    progress = (step - warmup_steps) / (steps - warmup_steps)
    return schedule.final + (1 - schedule.final) * (1 + math.cos(math.pi * progress)) / 2


def backbone_rate(training: Training, backbone: nn.Module) -> float:
    """Batch normalisation absorbs large steps. Without it, a pretrained network soon forgets all it knew."""
    if training.backbone_rate != "auto":
        return training.backbone_rate
    return 1 if any(map(is_batch_norm, backbone.modules())) else RATE_WITHOUT_BATCH_NORM


class Optimiser:
    """PyTorch's fused SGD or AdamW, with all of its state in tensors that exist from the start.

    A `torch.optim.Optimizer` makes its buffers during the first step, and imports the compiler, which costs
    every new worker about three seconds.
    """

    def __init__(
        self,
        parameters: Iterable[nn.Parameter],
        training: Training,
        scales: bool = False,
        backbones: Iterable[nn.Module] = (),
    ) -> None:
        """`scales` the loss, so that small gradients survive in float16.

        The own parameters of the `backbones` learn at `training.backbone_rate`.
        """
        self._shares: dict[int, float] = {}
        for net in backbones:
            self._shares |= dict.fromkeys(map(id, own_parameters(net)), backbone_rate(training, net))
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self.velocities = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.learning_rate = torch.zeros((), device=self.parameters[0].device)
        of_adam = self.parameters if training.optimiser == "adamw" else []
        self.squares = [torch.zeros_like(parameter) for parameter in of_adam]
        self.steps = [torch.zeros_like(self.learning_rate) for _ in of_adam]
        self.loss_scale = torch.full_like(self.learning_rate, FIRST_SCALE) if scales else None
        self.training = training

    @property
    def state(self) -> dict[str, Tensor]:
        """What a step changes, besides the parameters."""
        kinds = {"velocity": self.velocities, "square": self.squares, "steps": self.steps}
        state = {f"{kind}.{n}": tensor for kind, tensors in kinds.items() for n, tensor in enumerate(tensors)}
        return state | ({} if self.loss_scale is None else {"loss_scale": self.loss_scale})

    def backward(self, loss: Tensor) -> None:
        (loss if self.loss_scale is None else loss * self.loss_scale).backward()

    @torch.no_grad()
    def step(self) -> None:
        """Apply the gradients and clear them. Any that is not finite skips the whole step.

        A group's gradients are averaged by now, so all of its workers skip the same steps.
        """
        # A library's network can have parameters that its features do not use.
        gradients = {n: x.grad for n, x in enumerate(self.parameters) if x.grad is not None}
        is_finite = nn.utils.get_total_norm(list(gradients.values()), foreach=True).isfinite()
        groups: dict[float, dict[int, Tensor]] = {}
        for number, gradient in gradients.items():
            groups.setdefault(self._shares.get(id(self.parameters[number]), 1), {})[number] = gradient
        for share, group in groups.items():
            self._descend(group, self.learning_rate * share, found_inf=1 - is_finite.float())
        if self.loss_scale is not None:
            factor = 0.5 + is_finite * (2 ** (1 / STEPS_TO_DOUBLE) - 0.5)
            self.loss_scale.mul_(factor).clamp_(1, LARGEST_SCALE)
        for parameter in self.parameters:
            parameter.grad = None

    def _descend(self, gradients: Mapping[int, Tensor], rate: Tensor, found_inf: Tensor) -> None:
        """`gradients` are by the number of each parameter."""

        def own(tensors: Sequence[Tensor]) -> list[Tensor]:
            return [tensors[number] for number in gradients]

        training, tensors = self.training, (own(self.parameters), list(gradients.values()))
        shared: dict[str, Any] = {"fused": True, "found_inf": found_inf, "grad_scale": self.loss_scale}
        shared |= {"lr": rate, "weight_decay": training.weight_decay, "maximize": False}
        if training.optimiser == "adamw":
            moments = own(self.velocities), own(self.squares), list[Tensor](), own(self.steps)
            adamw(
                *tensors,
                *moments,
                amsgrad=False,
                beta1=training.momentum,
                beta2=BETA_2,
                eps=EPSILON,
                **shared,
            )
        else:
            velocities: list[Any] = own(self.velocities) if training.momentum else []
            sgd(*tensors, velocities, momentum=training.momentum, dampening=0, nesterov=False, **shared)
