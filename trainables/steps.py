"""What the training loop needs of a method, and the step of the baseline and stage one."""

from collections.abc import Sequence
from typing import Protocol

from torch import Tensor

from trainables.augmentation import mixup
from trainables.members import Member


class Step(Protocol):
    """Turns one batch into the loss to descend.

    Shapes must not depend on values, and no value may be read back to the host.
    """

    @property
    def members(self) -> Sequence[Member]: ...

    def __call__(self, images_BHWC: Tensor, targets_BC: Tensor) -> Tensor: ...


class SupervisedStep:
    def __init__(self, member: Member, mixup_alpha: float) -> None:
        self.members = (member,)
        self.mixup_alpha = mixup_alpha

    def __call__(self, images_BHWC: Tensor, targets_BC: Tensor) -> Tensor:
        if self.mixup_alpha:
            images_BHWC, targets_BC = mixup(images_BHWC, targets_BC, self.mixup_alpha)
        return self.members[0].train().loss(images_BHWC, targets_BC).mean()
