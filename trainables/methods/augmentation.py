"""Augmentation of whole batches. Every random draw is made on the images' device."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from coteach.data.settings import Augmentation
from trainables.specs import Distortion


def crop_and_flip(images_BHWC: Tensor, size: int, augmentation: Augmentation) -> Tensor:
    """A random `size` × `size` window of each image, mirrored at random, in a single gather.

    Images stored larger than `size` are cropped. Others are shifted, with their edge pixels repeated.
    """
    count, side, _, channels = images_BHWC.shape
    device = images_BHWC.device
    overhang = round(augmentation.shift * size) if side == size else 0
    corners_2B1 = torch.randint(-overhang, side - size + overhang + 1, (2, count, 1), device=device)
    rows_BS, columns_BS = (corners_2B1 + torch.arange(size, device=device)).clamp(0, side - 1)
    if augmentation.flip:
        mirrored_B1 = torch.rand(count, 1, device=device) < 0.5
        columns_BS = torch.where(mirrored_B1, columns_BS.flip(1), columns_BS)

    rows_BS = rows_BS + side * torch.arange(count, device=device)[:, None]
    pixels_BSS = side * rows_BS[:, :, None] + columns_BS[:, None, :]
    windows = images_BHWC.reshape(-1, channels).index_select(0, pixels_BSS.flatten())
    return windows.view(count, size, size, channels)


def warp(images_BCHW: Tensor, augmentation: Augmentation) -> Tensor:
    """Zoom, turn, shift and mirror each image by its own amounts. The edge pixels are repeated."""
    draws_5B = 2 * torch.rand(5, len(images_BCHW), device=images_BCHW.device) - 1
    angles_B, scales_B = math.radians(augmentation.turn) * draws_5B[0], 1 + augmentation.zoom * draws_5B[1]
    cos_B, sin_B = scales_B * angles_B.cos(), scales_B * angles_B.sin()
    right_B, down_B = 2 * augmentation.shift * draws_5B[2:4]  # The grid's side is two.
    signs_B = 1 - 2 * (draws_5B[4] < 0) if augmentation.flip else 1
    rows = [signs_B * cos_B, -sin_B, right_B, signs_B * sin_B, cos_B, down_B]
    matrices_B23 = torch.stack(rows, 1).view(-1, 2, 3)
    with torch.autocast(images_BCHW.device.type, enabled=False):  # 16 bits cannot tell the pixels apart.
        grid_BHW2 = functional.affine_grid(matrices_B23, list(images_BCHW.shape), align_corners=False)
        return functional.grid_sample(
            images_BCHW.float(), grid_BHW2, padding_mode="border", align_corners=False
        )


def distort(images_BHWC: Tensor, distortion: Distortion) -> Tensor:
    """Change each image's colours, and fill a square of it, which may overhang, with its mean."""
    (count, side, _, _), device = images_BHWC.shape, images_BHWC.device
    images_BHWC = images_BHWC.float()
    mean_B111 = images_BHWC.mean((1, 2, 3), keepdim=True)
    if distortion.jitter:
        factors = 1 + distortion.jitter * (2 * torch.rand(3, count, 1, 1, 1, device=device) - 1)
        brightness, contrast, saturation = factors
        images_BHWC = torch.lerp(images_BHWC.mean(3, keepdim=True), images_BHWC, saturation)
        images_BHWC = (brightness * torch.lerp(mean_B111, images_BHWC, contrast)).clamp(0, 255)
    if width := round(distortion.cutout * side):
        starts_2B1 = torch.randint(side, (2, count, 1), device=device) - width // 2
        offsets_2BS = torch.arange(side, device=device) - starts_2B1
        rows_BS, columns_BS = (offsets_2BS >= 0) & (offsets_2BS < width)
        images_BHWC = torch.where(
            rows_BS[:, :, None, None] & columns_BS[:, None, :, None], mean_B111, images_BHWC
        )
    return images_BHWC


def mixup(images_BHWC: Tensor, targets_BC: Tensor, alpha: float) -> tuple[Tensor, Tensor]:
    """Blend each image and target with its neighbour in the shuffled batch, by one Beta(α, α) weight."""
    concentration = torch.full((), alpha, device=images_BHWC.device)
    # Validating the arguments would read them back from the device.
    weight = torch.distributions.Beta(concentration, concentration, validate_args=False).sample()
    mixed_BHWC = torch.lerp(images_BHWC.float(), images_BHWC.roll(1, 0).float(), weight)
    return mixed_BHWC, torch.lerp(targets_BC, targets_BC.roll(1, 0), weight)
