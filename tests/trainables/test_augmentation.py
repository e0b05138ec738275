import torch
from torch.testing import assert_close

from coteach.data.settings import Augmentation
from trainables.methods.augmentation import crop_and_flip, distort, mixup, warp
from trainables.specs import Distortion


def coordinates(count, side):
    """Each pixel holds (image, row, column)."""
    grids = torch.meshgrid(torch.arange(count), torch.arange(side), torch.arange(side), indexing="ij")
    return torch.stack(grids, -1).to(torch.uint8)


def test_nothing_asked_changes_nothing():
    images = coordinates(3, 8)
    assert torch.equal(crop_and_flip(images, 8, Augmentation(shift=0, flip=False)), images)


def test_each_image_gets_its_own_shift_with_edges_repeated():
    torch.manual_seed(0)
    images = coordinates(200, 8)
    shifts = set()
    for original, moved in zip(
        images, crop_and_flip(images, 8, Augmentation(shift=0.125, flip=False)), strict=True
    ):
        down, right = (moved[4, 4, 1:].long() - 4).tolist()
        rows, columns = ((torch.arange(8) + shift).clamp(0, 7) for shift in (down, right))
        assert torch.equal(moved, original[rows][:, columns])
        shifts.add((down, right))
    assert shifts == {(down, right) for down in (-1, 0, 1) for right in (-1, 0, 1)}


def test_about_half_are_mirrored_left_to_right():
    torch.manual_seed(0)
    images = coordinates(200, 4)
    result = crop_and_flip(images, 4, Augmentation(shift=0, flip=True))
    mirrored = result[:, 0, 0, 2] == 3
    assert 75 < mirrored.sum() < 125
    assert torch.equal(result, torch.where(mirrored[:, None, None, None], images.flip(2), images))


def test_images_stored_larger_are_cropped_inside_their_margin():
    torch.manual_seed(0)
    result = crop_and_flip(coordinates(100, 10), 8, Augmentation(shift=0.5, flip=False))
    assert result.shape == (100, 8, 8, 3)
    assert result[:, 0, 0, 1].unique().tolist() == [0, 1, 2]
    assert ((result[:, -1, -1, 1:] - result[:, 0, 0, 1:]) == 7).all()


def test_mixup_blends_images_and_targets_alike_by_a_beta_weight():
    torch.manual_seed(0)
    images, weights = coordinates(4, 2), []
    for _ in range(1500):
        mixed, targets = mixup(images, torch.eye(4), alpha=0.4)
        weights.append(targets[0, 0])
    assert_close(mixed, torch.einsum("ij,jhwc->ihwc", targets, images.float()))
    assert_close(targets.sum(1), torch.ones(4))
    assert abs(torch.stack(weights).var() - 1 / (4 * (2 * 0.4 + 1))) < 0.01


def test_cutout_fills_one_square_of_each_image_with_its_mean():
    torch.manual_seed(0)
    images = torch.randint(0, 2, (200, 10, 10, 3), dtype=torch.uint8) * 200
    distorted = distort(images, Distortion(cutout=0.4))
    changed = (distorted != images).all(3)
    heights, widths = changed.any(2).sum(1), changed.any(1).sum(1)
    assert torch.equal(changed.sum((1, 2)), heights * widths)
    assert (heights.min(), heights.max(), widths.max()) == (2, 4, 4)
    assert_close(distorted[0][changed[0]].unique(), images[0].float().mean()[None])


def test_jitter_gives_each_image_its_own_brightness_within_its_bounds():
    torch.manual_seed(0)
    brightness = distort(torch.full((500, 2, 2, 3), 200, dtype=torch.uint8), Distortion(jitter=0.5))
    assert 100 <= brightness.min() < 105 and brightness.max() == 255
    assert_close(brightness.std((1, 2, 3)), torch.zeros(500))


def test_each_image_is_zoomed_and_turned_about_its_centre_within_the_bounds():
    torch.manual_seed(0)
    offsets = torch.arange(33.0) - 16
    positions = torch.stack(torch.meshgrid(offsets, offsets, indexing="xy")).expand(200, 2, 33, 33)
    assert_close(warp(positions, Augmentation(shift=0, flip=False)), positions, atol=1e-4, rtol=0)
    moved = warp(positions, Augmentation(shift=0, flip=False, zoom=0.2, turn=30))
    assert_close(moved[:, :, 16, 16], torch.zeros(200, 2), atol=1e-4, rtol=0)
    x, y = moved[:, :, 16, 21].T / 5
    for values, low, high in (x.hypot(y), 0.8, 1.2), (y.atan2(x).rad2deg(), -30, 30):
        assert (
            low - 1e-3
            < values.min()
            < low + (high - low) / 10
            < high - (high - low) / 10
            < values.max()
            < high + 1e-3
        )


def test_warping_also_shifts_and_mirrors():
    torch.manual_seed(0)
    offsets = torch.arange(40.0)
    positions = torch.stack(torch.meshgrid(offsets, offsets, indexing="xy")).expand(400, 2, 40, 40)
    moved = warp(positions, Augmentation(shift=0.1))
    shifts = moved[:, :, 19:21, 19:21].mean((2, 3)) - 19.5
    assert 3.8 < shifts.abs().max() <= 4.001
    steps_right = moved[:, 0, 20, 21] - moved[:, 0, 20, 20]
    assert_close(steps_right.abs(), torch.ones(400), atol=1e-3, rtol=0)
    assert 0.4 < (steps_right < 0).float().mean() < 0.6
