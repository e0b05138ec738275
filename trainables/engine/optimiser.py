"""SGD with momentum, and its learning-rate schedule."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.optim.sgd import sgd

from trainables.specs import Schedule, Training

# float16's loss scale halves at each overflow, and doubles in this many steps without one.
FIRST_SCALE, LARGEST_SCALE, STEPS_TO_DOUBLE = 2.0**12, 2.0**24, 1000


def rate_share(schedule: Schedule, step: int, steps: int) -> float:
    """The learning rate at `step` (from 0) of `steps`, as a share of the peak."""
    warmup_steps = int(schedule.warmup * steps)
    if step < warmup_steps:
        return (step + 1) / warmup_steps
    if schedule.kind == "step":
        return schedule.factor ** sum(step >= milestone * steps for milestone in schedule.milestones)
    progress = (step - warmup_steps) / (steps - warmup_steps)
    return schedule.final + (1 - schedule.final) * (1 + math.cos(math.pi * progress)) / 2


class Optimiser:
    """PyTorch's fused SGD with all of its state in tensors that exist from the start.

    `torch.optim.SGD` makes its buffers during the first step, and imports the compiler, which costs
    every new worker about three seconds.
    """

    def __init__(
        self,
        parameters: Iterable[nn.Parameter],
        training: Training,
        scales: bool = False,
        backbone: Iterable[nn.Parameter] = (),
    ) -> None:
        """`scales` the loss, so that small gradients survive in float16.

        Those of the parameters that are the `backbone`'s learn at `training.backbone_rate`.
        """
        self._slower = set(map(id, backbone)) if training.backbone_rate < 1 else set()
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self.velocities = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.learning_rate = torch.zeros((), device=self.parameters[0].device)
        self.loss_scale = torch.full_like(self.learning_rate, FIRST_SCALE) if scales else None
        self.training = training

    @property
    def state(self) -> dict[str, Tensor]:
        """What a step changes, besides the parameters."""
        velocities = {f"velocity.{number}": velocity for number, velocity in enumerate(self.velocities)}
        return velocities | ({} if self.loss_scale is None else {"loss_scale": self.loss_scale})

    def backward(self, loss: Tensor) -> None:
        (loss if self.loss_scale is None else loss * self.loss_scale).backward()

    @torch.no_grad()
    def step(self) -> None:
        """Apply the gradients and clear them. Any that is not finite skips the whole step.

        A group's gradients are averaged by now, so all of its workers skip the same steps.
        """
        # A library's network can have parameters that its features do not use.
        used = [
            (p, p.grad, v)
            for p, v in zip(self.parameters, self.velocities, strict=True)
            if p.grad is not None
        ]
        is_finite = nn.utils.get_total_norm([gradient for _, gradient, _ in used], foreach=True).isfinite()
        for is_slower in False, True:
            if group := [tensors for tensors in used if (id(tensors[0]) in self._slower) == is_slower]:
                parameters, gradients, velocities = map(list, zip(*group, strict=True))
                sgd(
                    parameters,
                    gradients,
                    velocities if self.training.momentum else [],
                    fused=True,
                    found_inf=1 - is_finite.float(),
                    grad_scale=self.loss_scale,
                    lr=self.learning_rate * self.training.backbone_rate if is_slower else self.learning_rate,
                    momentum=self.training.momentum,
                    weight_decay=self.training.weight_decay,
                    dampening=0,
                    nesterov=False,
                    maximize=False,
                )
        if self.loss_scale is not None:
            factor = 0.5 + is_finite * (2 ** (1 / STEPS_TO_DOUBLE) - 0.5)
            self.loss_scale.mul_(factor).clamp_(1, LARGEST_SCALE)
        for parameter in self.parameters:
            parameter.grad = None
