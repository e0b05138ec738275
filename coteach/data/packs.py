"""Pixels and features, cached by the content of each image's file and never by its label or its dataset.

packs/KIND/NAME.npy     the rows of some images. KIND is a size of pixels, or one backbone's features
packs/KIND/NAME.arrow   for each row, its `key` (the digest of the file), and the digest of its `picture`

A pack never changes, and counts once its second file exists. Any number of entries may point into it.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from coteach.core.files import DamagedError, digest, migrated
from coteach.data import prepared
from coteach.data.prepared import KEY_BYTES, append_rows, finish_rows, map_array, map_table, write_table

FORMAT = 1
DIGEST = pa.binary(KEY_BYTES)
KEYS_SCHEMA = pa.schema([("key", DIGEST), ("picture", DIGEST)], {"format": str(FORMAT)})
LOCATION_COLUMNS = ["key", "pack", "row"]
ROWS_PER_COPY = 256


class PackStore:
    def __init__(self, cache: Path, kind: str, warn: Callable[[str], None] = print) -> None:
        self._cache, self._warn = cache, warn
        self.folder = cache / "packs" / kind
        self._tables = [self._located(KEYS_SCHEMA.empty_table(), self.folder)]
        for keys_file in sorted(self.folder.glob("*.arrow")):
            self._take_in(keys_file)

    @property
    def is_empty(self) -> bool:
        return len(self._tables) == 1

    def locate(self, keys: pa.Array | pa.ChunkedArray) -> pa.Table:
        """For each key, its `key`, `picture`, `pack` and `row`. All are null if the store lacks it."""
        known = pa.concat_tables(self._tables)
        return known.take(pc.index_in(keys, known["key"].combine_chunks()))

    def add(self, finished: Path, keys: pa.Table) -> None:
        """Move a `.npy` file into the store. Another process may add the same one at the same time."""
        name = digest(b"".join(keys["key"].to_pylist()))
        self.folder.mkdir(parents=True, exist_ok=True)
        finished.replace(self.folder / f"{name}.npy")
        write_table(self.folder / f"{name}.arrow", keys)
        self._take_in(self.folder / f"{name}.arrow")

    def _take_in(self, keys_file: Path) -> None:
        pack = keys_file.with_suffix(".npy")
        try:
            keys = map_table(keys_file)
            map_array(pack)
        except DamagedError:
            self._warn(f"{pack} is damaged, so it is made again as it is needed.")
            keys_file.unlink(missing_ok=True)
            pack.unlink(missing_ok=True)
        else:
            migrated({}, int(keys.schema.metadata[b"format"]), FORMAT, keys_file)
            self._tables.append(self._located(keys, pack))

    def _located(self, keys: pa.Table, pack: Path) -> pa.Table:
        names = pa.repeat(pack.relative_to(self._cache).as_posix(), len(keys))
        return keys.append_column("pack", names).append_column("row", pa.array(range(len(keys)), pa.int32()))


class PackWriter:
    """Streams rows into a store. A pack is added when it is full, and the last one by `flush`."""

    def __init__(self, store: PackStore, file: Path) -> None:
        """`file` lies in a draft of the cache, which is cleared away if the writer is killed."""
        self._store, self._file = store, file
        self._keys: list[pa.Table] = []

    def write(
        self, rows: NDArray[Any], keys: Sequence[bytes], pictures: Sequence[bytes] | None = None
    ) -> None:
        if not len(rows):
            return
        self._example = rows[:1].copy()
        size = append_rows(self._file, rows)  # First, so that a flush after a fault names no missing row.
        self._keys.append(pa.table([keys, pictures or pa.nulls(len(keys), DIGEST)], schema=KEYS_SCHEMA))
        if size >= prepared.SHARD_BYTES:
            self.flush()

    def flush(self) -> None:
        keys, self._keys = self._keys, []
        if keys:
            finish_rows(self._file, self._example)
            self._store.add(self._file, pa.concat_tables(keys).combine_chunks())


def pointing_into(store: PackStore, index: pa.Table, keys: pa.Array | pa.ChunkedArray) -> pa.Table:
    """An entry's index: the ids and labels of `index`, and where the store holds each key."""
    places = store.locate(keys)
    return pa.table(
        {name: index[name] for name in ("id", "label")} | {name: places[name] for name in LOCATION_COLUMNS}
    )


def packs_of(entry: Path) -> list[str]:
    """The packs that an entry points into, as paths from the cache's folder."""
    indices = (map_table(file) for file in entry.glob(f"*/{prepared.INDEX_FILE}"))
    names = (index["pack"].unique().to_pylist() for index in indices if "pack" in index.column_names)
    return sorted(set().union(*names))


class TrimmedPacks(NamedTuple):
    sources: dict[str, tuple[Path, NDArray[np.int32] | None]]
    """By each pack's new name: the pack that it is cut from, and the rows that it keeps. None keeps all."""
    indices: dict[Path, pa.Table]
    """The entry's indices, pointing into those packs. Empty if they need no change."""


def trim_packs(cache: Path, indices: Mapping[Path, pa.Table]) -> TrimmedPacks:
    """For a copy of an entry that holds no image of another dataset. An entry of format 1 needs none."""
    indices = {file: index for file, index in indices.items() if "pack" in index.column_names}
    if not indices:
        return TrimmedPacks({}, {})
    everything = pa.concat_tables(indices.values())
    packs = everything["pack"].combine_chunks().dictionary_encode()
    owners_N, rows_N = packs.indices.to_numpy(), everything["row"].to_numpy().copy()
    sources: dict[str, tuple[Path, NDArray[np.int32] | None]] = {}
    for number, name in enumerate(packs.dictionary.to_pylist()):
        used, rows_N[owners_N == number] = np.unique(rows_N[owners_N == number], return_inverse=True)
        if len(used) == len(map_array(cache / name)):
            sources[name] = cache / name, None
        else:
            sources[f"{name.removesuffix('.npy')}-{digest(used.tobytes(), 12)}.npy"] = cache / name, used
    if all(rows is None for _, rows in sources.values()):
        return TrimmedPacks(sources, {})
    names = pa.array(list(sources)).take(owners_N)
    everything = (
        everything.drop_columns(["pack", "row"]).append_column("pack", names).append_column("row", [rows_N])
    )
    starts = accumulate(map(len, indices.values()), initial=0)
    parts = map(everything.slice, starts, map(len, indices.values()))
    return TrimmedPacks(sources, dict(zip(indices, parts, strict=True)))


def copy_rows(pack: Path, rows: NDArray[np.int32], target: Path) -> Path:
    target.unlink(missing_ok=True)
    whole = map_array(pack)
    for start in range(0, len(rows), ROWS_PER_COPY):
        append_rows(target, whole[rows[start : start + ROWS_PER_COPY]])
    finish_rows(target, whole)
    return target
