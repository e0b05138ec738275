"""Writing one decoded split as shards and an index, in the format of `trainables.shards`."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from orchestrator.ingest.decoding import DecodeError
from orchestrator.ingest.parallel import Decoded
from orchestrator.ingest.survey import class_name
from trainables.shards import INDEX_FILE, INDEX_SCHEMA, shard_file

SHARD_BYTES = 128 << 20
UNLABELLED = "it has no label"


def write_split(
    samples: Iterable[Decoded], classes: Sequence[str], size: int, folder: Path
) -> tuple[int, list[tuple[str, str]]]:
    """Returns how many images were written, and the id of each that was skipped with the reason."""
    numbers = {name: number for number, name in enumerate(classes)}
    shard = np.empty((max(1, SHARD_BYTES // (size * size * 3)), size, size, 3), np.uint8)
    ids: list[str] = []
    labels: list[int] = []
    skipped: list[tuple[str, str]] = []
    folder.mkdir(parents=True)

    for id, label, pixels in samples:
        if label is None or isinstance(pixels, DecodeError):
            skipped.append((id, UNLABELLED if label is None else str(pixels)))
            continue
        shard_number, row = divmod(len(ids), len(shard))
        shard[row] = pixels
        ids.append(id)
        labels.append(numbers[class_name(label)])
        if row == len(shard) - 1:
            np.save(shard_file(folder, shard_number), shard)

    shard_number, rest = divmod(len(ids), len(shard))
    if rest:
        np.save(shard_file(folder, shard_number), shard[:rest])
    with pa.ipc.new_file(str(folder / INDEX_FILE), INDEX_SCHEMA) as index:
        index.write_table(pa.table([ids, labels], schema=INDEX_SCHEMA))
    return len(ids), skipped
