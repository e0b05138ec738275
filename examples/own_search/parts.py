"""A loss and an encoder of your own. `search.yaml` names them as `parts:NAME`."""

from torch import Tensor, nn


def generalised_cross_entropy(logits: Tensor, targets: Tensor, q: float = 0.7) -> Tensor:
    """Zhang and Sabuncu's loss, for each image. Both tensors are [images, classes]."""
    return (targets * (1 - logits.softmax(1).clamp(min=1e-7) ** q)).sum(1) / q


def narrow_network() -> nn.Module:
    """It takes normalised images [images, 3, side, side]. coteach averages the maps that it returns."""
    layers: list[nn.Module] = []
    for inputs, outputs in (3, 16), (16, 32):
        layers += [nn.Conv2d(inputs, outputs, 3, stride=2, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers)
