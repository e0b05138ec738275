"""The built-in data: scikit-learn's 8 × 8 handwritten digits, with training labels spoiled on purpose."""

import io

import numpy as np
from PIL import Image

from orchestrator.ingest.source import Sample, Source
from trainables.shards import SplitName

FLIPPED_SHARE = 0.4
DESCRIPTION = (
    f"Demo data: scikit-learn's digits, with {FLIPPED_SHARE:.0%} of the training labels flipped at random."
)


class _Samples(list[Sample]):
    declared_classes = ()


def demo_sources() -> dict[SplitName, Source]:
    from sklearn.datasets import load_digits  # Takes a second, which other runs need not pay.

    digits = load_digits()
    random = np.random.default_rng(0)
    val, test, train = np.split(random.permutation(len(digits.target)), [300, 700])
    labels = digits.target.copy()
    flipped = random.choice(train, round(FLIPPED_SHARE * len(train)), replace=False)
    labels[flipped] = (labels[flipped] + random.integers(1, 10, len(flipped))) % 10

    def sample(row: int) -> Sample:
        png = io.BytesIO()
        Image.fromarray((digits.images[row] * 255 / 16).round().astype(np.uint8)).save(png, "PNG")
        return Sample(f"digit-{row:04d}.png", str(labels[row]), png.getvalue())

    rows: dict[SplitName, np.ndarray] = {"train": train, "val": val, "test": test}
    return {split: _Samples(map(sample, sorted(rows[split]))) for split in rows}
