"""The prepared data's format, with its reader and writer.

An entry of the cache describes one dataset with its labels. The pixels lie apart, in `packs.py`'s packs.

manifest.json           a `Manifest`
SPLIT/index.arrow       one row an image: `id` (text), `label` (index of its class, or -1), `key` (its file's
                        digest), and the `pack` (a path from the cache's folder) and `row` that hold it.
                        After an inspection, also `group`, a number that near copies share

A pack is uint8 images [count, side, side, RGB], or a frozen backbone's features [count, K]. In format 1 the
index has only `id` and `label`, and its rows are those of the entry's own SPLIT/shard-NNNNN.npy, in order.
"""

import copy
import hashlib
import os
from collections.abc import Iterable
from functools import cached_property, reduce
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, Literal, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import Field

from coteach.core.files import DamagedError, Stored, read_array, write_array, write_atomically
from coteach.core.storage import Location
from coteach.quality.sampling import fold_rows, grouping_by

FORMAT = 2
MANIFEST_FILE = "manifest.json"
INDEX_FILE = "index.arrow"
INDEX_SCHEMA = pa.schema([("id", pa.string()), ("label", pa.int32())])
KEY_BYTES = 16
# Each mapped shard holds a file descriptor. A million 256-pixel images take about 200.
SHARD_BYTES = 1 << 30
PREPARE_AGAIN = "The same command makes it again. If there is a copy on S3, delete that too."

SplitName = Literal["train", "val", "test", "unlabelled", "outliers"]


class Manifest(Stored):
    remedy = PREPARE_AGAIN

    format: int = FORMAT
    fingerprint: str = Field(description="A digest of every labelled image, id and label, and the size.")
    val_fingerprint: str = Field(description="A digest of the validation images and labels alone.")
    classes: tuple[str, ...]
    counts: dict[SplitName, int] = Field(description="The images in each labelled split.")
    unlabelled: int = Field(default=0, description="Images in the split of that name.")
    outliers: int = Field(default=0, description="Labelled images of no class, in the split of that name.")
    trusted_val: bool = Field(description="False if val was held out of the noisy training data.")
    stored_size: int
    fit: str = Field(default="crop", description="How each picture was made a square.")
    resampling: str = "bilinear"
    grey_range: tuple[float, float] | None = None
    mean: tuple[float, float, float]
    std: tuple[float, float, float]

    @property
    def all_counts(self) -> dict[SplitName, int]:
        others: dict[SplitName, int] = {"unlabelled": self.unlabelled, "outliers": self.outliers}
        return self.counts | {name: count for name, count in others.items() if count}


class Split:
    """One split, memory-mapped, so that the trials on a node share one copy."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.index = read_index(folder)
        if "pack" in self.index.column_names:
            packs = self.index["pack"].combine_chunks().dictionary_encode()
            self.shards = [map_array(self.folder.parents[1] / pack) for pack in packs.dictionary.to_pylist()]
            self._owners_N, self._offsets_N = packs.indices.to_numpy(), self.index["row"].to_numpy()
        else:
            self.shards = list(map(map_array, sorted(folder.glob("shard-*.npy"))))
            lengths = np.array([len(shard) for shard in self.shards], np.int64)
            self._owners_N = np.repeat(np.arange(len(lengths)), lengths)
            self._offsets_N = np.arange(lengths.sum()) - (lengths.cumsum() - lengths)[self._owners_N]
        if len(self._owners_N) != len(self):
            raise DamagedError.of(folder, "a shard is missing", PREPARE_AGAIN)

    def __len__(self) -> int:
        return self.index.num_rows

    @property
    def item_shape(self) -> tuple[int, ...]:
        """The shape of one image, or of its features."""
        return self.shards[0].shape[1:]

    @property
    def nbytes(self) -> int:
        return len(self) * self.shards[0][0].nbytes

    @property
    def keys(self) -> pa.ChunkedArray:
        """Each image's key in a store of packs. Format 1 has no digests, so there it is the image's place."""
        if "key" in self.index.column_names:
            return self.index["key"]
        place = hashlib.sha256("/".join(self.folder.parts[-2:]).encode()).digest()[: KEY_BYTES - 4]
        return pa.chunked_array([[place + row.to_bytes(4) for row in range(len(self))]], pa.binary(KEY_BYTES))

    @cached_property
    def labels(self) -> NDArray[np.int64]:
        return self.index["label"].to_numpy().astype(np.int64)

    @property
    def firsts(self) -> NDArray[np.int64] | None:
        """The first row of each row's group of near copies, if an inspection has found any."""
        return grouping_by(self.index["group"].to_numpy()) if "group" in self.index.column_names else None

    @property
    def scenes(self) -> NDArray[np.int64] | None:
        """The same for each row's scene, which includes its copies."""
        return (
            grouping_by(self.index["scene"].to_numpy()) if "scene" in self.index.column_names else self.firsts
        )

    def fold_rows(self, fold: int, folds: int) -> NDArray[np.int64]:
        """No scene straddles two folds."""
        return fold_rows(self.labels, fold, folds, self.scenes)

    @property
    def located_index(self) -> pa.Table:
        """The index with `key`, `pack` and `row`. In format 1, the entry's own shards serve as packs."""
        if "pack" in self.index.column_names:
            return self.index
        files = sorted(self.folder.glob("shard-*.npy"))
        packs = pa.array([file.relative_to(self.folder.parents[1]).as_posix() for file in files])
        places = {
            "key": self.keys,
            "pack": packs.take(self._owners_N),
            "row": self._offsets_N.astype(np.int32),
        }
        return pa.table({name: self.index[name] for name in ("id", "label")} | places)

    def with_labels(self, file: Location | None) -> Self:
        """The same images, with the labels that `write_labels` put in this file."""
        return self if file is None else self.relabelled(read_array(file))

    def relabelled(self, labels_N: NDArray[np.integer]) -> Self:
        return self._with_index(self.index.set_column(1, "label", pa.array(labels_N, pa.int32())))

    def followed_by(self, other: "Split") -> Self:
        split = self._with_index(pa.concat_tables([self.index, other.index]))
        split.shards = self.shards + other.shards
        split._owners_N = np.r_[self._owners_N, len(self.shards) + other._owners_N]
        split._offsets_N = np.r_[self._offsets_N, other._offsets_N]
        return split

    def take(self, rows: NDArray[np.int64]) -> Self:
        split = self._with_index(self.index.take(rows))
        split._owners_N, split._offsets_N = self._owners_N[rows], self._offsets_N[rows]
        return split

    def _with_index(self, index: pa.Table) -> Self:
        split = copy.copy(self)
        vars(split).pop("labels", None)
        split.index = index
        return split

    def gather(self, rows: NDArray[np.int64] | slice = slice(None)) -> NDArray[Any]:
        """A copy of these images, in this order. By default, of all."""
        owners, offsets = self._owners_N[rows], self._offsets_N[rows]
        images = np.empty((len(owners), *self.item_shape), self.shards[0].dtype)
        for shard in np.unique(owners):
            inside = owners == shard
            images[inside] = self.shards[shard].take(offsets[inside], axis=0)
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

    def joined(self, names: Iterable[SplitName], labels: Location | None = None) -> Split:
        """Train, with the labels of this file, and then those of these splits that there are."""
        others = (self.split(name) for name in names if name in self.manifest.all_counts)
        return reduce(Split.followed_by, others, self.split("train").with_labels(labels))

    def to_relabel(self, labels: Location | None = None) -> Split:
        """The train split, and then the unlabelled images."""
        return self.joined(["unlabelled"], labels)


def write_labels(file: Location, labels_N: NDArray[np.int64]) -> None:
    write_array(file, labels_N.astype(np.int32))


def shard_file(split_folder: Path, number: int) -> Path:
    return split_folder / f"shard-{number:05d}.npy"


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


def read_index(split_folder: Path) -> pa.Table:
    return map_table(split_folder / INDEX_FILE)


def write_index(split_folder: Path, index: pa.Table) -> None:
    write_table(split_folder / INDEX_FILE, index)


def write_shards(split_folder: Path, batches: Iterable[NDArray[Any]]) -> None:
    """Write a split that holds its own images, as in format 1. Batches are streamed to disk."""
    split_folder.mkdir(parents=True, exist_ok=True)
    remaining = (batch for batch in batches if len(batch))
    for number, first in enumerate(remaining):
        write_shard(shard_file(split_folder, number), chain([first], remaining), SHARD_BYTES)


def write_shard(path: Path, batches: Iterable[NDArray[Any]], full_at: float = np.inf) -> None:
    """Write batches until there are no more, or the file has `full_at` bytes."""
    for batch in batches:
        if append_rows(path, batch) >= full_at:
            break
    finish_rows(path, batch)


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
