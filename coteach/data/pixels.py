"""Getting every image's pixels into the cache, by decoding only the files that it has not seen."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from coteach.core.terminal import Terminal
from coteach.data.chunks import DIGEST_BYTES, Decoded, decode_chunk, hash_chunk
from coteach.data.dataset import Dataset
from coteach.data.decoding import DecodeError, Framing
from coteach.data.packs import DIGEST, PackStore, PackWriter
from coteach.data.parallel import DecodingPool
from coteach.data.prepared import SplitName
from coteach.data.sizes import sample_of
from coteach.data.source import Source

Reading = tuple[bytes, bytes | DecodeError]
"""The digest of a file's bytes, and the digest of its picture or why there is none."""


def as_keys(file_digests: bytes) -> pa.Array:
    """An array of the digests that lie end to end in these bytes."""
    return pa.Array.from_buffers(
        DIGEST, len(file_digests) // DIGEST_BYTES, [None, pa.py_buffer(file_digests)]
    )


def hash_files(dataset: Dataset, pool: DecodingPool, terminal: Terminal) -> dict[SplitName, bytes]:
    """The digests of each split's files, end to end. Nothing is decoded."""
    digests = {}
    for split, source in dataset.sources.items():
        of_split = bytearray()
        with terminal.progress(f"Comparing {split} with the cache", len(source)) as advance:
            for of_chunk in pool.map(hash_chunk, source.contents()):
                of_split += of_chunk
                advance(len(of_chunk) // DIGEST_BYTES)
        digests[split] = bytes(of_split)
    return digests


def holds_some_of(store: PackStore, train: Source) -> bool:
    """Whether a sample of the images is in the store. If none is, looking every file up would not repay."""
    if store.is_empty:
        return False
    sample = b"".join(hash_chunk([item.content]) for item in sample_of(train))
    return store.locate(as_keys(sample))["key"].null_count < len(sample) // DIGEST_BYTES


def read_without_storing(
    dataset: Dataset, pool: DecodingPool, framing: Framing, split: SplitName
) -> Iterator[Reading]:
    for chunk in pool.map(partial(decode_chunk, size=0, framing=framing), dataset.sources[split].contents()):
        yield from _readings(chunk)


class CachingReader:
    def __init__(
        self,
        dataset: Dataset,
        size: int,
        framing: Framing,
        store: PackStore,
        digests: Mapping[SplitName, bytes],
        pool: DecodingPool,
        draft: Path,
    ) -> None:
        """`digests` are those of `hash_files`. Without them, every file is decoded."""
        self._sources, self._size, self._helpers = dataset.sources, size, pool
        self._decode_chunk = partial(decode_chunk, size=size, framing=framing)
        self._writer = PackWriter(store, draft / "pack.npy")
        self._cached = {split: store.locate(as_keys(of_split)) for split, of_split in digests.items()}
        self.to_decode = dataset.images - sum(
            len(table) - table["key"].null_count for table in self._cached.values()
        )

    def read(self, split: SplitName) -> Iterator[Reading]:
        """A reading for each file, in order. Once the last is taken, the store has every readable one."""
        source, cached = self._sources[split], self._cached.get(split)
        if cached is None:
            yield from self._decode(source)
        else:
            decoded = self._decode(source.select(cached["key"].is_null().to_numpy()))
            for batch in cached.to_batches(10_000):
                for key, picture in zip(batch["key"].to_pylist(), batch["picture"].to_pylist(), strict=True):
                    yield (key, picture) if key else next(decoded)
        self._writer.flush()

    def _decode(self, source: Source) -> Iterator[Reading]:
        for chunk in self._helpers.map(self._decode_chunk, source.contents(), self._size):
            readings = list(_readings(chunk))
            is_decoded = np.array([isinstance(outcome, bytes) for outcome in chunk.outcomes])
            keys = [key for key, outcome in readings if isinstance(outcome, bytes)]
            pictures = [outcome for outcome in chunk.outcomes if isinstance(outcome, bytes)]
            self._writer.write(chunk.pixels if is_decoded.all() else chunk.pixels[is_decoded], keys, pictures)
            yield from readings


def _readings(chunk: Decoded) -> Iterable[Reading]:
    return zip(as_keys(chunk.file_digests).to_pylist(), chunk.outcomes, strict=True)
