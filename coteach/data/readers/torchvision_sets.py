"""CIFAR-10, CIFAR-100 and Fashion-MNIST as they are distributed, read by torchvision. Nothing is downloaded.

torchvision reads a private copy in the layout that it expects, so the files can be anywhere, S3 too.
"""

import gzip
import io
import struct
import tempfile
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL import Image

from coteach.core.errors import InputError
from coteach.core.places import Place
from coteach.data.prepared import SplitName
from coteach.data.source import Content, Source

# What an archive unpacks to, or torchvision's download.
FOLDERS = ("cifar-10-batches-py", "cifar-100-python", "FashionMNIST/raw", "raw")
IDX_FILES = [f"{part}-{kind}-ubyte" for part in ("train", "t10k") for kind in ("images-idx3", "labels-idx1")]
# MNIST and its other relatives use the same file names, and must not get these classes' names.
FIRST_FASHION_LABELS = [9, 0, 0, 3, 0, 2, 7, 2, 5, 5], [9, 2, 1, 1, 6, 1, 4, 6, 5, 7]


def recognise(names: Collection[str]) -> str | None:
    """The torchvision class for a folder that holds these files."""
    if "batches.meta" in names:
        return "CIFAR10"
    if {"meta", "train", "test"} <= set(names):
        return "CIFAR100"
    return "FashionMNIST" if {IDX_FILES[0], f"{IDX_FILES[0]}.gz"} & set(names) else None


def read_torchvision_set(folder: Place, name: str, split: SplitName) -> Source:
    from torchvision import datasets

    kind = getattr(datasets, name)
    with tempfile.TemporaryDirectory() as root:
        try:
            files = _copy(folder, kind, Path(root))
            # CIFAR's files are pickles. torchvision opens one only if its checksum is the published one.
            dataset = kind(root, train=split == "train")
        except (OSError, EOFError, RuntimeError, AssertionError, ValueError, struct.error) as error:
            reason = error if isinstance(error, OSError) else "a file is damaged, or is not the published one"
            raise InputError(f"{folder} looks like {name}, but cannot be read: {reason}.") from None

    numbers, images = list(map(int, dataset.targets)), dataset.data
    classes = dataset.classes
    if name == "FashionMNIST":
        images = images.numpy()
        if numbers[:10] not in FIRST_FASHION_LABELS and "fashion" not in folder.path.lower():
            classes = []

    def contents() -> Iterator[Content]:
        for pixels in images:
            Image.fromarray(pixels).save(file := io.BytesIO(), "PPM")
            yield file.getvalue()

    ids = [f"{split}/{number:05d}" for number in range(len(numbers))]
    labels = (classes[number] if classes else str(number) for number in numbers)
    return replace(Source.of(folder, ids, labels, contents, classes), tables=files, holds_its_images=True)


def _copy(folder: Place, kind: Any, root: Path) -> tuple[Place, ...]:
    """Returns the files that it has read."""
    if hasattr(kind, "base_folder"):
        target = root / kind.base_folder
        names = [name for name, _ in kind.train_list + kind.test_list] + [kind.meta["filename"]]
    else:
        target, names = root / kind.__name__ / "raw", IDX_FILES
    target.mkdir(parents=True)
    files = []
    for name in names:
        is_zipped = name in IDX_FILES and not (folder / name).exists()
        files.append(file := folder / (f"{name}.gz" if is_zipped else name))
        (target / name).write_bytes(gzip.decompress(file.read()) if is_zipped else file.read())
    return tuple(files)
