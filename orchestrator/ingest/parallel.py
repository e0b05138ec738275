"""Decoding on all of this machine's cores. Each helper process imports this file, so it stays light."""

from collections.abc import Iterable, Iterator

import numpy as np
from joblib import Parallel, cpu_count, delayed
from numpy.typing import NDArray

from orchestrator.ingest.decoding import DecodeError, decode
from orchestrator.ingest.source import Sample, Source

Decoded = tuple[str, str | None, NDArray[np.uint8] | DecodeError]

# A chunk ends at this many bytes, encoded plus decoded. Only a few chunks a process are in flight.
CHUNK_BYTES = 2 << 20
# With fewer images than this, starting a process costs more than it saves.
IMAGES_A_PROCESS = 1000


def decode_all(samples: Source, size: int) -> Iterator[Decoded]:
    """The id, the label and the pixels (or why there are none) of each sample, in order."""
    processes = max(1, min(cpu_count(), len(samples) // IMAGES_A_PROCESS))
    pool = Parallel(processes, return_as="generator", batch_size=1, idle_worker_timeout=3)
    for decoded in pool(delayed(_decode_chunk)(chunk, size) for chunk in _chunks(samples, size)):
        yield from decoded


def _chunks(samples: Iterable[Sample], size: int) -> Iterator[list[Sample]]:
    chunk: list[Sample] = []
    weight = 0
    for sample in samples:
        chunk.append(sample)
        weight += len(sample.encoded) + size * size * 3
        if weight >= CHUNK_BYTES:
            yield chunk
            chunk, weight = [], 0
    yield chunk


def _decode_chunk(samples: list[Sample], size: int) -> list[Decoded]:
    decoded: list[Decoded] = []
    for id, label, encoded in samples:
        try:
            decoded.append((id, label, decode(encoded, size)))
        except DecodeError as error:
            decoded.append((id, label, error))
    return decoded
