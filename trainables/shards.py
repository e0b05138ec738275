"""The prepared data's format, and its reader.

manifest.json           a `Manifest`
SPLIT/index.arrow       one row an image, in shard order: `id` (text) and `label` (index of its class)
SPLIT/shard-NNNNN.npy   uint8 images, [count, side, side, RGB]
"""

from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import Field

from trainables.files import Stored
from trainables.specs import Spec

FORMAT = 1
MANIFEST_FILE = "manifest.json"
INDEX_FILE = "index.arrow"
INDEX_SCHEMA = pa.schema([("id", pa.string()), ("label", pa.int32())])

SplitName = Literal["train", "val", "test"]


def shard_file(split_folder: Path, number: int) -> Path:
    return split_folder / f"shard-{number:05d}.npy"


class Skipped(Spec):
    split: SplitName
    id: str
    reason: str


class Manifest(Stored):
    format: int = FORMAT
    fingerprint: str = Field(description="Of every image, id and label, and of the settings below.")
    val_fingerprint: str = Field(description="Of the validation images and labels alone, as given.")
    classes: tuple[str, ...]
    counts: dict[SplitName, int]
    image_size: int = Field(description="Side that networks see.")
    stored_size: int = Field(description="Side in the shards: larger where training crops.")
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    skipped: tuple[Skipped, ...] = ()


class Split:
    """One split, memory-mapped, so that the trials on a node share one copy."""

    def __init__(self, folder: Path) -> None:
        self.index = pa.ipc.open_file(pa.memory_map(str(folder / INDEX_FILE))).read_all()
        self.shards = [np.load(file, mmap_mode="r") for file in sorted(folder.glob("shard-*.npy"))]
        self._starts = np.cumsum([0, *map(len, self.shards)])

    def __len__(self) -> int:
        return self.index.num_rows

    @cached_property
    def labels(self) -> NDArray[np.int64]:
        return self.index["label"].to_numpy().astype(np.int64)

    def gather(self, rows: NDArray[np.int64]) -> NDArray[np.uint8]:
        """A copy of these images, in this order."""
        images = np.empty((len(rows), *self.shards[0].shape[1:]), np.uint8)
        owners = np.searchsorted(self._starts, rows, side="right") - 1
        for shard in np.unique(owners):
            inside = owners == shard
            images[inside] = self.shards[shard][rows[inside] - self._starts[shard]]
        return images


class PreparedData:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest = Manifest.read(folder / MANIFEST_FILE)

    def split(self, name: SplitName) -> Split:
        return Split(self.folder / name)
