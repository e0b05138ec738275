import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coteach.quality.synthetic_noise import instance_dependent, mapped, redrawn, symmetric

LABELS = np.arange(4000) % 5
# Two looks in each class.
LOOKS = np.arange(4000) // 5 % 2
IMAGES = np.random.default_rng(0).integers(0, 256, (2, 8, 8, 3), np.uint8)[LOOKS]
SPOILERS = {
    "symmetric": lambda rate, random: symmetric(LABELS, 5, rate, random),
    "redrawn": lambda rate, random: redrawn(LABELS, 5, rate, random),
    "class_map": lambda rate, random: mapped(LABELS, {0: 1, 1: 0}, rate, random),
    "instance": lambda rate, random: instance_dependent(LABELS, 5, rate, random, np.array_split(IMAGES, 3)),
}


@pytest.mark.parametrize(
    ("kind", "share", "slack"),
    [("symmetric", 1, 0.001), ("redrawn", 0.8, 0.025), ("class_map", 0.4, 0.001), ("instance", 1, 0.03)],
)
@given(st.integers(0, 2**31), st.floats(0, 1))
def test_a_seed_spoils_the_same_labels_at_the_kinds_rate(kind, share, slack, seed, rate):
    first, second = (SPOILERS[kind](rate, np.random.default_rng(seed)) for _ in range(2))
    assert np.array_equal(first, second) and set(first) <= set(range(5))
    assert (first != LABELS).mean() == pytest.approx(share * rate, abs=slack)


def test_a_class_map_swaps_without_chaining():
    spoiled = SPOILERS["class_map"](1, np.random.default_rng(0))
    assert np.array_equal(spoiled, np.array([1, 0, 2, 3, 4])[LABELS])


def test_instance_noise_follows_the_image_and_symmetric_noise_does_not():
    def gap_between_looks(kind):
        spoiled = SPOILERS[kind](0.5, np.random.default_rng(0))
        cells = [np.bincount((5 * LABELS + spoiled)[look == LOOKS], minlength=25) for look in (0, 1)]
        return np.abs(cells[0] - cells[1]).sum() / len(LABELS)

    assert gap_between_looks("instance") > 0.2 > 0.1 > gap_between_looks("symmetric")
