"""The datasets as embeddings, with their true labels. Those that come as images are embedded once."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

import coteach
from benchmarks import fashion_mnist
from benchmarks.accuracy.embeddings import EmbeddingCase, Problem

SPLITS = ("train", "val", "test")


@dataclass(frozen=True)
class Sources:
    data: Path
    """A folder with one folder for each dataset."""
    features: Path
    """Where embeddings are kept."""

    def cifar(self, classes: int, column: str = "label") -> Problem:
        """With every validation image as trusted."""
        name: Any = f"cifar{classes}n"
        return _cifar(EmbeddingCase(name, 10**6, column), self.data / name)

    def other_rows(self) -> Problem:
        """Further rows of CIFAR-100N."""
        arrays = np.load(self.data / "cifar100n/other-rows.npz")
        names = "train", "given", "val", "val_labels", "test", "test_labels", "true"
        return Problem(*(x.astype("f4" if x.ndim == 2 else "i8") for x in map(arrays.get, names)))

    def tables(self, name: str, is_weak: bool = False) -> Problem:
        """A dataset of Parquet tables, whose train table has a `true_label`."""
        files = {split: file for split in SPLITS if (file := self.data / name / f"{split}.parquet").exists()}
        tables = {split: pd.read_parquet(file) for split, file in files.items()}
        classes = np.unique(
            pd.concat([tables["train"]["true_label"], *(x["label"] for x in tables.values())])
        )
        parts = []
        for split in SPLITS:
            table = tables.get(split, tables["train"][:0])
            images = [image["bytes"] for image in table["image"]]
            parts += [
                self.embedded(f"{name}-{split}", images, is_weak),
                np.searchsorted(classes, table["label"]),
            ]
        return Problem(*parts, np.searchsorted(classes, tables["train"]["true_label"]))  # type: ignore[call-arg]

    def flowers(self) -> tuple[list[Image.Image], np.ndarray, np.ndarray]:
        """The photographs that are neither junk nor copies, with their given and their true labels."""
        table = pd.read_csv(self.data / "flowers/truth.csv").query("kind == 'original'")
        classes, truth_N = np.unique(table["true_label"], return_inverse=True)
        pictures = [Image.open(self.data / "flowers" / name).convert("RGB") for name in table["image"]]
        return pictures, np.searchsorted(classes, table["label"]), truth_N

    def embedded(self, name: str, images: list[Any], is_weak: bool = False) -> np.ndarray:
        """By DINOv2, or if it `is_weak` by ResNet-18 at 64 pixels."""
        if not (file := self.features / f"{name}{'-weak' * is_weak}.npy").exists():
            self.features.mkdir(parents=True, exist_ok=True)
            backbone, settings = ("timm/resnet18.a1_in1k", {"data.image_size": 64}) if is_weak else (None, {})
            np.save(file, coteach.embed(images, backbone, settings=settings, quiet=True))
        return np.load(file)


@cache
def _cifar(case: EmbeddingCase, folder: Path) -> Problem:
    return case.problem(folder, 0)


@cache
def fashion_pixels() -> Problem:
    """Fashion-MNIST at 14 x 14 pixels, with true labels."""
    images, labels = fashion_mnist.read_idx(fashion_mnist.DEBIAN_FOLDER, "t10k")
    pixels_ND = images.reshape(-1, 14, 2, 14, 2).mean((2, 4), np.float32).reshape(len(images), -1)
    return _split(pixels_ND, labels.astype(np.int64))


def gaussian_clusters(rows: int, classes: int, spread: float, seed: int) -> Problem:
    random, rows = np.random.default_rng(seed), rows + 2000
    truth_N, centres_CD = random.integers(classes, size=rows), random.standard_normal((classes, 64), "f4")
    return _split(centres_CD[truth_N] + spread * random.standard_normal((rows, 64), "f4"), truth_N)


def _split(features_ND: np.ndarray, truth_N: np.ndarray) -> Problem:
    """The first thousand rows are trusted, and the next thousand for testing."""
    val, test, train = (
        (features_ND[rows], truth_N[rows]) for rows in (slice(1000), slice(1000, 2000), slice(2000, None))
    )
    return Problem(*train, *val, *test, train[1])
