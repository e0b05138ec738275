"""The prepared data's format, with its reader and writer.

manifest.json           a `Manifest`
SPLIT/index.arrow       one row an image, in shard order: `id` (text) and `label` (index of its class, or -1)
SPLIT/shard-NNNNN.npy   uint8 images [count, side, side, RGB], or a frozen backbone's features [count, K]
"""

import copy
import os
from collections.abc import Iterable
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, Literal, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import Field

from stored_data.files import DamagedError, Stored, read_array, write_array
from stored_data.storage import Location

FORMAT = 1
MANIFEST_FILE = "manifest.json"
INDEX_FILE = "index.arrow"
INDEX_SCHEMA = pa.schema([("id", pa.string()), ("label", pa.int32())])
# Each mapped shard holds a file descriptor. A million 256-pixel images take about 200.
SHARD_BYTES = 1 << 30
PREPARE_AGAIN = "The same command makes it again. If there is a copy on S3, delete that too."

SplitName = Literal["train", "val", "test", "unlabelled"]


class Manifest(Stored):
    remedy = PREPARE_AGAIN

    format: int = FORMAT
    fingerprint: str = Field(description="Of every labelled image, id and label, and of the stored size.")
    val_fingerprint: str = Field(description="Of the validation images and labels alone.")
    classes: tuple[str, ...]
    counts: dict[SplitName, int] = Field(description="Of the labelled splits.")
    unlabelled: int = Field(default=0, description="Images in the split of that name.")
    trusted_val: bool = Field(description="False if val was held out of the noisy training data.")
    stored_size: int
    mean: tuple[float, float, float]
    std: tuple[float, float, float]

    @property
    def all_counts(self) -> dict[SplitName, int]:
        return {**self.counts, "unlabelled": self.unlabelled} if self.unlabelled else self.counts


class Split:
    """One split, memory-mapped, so that the trials on a node share one copy."""

    def __init__(self, folder: Path) -> None:
        file, self.shards = folder / INDEX_FILE, list[NDArray[Any]]()
        try:
            self.index = pa.ipc.open_file(pa.memory_map(str(file))).read_all()
            for file in sorted(folder.glob("shard-*.npy")):
                self.shards.append(np.load(file, mmap_mode="r"))
        except (ValueError, EOFError, FileNotFoundError) as error:
            raise DamagedError.of(file, "it is missing or cut short", PREPARE_AGAIN) from error
        self._starts = np.cumsum([0, *map(len, self.shards)])
        if self._starts[-1] != len(self):
            raise DamagedError.of(folder, "a shard is missing", PREPARE_AGAIN)

    def __len__(self) -> int:
        return self.index.num_rows

    @property
    def nbytes(self) -> int:
        return sum(shard.nbytes for shard in self.shards)

    @cached_property
    def labels(self) -> NDArray[np.int64]:
        return self.index["label"].to_numpy().astype(np.int64)

    def with_labels(self, file: Location | None) -> Self:
        """The same images, with the labels that `write_labels` put in this file."""
        if file is None:
            return self
        labels = pa.array(read_array(file), pa.int32())
        return self._changed(self.index.set_column(1, "label", labels), self.shards)

    def followed_by(self, other: "Split") -> Self:
        return self._changed(pa.concat_tables([self.index, other.index]), self.shards + other.shards)

    def _changed(self, index: pa.Table, shards: list[NDArray[Any]]) -> Self:
        split = copy.copy(self)
        vars(split).pop("labels", None)
        split.index, split.shards, split._starts = index, shards, np.cumsum([0, *map(len, shards)])
        return split

    def gather(self, rows: NDArray[np.int64]) -> NDArray[Any]:
        """A copy of these images, in this order."""
        images = np.empty((len(rows), *self.shards[0].shape[1:]), self.shards[0].dtype)
        owners = np.searchsorted(self._starts, rows, side="right") - 1
        for shard in np.unique(owners):
            inside = owners == shard
            images[inside] = self.shards[shard].take(rows[inside] - self._starts[shard], axis=0)
        return images


class PreparedData:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest = Manifest.read(folder / MANIFEST_FILE)

    def split(self, name: SplitName) -> Split:
        return Split(self.folder / name)

    def to_relabel(self, labels: Location | None = None) -> Split:
        """The train split, and then the unlabelled images."""
        train = self.split("train").with_labels(labels)
        return train.followed_by(self.split("unlabelled")) if self.manifest.unlabelled else train


def write_labels(file: Location, labels_N: NDArray[np.int64]) -> None:
    write_array(file, labels_N.astype(np.int32))


def shard_file(split_folder: Path, number: int) -> Path:
    return split_folder / f"shard-{number:05d}.npy"


def write_index(split_folder: Path, index: pa.Table) -> None:
    with pa.ipc.new_file(str(split_folder / INDEX_FILE), INDEX_SCHEMA) as file:
        file.write_table(index)


def write_shards(split_folder: Path, batches: Iterable[NDArray[Any]]) -> None:
    """Stream batches to disk. None is kept in memory."""
    split_folder.mkdir(parents=True, exist_ok=True)
    remaining = (batch for batch in batches if len(batch))
    for number, first in enumerate(remaining):
        write_shard(shard_file(split_folder, number), chain([first], remaining), SHARD_BYTES)


def write_shard(path: Path, batches: Iterable[NDArray[Any]], full_at: float = np.inf) -> None:
    """Write batches until there are no more, or the file has `full_at` bytes."""
    with path.open("wb") as file:
        count = 0
        for batch in batches:
            if not count:
                _write_header(file, batch, 0)
            file.write(np.ascontiguousarray(batch).data)
            count += len(batch)
            if file.tell() >= full_at:
                break
        # NumPy pads the header so that the first dimension can grow in place.
        file.seek(0)
        _write_header(file, batch, count)
        file.flush()
        os.fsync(file.fileno())


def _write_header(file: BinaryIO, batch: NDArray[Any], count: int) -> None:
    header = {"descr": batch.dtype.str, "fortran_order": False, "shape": (count, *batch.shape[1:])}
    np.lib.format.write_array_header_1_0(file, header)
