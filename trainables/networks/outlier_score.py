"""Telling, inside an exported model, whether an image is unlike any class."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from label_quality.outliers import Familiarity

STEEPNESS = 10


class OutlierScore(nn.Module):
    """From a pretrained backbone's features, a score from 0 to 1. Over a half, the image is an outlier."""

    mean_D: Tensor
    prototypes_DP: Tensor

    def __init__(self, familiarity: Familiarity) -> None:
        super().__init__()
        projection, self.least_cosine = familiarity.projection, familiarity.least_cosine
        self.register_buffer("mean_D", torch.tensor(projection.mean_D))
        self.register_buffer("prototypes_DP", torch.tensor(projection.axes_DE @ familiarity.prototypes_PE.T))

    def forward(self, features_BD: Tensor) -> Tensor:
        cosines_BP = functional.normalize(features_BD - self.mean_D, dim=1) @ self.prototypes_DP
        return torch.sigmoid(STEEPNESS * (self.least_cosine - cosines_BP.amax(1)))


class WithOutlierScore(nn.Module):
    """Images in; probabilities and outlier scores out. Heads on frozen features share the encoder's pass."""

    def __init__(
        self, encoder: nn.Module, ensemble: nn.Module, familiarity: Familiarity, is_frozen: bool
    ) -> None:
        super().__init__()
        self.encoder, self.ensemble, self.is_frozen = encoder, ensemble, is_frozen
        self.outlier_score = OutlierScore(familiarity)

    def forward(self, images_BHWC: Tensor) -> tuple[Tensor, Tensor]:
        features_BD = self.encoder(images_BHWC)
        return self.ensemble(features_BD if self.is_frozen else images_BHWC), self.outlier_score(features_BD)
