"""The prepared data's format, with its reader and writer.

An entry of the cache describes one dataset with its labels. The pixels lie apart, in `packs.py`'s packs.

manifest.json           a `Manifest`
SPLIT/index.arrow       one row an image: `id` (text), `label` (index of its class, or -1), `key` (its file's
                        digest), and the `pack` (a path from the cache's folder) and `row` that hold it

A pack is uint8 images [count, side, side, RGB], or a frozen encoder's features [count, K]. An entry of
features has the rows of the entry of pixels that it was computed from.
"""

import copy
import hashlib
import os
from functools import cached_property, reduce
from pathlib import Path
from typing import Any, BinaryIO, Literal, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import Field

from coteach.core import migrations
from coteach.core.files import DamagedError, Stored, write_atomically
from coteach.core.storage import Location
from coteach.data.decoding import Framing
from coteach.quality.types import Labels

FORMAT = 2
MANIFEST_FILE = "manifest.json"
INDEX_FILE = "index.arrow"
INDEX_SCHEMA = pa.schema([("id", pa.string()), ("label", pa.int32())])
KEY_BYTES = 16
# Each mapped shard holds a file descriptor. A million 256-pixel images take about 200.
SHARD_BYTES = 1 << 30
PREPARE_AGAIN = "The same command makes it again. If there is a copy on S3, delete that too."

SplitName = Literal["train", "val", "test", "unlabelled", "outliers"]
PREPARED_SPLITS: tuple[SplitName, ...] = ("train", "val", "unlabelled", "test")
"""In the order of an `ImageTable`'s rows."""


class Manifest(Stored):
    remedy = PREPARE_AGAIN

    format: int = FORMAT
    fingerprint: str = Field(description="A digest of every labelled image, id and label, and the size.")
    val_fingerprint: str = Field(description="A digest of the validation images and labels alone.")
    classes: tuple[str, ...]
    counts: dict[SplitName, int] = Field(description="The images in each labelled split.")
    unlabelled: int = Field(default=0, description="Images in the split of that name.")
    trusted_val: bool = Field(description="False if val was held out of the noisy training data.")
    stored_size: int
    fit: str = Field(default="crop", description="How each picture was made a square.")
    resampling: str = "bilinear"
    grey_range: tuple[float, float] | None = None
    mean: tuple[float, float, float]
    std: tuple[float, float, float]

    @property
    def all_counts(self) -> dict[SplitName, int]:
        return self.counts | ({"unlabelled": self.unlabelled} if self.unlabelled else {})

    @property
    def framing(self) -> Framing:
        return Framing(self.fit, self.resampling, self.grey_range)


class Split:
    """Some images' pixels or features. They are memory-mapped, so a node's trials share one copy."""

    def __init__(self, folder: Path) -> None:
        folder = folder.resolve()
        try:
            self.index = migrations.located_index(folder, map_table(folder / INDEX_FILE))
        except (ValueError, EOFError) as error:
            raise DamagedError.of(folder, "a file is missing or cut short", PREPARE_AGAIN) from error
        packs = self.index["pack"].combine_chunks().dictionary_encode()
        self.shards = [map_array(folder.parents[1] / pack) for pack in packs.dictionary.to_pylist()]
        self._owners_N, self._offsets_N = packs.indices.to_numpy(), self.index["row"].to_numpy()
        self.labels: Labels = self.index["label"].to_numpy().astype(np.int64)

    def __len__(self) -> int:
        return self.index.num_rows

    @property
    def item_shape(self) -> tuple[int, ...]:
        """The shape of one image, or of its features."""
        return self.shards[0].shape[1:]

    @property
    def nbytes(self) -> int:
        return len(self) * self.shards[0][0].size * self._dtype.itemsize

    @property
    def _dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float32 if len(self.item_shape) == 1 else np.uint8)

    @property
    def keys(self) -> pa.ChunkedArray:
        """The digest of each image's file, by which a store of packs knows it."""
        return self.index["key"]

    def followed_by(self, other: "Split") -> Self:
        split = copy.copy(self)
        split.index, split.shards = pa.concat_tables([self.index, other.index]), self.shards + other.shards
        split._owners_N = np.r_[self._owners_N, len(self.shards) + other._owners_N]
        split._offsets_N = np.r_[self._offsets_N, other._offsets_N]
        split.labels = np.r_[self.labels, other.labels]
        return split

    def take(self, rows: Labels, labels_N: Labels | None = None) -> Self:
        """These rows, with their own labels or with others."""
        split = copy.copy(self)
        split.index, split.labels = self.index.take(rows), self.labels[rows] if labels_N is None else labels_N
        split._owners_N, split._offsets_N = self._owners_N[rows], self._offsets_N[rows]
        return split

    def first_columns(self, count: int) -> Self:
        """Of features."""
        split = copy.copy(self)
        split.shards = [shard[:, :count] for shard in self.shards]
        return split

    def gather(self, rows: NDArray[np.int64] | slice = slice(None)) -> NDArray[Any]:
        """A copy of these images, in this order. By default, of all. Features come as float32."""
        owners, offsets = self._owners_N[rows], self._offsets_N[rows]
        images = np.empty((len(owners), *self.item_shape), self._dtype)
        for shard in np.unique(owners):
            inside = owners == shard
            images[inside] = self.shards[shard][offsets[inside]]
        return images


class PreparedData:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest = Manifest.read(folder / MANIFEST_FILE)

    @cached_property
    def content_fingerprint(self) -> str:
        """A digest of the labelled images' files and labels, at whatever size they are stored."""
        digest = hashlib.sha256(ascii((self.manifest.classes, sorted(self.manifest.counts.items()))).encode())
        for split in map(self.split, sorted(self.manifest.counts)):
            digest.update(b"".join(split.keys.to_pylist()) + split.labels.tobytes())
        return digest.hexdigest()[:24]

    def split(self, name: SplitName) -> Split:
        return Split(self.folder / name)

    def everything(self) -> Split:
        """All of its splits, one after another."""
        names = (name for name in PREPARED_SPLITS if name in self.manifest.all_counts)
        return reduce(Split.followed_by, map(self.split, names))


def map_array(file: Path) -> NDArray[Any]:
    try:
        return np.load(file, mmap_mode="r")
    except (ValueError, EOFError, FileNotFoundError) as error:
        raise DamagedError.of(file, "it is missing or cut short", PREPARE_AGAIN) from error


def map_table(file: Path) -> pa.Table:
    try:
        return pa.ipc.open_file(pa.memory_map(str(file))).read_all()
    except (ValueError, FileNotFoundError) as error:
        raise DamagedError.of(file, "it is missing or cut short", PREPARE_AGAIN) from error


def write_table(file: Location, table: pa.Table) -> None:
    with pa.ipc.new_file(content := pa.BufferOutputStream(), table.schema) as writer:
        writer.write_table(table)
    write_atomically(file, content.getvalue())


def write_index(split_folder: Path, index: pa.Table) -> None:
    write_table(split_folder / INDEX_FILE, index)


def append_rows(path: Path, batch: NDArray[Any]) -> int:
    """Add rows to a `.npy` file that is being written, or to a new one. Returns the file's size."""
    with path.open("ab") as file:
        if not file.tell():
            _write_header(file, batch, 0)
        file.write(np.ascontiguousarray(batch).data)
        return file.tell()


def finish_rows(path: Path, any_batch: NDArray[Any]) -> None:
    """Put the number of rows in the header, which NumPy pads so that it can grow in place."""
    with path.open("r+b") as file:
        _write_header(file, any_batch, 0)
        count = (path.stat().st_size - file.tell()) // any_batch[0].nbytes
        file.seek(0)
        _write_header(file, any_batch, count)
        file.flush()
        os.fsync(file.fileno())


def _write_header(file: BinaryIO, batch: NDArray[Any], count: int) -> None:
    header = {"descr": batch.dtype.str, "fortran_order": False, "shape": (count, *batch.shape[1:])}
    np.lib.format.write_array_header_1_0(file, header)
