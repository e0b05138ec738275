"""Telling, inside an exported model, whether an image is unlike any class."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from coteach.quality.outlier_detector import OutlierDetector

STEEPNESS = 10
# A picture is blank if no colour varies by more levels. It is an outlier unless a class has such pictures.
BLANK_LEVELS, COSINE_OF_A_KNOWN_BLANK = 2, 0.97


class OutlierScore(nn.Module):
    """From images and their pretrained features, a score from 0 to 1. Over a half, an image is an outlier."""

    mean_D: Tensor
    prototypes_DP: Tensor
    centre_D: Tensor
    axes_DK: Tensor

    def __init__(self, outlier_detector: OutlierDetector) -> None:
        super().__init__()
        projection, self.least_cosine = outlier_detector.projection, outlier_detector.least_cosine
        self.register_buffer("mean_D", torch.tensor(projection.mean_D))
        self.register_buffer(
            "prototypes_DP", torch.tensor(projection.axes_DE @ outlier_detector.prototypes_PE.T)
        )
        self.limits = None
        if subspace := outlier_detector.subspace:
            self.limits = subspace.most_residual, subspace.most_share
            self.register_buffer("centre_D", torch.tensor(subspace.mean_D))
            self.register_buffer("axes_DK", torch.tensor(subspace.axes_DK))

    def forward(self, images_BHWC: Tensor, features_BD: Tensor) -> Tensor:
        cosines_B = (functional.normalize(features_BD - self.mean_D, dim=1) @ self.prototypes_DP).amax(1)
        excess_B = self.least_cosine - cosines_B
        if self.limits:
            (most_residual, most_share), centred_BD = self.limits, features_BD - self.centre_D
            residuals_B = (centred_BD - centred_BD @ self.axes_DK @ self.axes_DK.T).norm(dim=1)
            excess_B = excess_B.maximum(residuals_B / most_residual - 1)
            excess_B = excess_B.maximum(residuals_B / (centred_BD.norm(dim=1) + 1e-12) - most_share)
        levels_BHWC = images_BHWC.float()
        is_blank_B = (levels_BHWC.amax((1, 2)) - levels_BHWC.amin((1, 2))).amax(1) <= BLANK_LEVELS
        return torch.sigmoid(STEEPNESS * excess_B).maximum(
            (is_blank_B & (cosines_B < COSINE_OF_A_KNOWN_BLANK)).float()
        )
