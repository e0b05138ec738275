"""A member (one network, with its mask and temperatures) and an ensemble of members.

Images are laid out as stored: BHWC, RGB, on a scale of 0 to 255.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from trainables.backbones import build_backbone
from trainables.compression import NestedDropout, build_mask
from trainables.losses import recover_probabilities, two_temperature_loss
from trainables.specs import MemberSpec


class Member(nn.Module):
    """normalise -> backbone -> mask -> linear head."""

    mean: Tensor
    std: Tensor

    def __init__(self, spec: MemberSpec) -> None:
        super().__init__()
        self.spec = spec
        self.backbone, features = build_backbone(spec.architecture)
        self.mask = build_mask(spec, features)
        self.head = nn.Linear(features, spec.architecture.classes)
        # A whole row each: a CPU cannot vectorise a broadcast over three channels.
        for name, of_channels in ("mean", spec.architecture.mean), ("std", spec.architecture.std):
            row_WC = torch.tensor(of_channels).repeat(spec.architecture.image_size, 1)
            self.register_buffer(name, row_WC, persistent=False)

    @property
    def kept_features(self) -> int:
        return int(self.mask.kept) if isinstance(self.mask, NestedDropout) else self.head.in_features

    def features(self, images_BHWC: Tensor) -> Tensor:
        """Features before the mask. An image that is larger than the network's input is centre-cropped."""
        size = self.spec.architecture.image_size
        start = (images_BHWC.shape[1] - size) // 2
        centre_BHWC = images_BHWC[:, start : start + size, start : start + size]
        return self.backbone(((centre_BHWC - self.mean) / self.std).permute(0, 3, 1, 2))

    def forward(self, images_BHWC: Tensor) -> Tensor:
        return self.head(self.mask(self.features(images_BHWC)))

    def loss(self, images_BHWC: Tensor, targets_BC: Tensor) -> Tensor:
        """The loss of each image."""
        return two_temperature_loss(self(images_BHWC), targets_BC, self.spec.t1, self.spec.t2)

    def probabilities(self, features_BK: Tensor) -> Tensor:
        return recover_probabilities(self.head(self.mask(features_BK)), self.spec.t1, self.spec.t2)


class Ensemble(nn.Module):
    """The mean of its parts' probabilities, sharpened or softened by a calibration temperature.

    Logits are not averaged: they are not comparable between members with different t1 and t2.
    """

    def __init__(self, parts: "Sequence[Member | Ensemble]", temperature: float = 1) -> None:
        super().__init__()
        self.parts = nn.ModuleList(parts)
        self.temperature = temperature

    def forward(self, images_BHWC: Tensor) -> Tensor:
        probabilities = [
            part.probabilities(part.features(images_BHWC)) if isinstance(part, Member) else part(images_BHWC)
            for part in self.parts
        ]
        return torch.softmax(torch.stack(probabilities).mean(0).log() / self.temperature, -1)
