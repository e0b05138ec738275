"""Write Fashion-MNIST as class folders, with noisy training labels.

python -m benchmarks.fashion_mnist FOLDER
"""

import gzip
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from PIL import Image

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
CLASSES = "t-shirt trouser pullover dress coat sandal shirt sneaker bag ankle-boot".split()  # noqa: SIM905
TRAIN, TRUSTED = 10_000, 1_000


def read_idx(folder: Path, part: str) -> tuple[np.ndarray, np.ndarray]:
    files = (folder / f"{part}-{kind}-ubyte" for kind in ("images-idx3", "labels-idx1"))
    images, labels = (
        f.read_bytes() if f.exists() else gzip.decompress(f.with_suffix(".gz").read_bytes()) for f in files
    )
    return np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28, 28), np.frombuffer(
        labels, np.uint8, offset=8
    )


def write_folders(root: Path, images: np.ndarray, labels: np.ndarray, side: int) -> None:
    for name in CLASSES:
        (root / name).mkdir(parents=True)
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        Image.fromarray(image).resize((side, side)).save(root / CLASSES[label] / f"{number:05d}.png")


def main(
    folder: Path,
    data: Annotated[Path, typer.Option(help="Where the four idx files are.")] = DEBIAN_FOLDER,
    noise: Annotated[float, typer.Option(help="Share of training labels moved to another class.")] = 0.4,
    seed: int = 0,
    side: int = 28,
) -> None:
    images, labels = read_idx(data, "train")
    random = np.random.default_rng(seed)
    train, trusted = np.split(random.permutation(len(labels))[: TRAIN + TRUSTED], [TRAIN])
    given = labels[train].astype(np.int64)
    moved = random.choice(TRAIN, round(noise * TRAIN), replace=False)
    given[moved] = (given[moved] + random.integers(1, len(CLASSES), len(moved))) % len(CLASSES)

    write_folders(folder / "train", images[train], given, side)
    write_folders(folder / "val", images[trusted], labels[trusted], side)
    write_folders(folder / "test", *read_idx(data, "t10k"), side)


if __name__ == "__main__":
    typer.run(main)
