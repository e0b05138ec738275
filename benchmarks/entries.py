"""Training on an entry of the cache without a run, and writing one straight from arrays."""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from coteach.data import prepared
from coteach.data.prepared import Manifest, append_rows, finish_rows
from coteach.data.run_data import PIXELS, RunData
from coteach.networks.specs import EncoderSpec


def pixels_in(entry: Path, table: Path | None = None) -> RunData:
    return RunData(entries={PIXELS: entry}, table=table)


def new_encoder(backbone: str, manifest: Manifest, side: int) -> EncoderSpec:
    return EncoderSpec(
        backbone=backbone, crop_size=side, input_size=side, mean=manifest.mean, std=manifest.std
    )


def write_shards(split_folder: Path, batches: Iterable[NDArray[Any]]) -> None:
    """Write a split that holds its own images, as in format 1. Batches are streamed to disk."""
    split_folder.mkdir(parents=True, exist_ok=True)
    remaining = (batch for batch in batches if len(batch))
    for number, first in enumerate(remaining):
        for batch in chain([first], remaining):
            if append_rows(shard_file(split_folder, number), batch) >= prepared.SHARD_BYTES:
                break
        finish_rows(shard_file(split_folder, number), first)


def shard_file(split_folder: Path, number: int) -> Path:
    return split_folder / f"shard-{number:05d}.npy"
