"""Pictures to try a network on, where the user's own are not at hand or must not matter."""

import numpy as np
from PIL import Image


def random_pictures(size: int, count: int) -> np.ndarray:
    """uint8 [count, size, size, RGB], from flat to fine-grained. They are the same in every call."""
    random, grains = np.random.default_rng(0), np.geomspace(1, size, count).astype(int)
    coarse = (Image.fromarray(random.integers(0, 256, (n, n, 3), np.uint8)) for n in grains)
    return np.stack([np.asarray(picture.resize((size, size))) for picture in coarse])
