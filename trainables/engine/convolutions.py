"""Faster convolutions for training on a CPU. They change only the rounding.

PyTorch's kernels are at their slowest on the small maps that small images give, above all for the weights'
gradient. The forms here are mostly matrix products, and autograd finds their gradients.

Suffixes give shapes: B images, H and W sides, I and O channels, T tiles of all images, P points.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import product

import torch
from torch import Tensor, nn
from torch.nn import functional

# With fewer channels, or more values in a batch, moving them costs more than the products save.
MIN_CHANNELS, MAX_VALUES = 64, 1 << 21
MAX_SIDE_BY_TAPS = 3
# By the side of a tile: where Winograd's polynomials are evaluated, beside infinity.
POINTS = {2: (0, 1, -1), 4: (0, 1, -1, 0.5, -2)}


def use_fast_convolutions(network: nn.Module) -> None:
    """In every layer that they suit. The weights stay as they are, so a stored network is the same."""
    for layer in network.modules():
        if type(layer) is nn.Conv2d and layer.dilation == (1, 1) and layer.padding_mode == "zeros":
            layer.forward = partial(_forward, layer)  # type: ignore[method-assign]
        if isinstance(layer, nn.Conv2d) and layer.groups == layer.in_channels > 1:
            layer.forward = partial(_in_float32, layer.forward)  # type: ignore[method-assign]


def _in_float32(forward: Callable[[Tensor], Tensor], maps_BIHW: Tensor) -> Tensor:
    """In bfloat16, the gradient of a depthwise convolution can take twenty times as long."""
    if not torch.is_grad_enabled():
        return forward(maps_BIHW)
    with torch.autocast("cpu", enabled=False):
        return forward(maps_BIHW.float()).to(maps_BIHW.dtype)


def _forward(layer: nn.Conv2d, maps_BIHW: Tensor) -> Tensor:
    (side, width), (size, _), (stride, _) = maps_BIHW.shape[2:], layer.kernel_size, layer.stride
    shape = width, layer.kernel_size, layer.stride, layer.padding
    is_usual = shape == (side, (size, size), (stride, stride), (size // 2, size // 2))
    if not (is_usual and torch.is_grad_enabled() and layer.weight.requires_grad):
        return nn.Conv2d.forward(layer, maps_BIHW)
    if layer.groups > 1 and side < size:  # PyTorch has no fast gradient for a kernel larger than its map.
        padded_BIHW = functional.pad(maps_BIHW, [size // 2] * 4)
        return functional.conv2d(padded_BIHW, layer.weight, layer.bias, stride, groups=layer.groups)
    is_wide = layer.groups == 1 and min(layer.in_channels, layer.out_channels) >= MIN_CHANNELS
    maps_BHWI = maps_BIHW.permute(0, 2, 3, 1)
    if is_wide and size == stride == 1:
        outputs_BHWO = functional.linear(maps_BHWI, layer.weight.flatten(1))
    elif is_wide and size == 3 and side <= stride * MAX_SIDE_BY_TAPS:
        outputs_BHWO = by_taps(maps_BHWI, layer.weight, stride)
    elif is_wide and size == 3 and stride == 1 and _suits_winograd(maps_BIHW):
        outputs_BHWO = by_winograd(maps_BHWI, layer.weight)
    else:
        return nn.Conv2d.forward(layer, maps_BIHW)
    if layer.bias is not None:
        outputs_BHWO = outputs_BHWO + layer.bias.to(outputs_BHWO.dtype)
    return outputs_BHWO.permute(0, 3, 1, 2)


def _suits_winograd(maps_BIHW: Tensor) -> bool:
    """Its transforms magnify rounding errors, which 16 bits cannot afford."""
    return maps_BIHW.numel() <= MAX_VALUES and not torch.is_autocast_enabled("cpu")


def by_taps(maps_BHWI: Tensor, weights_OI33: Tensor, stride: int) -> Tensor:
    """One product for each of the nine taps, without the padding's zeros. On a 2 × 2 map those are most."""
    (images, side, _, inputs), outputs = maps_BHWI.shape, len(weights_OI33)
    taps = weights_OI33.permute(0, 2, 3, 1).reshape(outputs, 9, inputs).unbind(1)
    new_side = (side - 1) // stride + 1
    outputs_BHWO = maps_BHWI.new_zeros(images, new_side, new_side, outputs)
    places = product(_reach_of_taps(side, stride), repeat=2)
    for tap_OI, ((rows, new_rows), (columns, new_columns)) in zip(taps, places, strict=True):
        outputs_BHWO[:, new_rows, new_columns] += functional.linear(
            maps_BHWI[:, rows, columns].contiguous(), tap_OI
        )
    return outputs_BHWO


def _reach_of_taps(side: int, stride: int) -> Iterator[tuple[slice, slice]]:
    """Along one axis, for each of three taps: the inputs that it reads, and the outputs that they add to."""
    for offset in (-1, 0, 1):
        first, end = int(offset < 0), min(side - 1, side - 1 - offset) // stride + 1
        yield (
            slice(first * stride + offset, max(0, (end - 1) * stride + offset + 1), stride),
            slice(first, end),
        )


def by_winograd(maps_BHWI: Tensor, weights_OI33: Tensor) -> Tensor:
    """Minimal filtering (Lavin and Gray, 2016): a tile of 4 × 4 outputs takes 36 products in place of 144."""
    (images, side, _, inputs), outputs = maps_BHWI.shape, len(weights_OI33)
    tile = 4 if side > 6 else 2
    of_maps_PP, of_weights_P9, of_products = _transforms(tile)
    points, tiles = len(of_maps_PP), -(-side // tile)
    pixels = functional.pad(maps_BHWI.reshape(-1, inputs), (0, 0, 0, 1))
    patches = pixels.index_select(0, _patch_pixels(images, side, tile)).view(points, -1)
    maps_PTI = (of_maps_PP @ patches).view(points, -1, inputs)
    weights_POI = (of_weights_P9 @ weights_OI33.permute(2, 3, 0, 1).reshape(9, -1)).view(-1, outputs, inputs)
    in_tiles = of_products @ torch.bmm(maps_PTI, weights_POI.transpose(1, 2)).view(points, -1)
    in_rows = in_tiles.view(tile, tile, images, tiles, tiles, outputs).permute(2, 3, 0, 4, 1, 5)
    return in_rows.reshape(images, tiles * tile, tiles * tile, outputs)[:, :side, :side]


@cache
def _transforms(tile: int) -> list[Tensor]:
    """Of a patch, of a filter, and of their product back to a tile. Each works on both axes at once."""
    points = torch.tensor(POINTS[tile], dtype=torch.float64)

    def evaluating(coefficients: int) -> Tensor:
        at_infinity = torch.eye(coefficients, dtype=torch.float64)[-1:]
        return torch.cat([torch.vander(points, coefficients, increasing=True), at_infinity])

    along_one_axis = evaluating(tile + 2).inverse().T, evaluating(3), evaluating(tile).T
    return [torch.kron(x.contiguous(), x.contiguous()).float() for x in along_one_axis]


@cache
def _patch_pixels(images: int, side: int, tile: int) -> Tensor:
    """For each place in a patch, that pixel of every tile. One past the last pixel stands for padding."""
    places = torch.arange(tile + 2)[:, None] + torch.arange(0, side, tile) - 1
    rows, columns = places[:, None, None, :, None], places[None, :, None, None, :]
    pixels = (torch.arange(images)[:, None, None] * side + rows) * side + columns
    is_inside = (torch.minimum(rows, columns) >= 0) & (torch.maximum(rows, columns) < side)
    return torch.where(is_inside, pixels, images * side * side).flatten()
