"""The built-in data: scikit-learn's 8 × 8 handwritten digits, with noise in the training labels."""

import io

import numpy as np
from PIL import Image

from coteach.data.prepared import SplitName
from coteach.data.source import Source

FLIPPED_SHARE = 0.4
DESCRIPTION = (
    f"Demo data: scikit-learn's digits, with {FLIPPED_SHARE:.0%} of the training labels flipped at random."
)


def demo_sources() -> dict[SplitName, Source]:
    from sklearn.datasets import load_digits  # Takes a second, which other runs need not pay.

    digits = load_digits()
    random = np.random.default_rng(0)
    val, test, train = np.split(random.permutation(len(digits.target)), [300, 700])
    labels = digits.target.copy()
    flipped = random.choice(train, round(FLIPPED_SHARE * len(train)), replace=False)
    labels[flipped] = (labels[flipped] + random.integers(1, 10, len(flipped))) % 10

    def encode(row: int) -> bytes:
        png = io.BytesIO()
        Image.fromarray((digits.images[row] * 255 / 16).round().astype(np.uint8)).save(png, "PNG")
        return png.getvalue()

    def source(rows: np.ndarray) -> Source:
        ids = [f"digit-{row:04d}.png" for row in rows]
        return Source.of("scikit-learn's digits", ids, map(str, labels[rows]), lambda: map(encode, rows))

    return {"train": source(np.sort(train)), "val": source(np.sort(val)), "test": source(np.sort(test))}
