"""Features from a pretrained backbone's hidden layers. The forward pass computes those anyway.

The last layer suits images like those of the pretraining. Earlier ones keep texture, shape and colour, which
often tell more about images from a special field.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from coteach.networks.backbones.libraries import ExternalBackbone
from coteach.networks.specs import PooledLayer

MAX_LAYERS = 4


def features_with_layers(backbone: nn.Module, images_BCHW: Tensor, layers: Sequence[PooledLayer]) -> Tensor:
    """The backbone's usual features, followed by those of these layers."""
    assert isinstance(backbone, ExternalBackbone)
    features_BD, hidden = backbone.with_hidden_layers(images_BCHW)
    return torch.cat([features_BD.float(), *(_pooled(hidden[x.layer - 1].float(), x) for x in layers)], 1)


@torch.no_grad()
def offered_layers(backbone: nn.Module, size: int) -> tuple[PooledLayer, ...]:
    """From a few evenly spaced layers, the deepest first. None if its library does not give them."""
    if not (isinstance(backbone, ExternalBackbone) and backbone.gives_hidden_layers):
        return ()
    images_BCHW = torch.linspace(-1, 1, 3 * size * size).view(1, 3, size, size)
    features_BD, hidden = backbone.eval().with_hidden_layers(images_BCHW)
    if not torch.allclose(features_BD, backbone(images_BCHW), atol=1e-4):  # Some timm models skip a part.
        return ()
    # The last layer is the usual features, and the class token just before it is nearly the same.
    deepest, offered = len(hidden) - 1, []
    for layer in sorted({math.ceil(deepest * (n + 1) / MAX_LAYERS) for n in range(MAX_LAYERS)} - {0})[::-1]:
        is_map = (output := hidden[layer - 1]).dim() == 4
        poolings = ["mean", "deviation"] if is_map else ["mean", *["class token"] * (layer < deepest)]
        width = output.shape[1 if is_map else 2]
        offered += [PooledLayer(layer=layer, pooling=pooling, width=width) for pooling in poolings]
    return tuple(offered)


def _pooled(hidden: Tensor, layer: PooledLayer) -> Tensor:
    """`hidden` is maps [B, D, H, W], or tokens [B, T, D] with any class token first."""
    if hidden.dim() == 4:
        return hidden.mean((2, 3)) if layer.pooling == "mean" else hidden.std((2, 3), correction=0)
    # A few tokens of a transformer are far larger than the rest, and would be all of the mean.
    tokens_BTD = functional.layer_norm(
        hidden[:, :1] if layer.pooling == "class token" else hidden, [layer.width]
    )
    return tokens_BTD.mean(1)
