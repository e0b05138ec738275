"""Networks that turn a batch of normalised images into one feature vector an image."""

from torch import Tensor, nn
from torch.nn import functional

from trainables.specs import Architecture


class SmallCNN(nn.Module):
    """For CPUs: strided convolutions down to a grid of at most 8 × 8, one more, then a dense layer."""

    features = 128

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

    features = 512

    def __init__(self) -> None:
        super().__init__(nn.Conv2d(3, 64, 3, padding=1, bias=False))
        for channels, width, stride in (64, 64, 1), (64, 128, 2), (128, 256, 2), (256, 512, 2):
            self.extend([PreActBlock(channels, width, stride), PreActBlock(width, width, 1)])
        self.extend([nn.BatchNorm2d(self.features), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()])


def build_backbone(architecture: Architecture) -> tuple[nn.Module, int]:
    """A new network, and the number of features that it gives."""
    match architecture.backbone:
        case "small_cnn":
            return SmallCNN(architecture.image_size), SmallCNN.features
        case "preact_resnet18":
            return PreActResNet18(), PreActResNet18.features
