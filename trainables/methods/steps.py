"""What the training loop needs of a method, and the step of every method with one network."""

from collections.abc import Sequence
from typing import Protocol

from torch import Tensor

from coteach.networks.members import Member
from trainables.methods.augmentation import distort, mixup
from trainables.specs import Distortion


class Step(Protocol):
    """Turns one batch into the loss to descend.

    Shapes must not depend on values, and no value may be read back to the host.
    """

    @property
    def members(self) -> Sequence[Member]: ...

    def __call__(self, images_BHWC: Tensor, targets_BC: Tensor) -> Tensor: ...


class SupervisedStep:
    def __init__(self, member: Member, mixup_alpha: float, distortion: Distortion | None = None) -> None:
        self.members = (member,)
        self.mixup_alpha = mixup_alpha
        self.distortion = (
            None if member.spec.encoder.frozen_features or distortion == Distortion() else distortion
        )

    def __call__(self, images_BHWC: Tensor, targets_BC: Tensor) -> Tensor:
        if self.distortion:
            images_BHWC = distort(images_BHWC, self.distortion)
        if self.mixup_alpha:
            images_BHWC, targets_BC = mixup(images_BHWC, targets_BC, self.mixup_alpha)
        return self.members[0].train().loss(images_BHWC, targets_BC).mean()
