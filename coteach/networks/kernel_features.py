"""The teacher's classifier as a part of a network, so that it joins ensembles and exports like any member.

Suffixes give shapes: B images, D features, M landmarks, C classes.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from coteach.quality.kernel import LIFT
from coteach.quality.score_calibration import SOFTNESS
from coteach.quality.teacher import Classifier


class KernelFeatures(nn.Module):
    """The similarities to the landmarks, followed by the soft logarithms of the ridge regression's scores."""

    mean_D: Tensor
    length: Tensor
    landmarks_DM: Tensor
    sharpness: Tensor
    ridge_MC: Tensor

    def __init__(self, features: int, landmarks: int, classes: int) -> None:
        super().__init__()
        shapes = {
            "mean_D": (features,),
            "length": (),
            "landmarks_DM": (features + 1, landmarks),
            "sharpness": (),
            "ridge_MC": (landmarks, classes),
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape))

    def forward(self, features_BD: Tensor) -> Tensor:
        lifted_BD = functional.pad((features_BD - self.mean_D) / self.length, (0, 1), value=LIFT)
        cosines_BM = functional.normalize(lifted_BD, dim=1) @ self.landmarks_DM
        similarities_BM = torch.exp(self.sharpness * (cosines_BM - 1))
        return torch.cat([similarities_BM, torch.asinh(similarities_BM @ self.ridge_MC / SOFTNESS)], 1)

    def adopt(self, classifier: Classifier) -> np.ndarray:
        """Take over its kernel and ridge regression. Returns the weights [M + C, C] of the head above."""
        kernel = classifier.kernel
        values = kernel.mean_D, kernel.length, kernel.landmarks_MD.T, kernel.sharpness, classifier.ridge_MC
        for buffer, value in zip(self.buffers(), values, strict=True):
            buffer.copy_(torch.tensor(value))
        return np.r_[classifier.linear_MC, classifier.slope * np.eye(len(classifier.biases_C))]
