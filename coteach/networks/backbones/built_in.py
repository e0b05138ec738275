"""Our own networks."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval, fuse_linear_bn_eval

from coteach.networks.backbones import WIDTH_ON_FROZEN_FEATURES, WIDTHS


class SmallCNN(nn.Module):
    """For CPUs: strided convolutions down to a grid of at most 8 × 8, one more, then a dense layer."""

    features = WIDTHS["small_cnn"]

    def __init__(self, image_size: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        side, channels, depth = image_size, 3, 0
        while side > 8 or depth < 2:
            stride, width = (2 if side > 8 else 1), min(16 << depth, 128)
            layers += _convolution(channels, width, stride)
            side, channels, depth = -(-side // stride), width, depth + 1
        self.convolutions = nn.Sequential(*layers, *_convolution(channels, channels, 1))
        self.dense = nn.Sequential(
            nn.Linear(channels * side * side, self.features, bias=False),
            nn.BatchNorm1d(self.features),
            nn.ReLU(inplace=True),
        )

    def forward(self, images_BCHW: Tensor) -> Tensor:
        # Flattening in channels-last order needs no copy, forward or backward.
        return self.dense(self.convolutions(images_BCHW).permute(0, 2, 3, 1).flatten(1))

    def fold_batch_norms(self) -> None:
        """For a model that will not train again. In so small a network they take a tenth of the time."""
        folds: list[Callable[..., nn.Module]] = [fuse_conv_bn_eval, fuse_linear_bn_eval]
        for layers, fold in zip((self.convolutions, self.dense), folds, strict=True):
            for at in range(0, len(layers), 3):
                layers[at], layers[at + 1] = fold(layers[at], layers[at + 1]), nn.Identity()


def _convolution(channels: int, width: int, stride: int) -> list[nn.Module]:
    convolution = nn.Conv2d(channels, width, 3, stride, padding=1, bias=False)
    return [convolution, nn.BatchNorm2d(width), nn.ReLU(inplace=True)]


class PreActBlock(nn.Module):
    def __init__(self, channels: int, width: int, stride: int) -> None:
        super().__init__()
        self.norm1 = nn.BatchNorm2d(channels)
        self.conv1 = nn.Conv2d(channels, width, 3, stride, padding=1, bias=False)
        self.norm2 = nn.BatchNorm2d(width)
        self.conv2 = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.projection = nn.Conv2d(channels, width, 1, stride, bias=False) if stride > 1 else None

    def forward(self, x: Tensor) -> Tensor:
        activated = functional.relu(self.norm1(x))
        shortcut = x if self.projection is None else self.projection(activated)
        return shortcut + self.conv2(functional.relu(self.norm2(self.conv1(activated))))


class PreActResNet18(nn.Sequential):
    """ResNet-18 with pre-activation blocks and the 3 × 3 stem that suits small images."""

    features = WIDTHS["preact_resnet18"]

    def __init__(self) -> None:
        super().__init__(nn.Conv2d(3, 64, 3, padding=1, bias=False))
        for channels, width, stride in (64, 64, 1), (64, 128, 2), (128, 256, 2), (256, 512, 2):
            self.extend([PreActBlock(channels, width, stride), PreActBlock(width, width, 1)])
        self.extend([nn.BatchNorm2d(self.features), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()])


class VGG19(nn.Module):
    """VGG-19 with batch normalisation, whose two dropout sites both take the member's mask.

    Its modules have torchvision's names, so at 224 pixels it can load torchvision's weights.
    """

    removed = ("classifier.6",)
    first_sites_turn: Tensor

    def __init__(self, image_size: int) -> None:
        super().__init__()
        self.features, channels = nn.Sequential(), 3
        for width, convolutions in (64, 2), (128, 2), (256, 4), (512, 4), (512, 4):
            for _ in range(convolutions):
                convolution = nn.Conv2d(channels, width, 3, padding=1)
                nn.init.kaiming_normal_(convolution.weight, mode="fan_out")
                self.features.extend([convolution, nn.BatchNorm2d(width), nn.ReLU(inplace=True)])
                channels = width
            self.features.append(nn.MaxPool2d(2, ceil_mode=True))
        inputs = channels * (-(-image_size // 32)) ** 2
        self.classifier = nn.Sequential(
            nn.Linear(inputs, 4096), nn.ReLU(), nn.Identity(), nn.Linear(4096, 4096), nn.ReLU()
        )
        # A tensor, so that it is checkpointed and a captured step can flip it.
        self.register_buffer("first_sites_turn", torch.tensor(True))

    def forward(self, images_BCHW: Tensor) -> Tensor:
        return self.classifier(self.features(images_BCHW).flatten(1))

    def masked_in_turn(self, images_BCHW: Tensor, mask: Callable[[Tensor], Tensor]) -> Tensor:
        """For training: each call masks one of the two sites. k* applies to the second alone."""
        first = self.first_sites_turn.clone()
        self.first_sites_turn.logical_not_()
        hidden_BK = self.classifier[:2](self.features(images_BCHW).flatten(1))
        features_BK = self.classifier[2:](torch.where(first, mask(hidden_BK), hidden_BK))
        return torch.where(first, features_BK, mask(features_BK))


class FeatureHead(nn.Sequential):
    """Trained on a frozen backbone's features. Nested Dropout needs a layer below it that can sort them."""

    features = WIDTH_ON_FROZEN_FEATURES

    def __init__(self, inputs: int) -> None:
        super().__init__(nn.BatchNorm1d(inputs, affine=False), nn.Linear(inputs, self.features))
