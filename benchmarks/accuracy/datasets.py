"""The accuracy benchmark's data, written as Parquet. Each training table also has `true_label`."""

import io
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from benchmarks.fashion_mnist import CLASSES, TRAIN, TRUSTED, read_idx

RAREST_CLASS = 0.1
"""Of the commonest, in a long tail."""
SPARE_PER_CLASS = 1000
CIFAR_SUBSET = {"train": 5000, "val": 2000, "test": 4000}


def write_fashion(source: Path, folder: Path, seed: int, long_tail: bool) -> None:
    """10,000 training images with their true labels, 1,000 trusted ones, and the whole test set."""
    images, labels = read_idx(source, "train")
    by_class = _shuffled_by_class(labels, seed)
    shares = (RAREST_CLASS if long_tail else 1) ** np.linspace(0, 1, len(CLASSES))
    counts, trusted = np.round(TRAIN * shares / shares.sum()).astype(int), TRUSTED // len(CLASSES)
    val = np.sort(np.concatenate([rows[:trusted] for rows in by_class]))
    train = np.sort(np.concatenate([rows[trusted:][:n] for rows, n in zip(by_class, counts, strict=True)]))
    folder.mkdir(parents=True, exist_ok=True)
    _write(folder / "train.parquet", images[train], labels[train])
    _write(folder / "val.parquet", images[val], labels[val])
    _write(folder / "test.parquet", *read_idx(source, "t10k"))


def spare_fashion(source: Path, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """10,000 RGB images that are in no split of this seed. Designs are compared on them, not on test."""
    images, labels = read_idx(source, "train")
    rows = np.concatenate([rows[-SPARE_PER_CLASS:] for rows in _shuffled_by_class(labels, seed)])
    return images[rows, :, :, None].repeat(3, 3), np.array(CLASSES)[labels[rows]]


def write_cifar_subset(source: Path, folder: Path, counts: Mapping[str, int] = CIFAR_SUBSET) -> None:
    """Few enough images for two cores to compute a pretrained backbone's features. Always the same ones."""
    folder.mkdir(parents=True, exist_ok=True)
    for split, count in counts.items():
        table = pq.read_table(source / f"{split}.parquet")
        rows = np.sort(np.random.RandomState(0).permutation(table.num_rows)[-count:])
        pq.write_table(table.take(rows), folder / f"{split}.parquet")


def _shuffled_by_class(labels: np.ndarray, seed: int) -> list[np.ndarray]:
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    return [shuffled[labels[shuffled] == label] for label in range(len(CLASSES))]


def _write(file: Path, images: np.ndarray, labels: np.ndarray) -> None:
    cells = []
    for number, image in enumerate(images):
        png = io.BytesIO()
        Image.fromarray(image).save(png, "PNG")
        cells.append({"bytes": png.getvalue(), "path": f"{file.stem}-{number:05d}.png"})
    names = [CLASSES[label] for label in labels]
    pq.write_table(pa.table({"image": cells, "label": names, "true_label": names}), file)
