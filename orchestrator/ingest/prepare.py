"""The prepare step: from the user's data to prepared data, cached by content."""

import hashlib
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from filelock import FileLock

from orchestrator.config.schema import Data
from orchestrator.errors import InputError
from orchestrator.ingest import demo
from orchestrator.ingest.folders import FolderSource
from orchestrator.ingest.parallel import decode_all
from orchestrator.ingest.parquet import ParquetSource
from orchestrator.ingest.source import Source
from orchestrator.ingest.survey import survey
from orchestrator.ingest.writing import UNLABELLED, write_split
from orchestrator.terminal import Terminal
from trainables.shards import FORMAT, MANIFEST_FILE, Manifest, PreparedData, Skipped, Split, SplitName

SMALLEST_SIDE = 8
# Images up to this side are augmented by shifting. Larger ones are stored with a margin (256 for 224).
LARGEST_UNCROPPED_SIDE = 64
PIXELS_TO_MEASURE = 2**21


def open_source(path: Path, label_column: str = "label") -> Source:
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    return FolderSource(path) if path.is_dir() else ParquetSource(path, label_column)


def open_sources(data: Data) -> dict[SplitName, Source]:
    if data.train is None:
        return demo.demo_sources()
    trusted: dict[SplitName, Path | None] = {"val": data.val, "test": data.test}
    sources: dict[SplitName, Source] = {"train": open_source(data.train, data.label_column)}
    if data.train.is_dir() and data.label_column != "label":
        raise InputError(f"--label-column is for tables, but {data.train} is a folder of classes.")
    return sources | {split: open_source(path) for split, path in trusted.items() if path}


def prepare(data: Data, cache: Path, terminal: Terminal) -> PreparedData:
    """Check the data and decode it, unless the cache already holds the same images at the same size."""
    if data.train is None:
        terminal.say(demo.DESCRIPTION)
    sources = open_sources(data)
    found = survey(sources, terminal)
    image_size = data.image_size or min(max(found.typical_side, SMALLEST_SIDE), data.max_image_size)
    stored_size = image_size if image_size <= LARGEST_UNCROPPED_SIDE else round(image_size * 8 / 7)
    settings = (FORMAT, found.digests, found.classes, image_size, stored_size)
    fingerprint = hashlib.sha256(ascii(settings).encode()).hexdigest()[:20]

    folder = cache / fingerprint
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(cache / f".{fingerprint}.lock"):
        if not folder.exists():
            # Built aside and then renamed, so that an interruption leaves no half-made entry.
            with tempfile.TemporaryDirectory(dir=cache, prefix=".partial-") as scratch:
                draft = Path(scratch, fingerprint)
                counts, skipped = _write(sources, found.classes, stored_size, draft, terminal)
                _check_skipped(counts, skipped, data.max_skipped_share)
                mean, std = _channel_statistics(Split(draft / "train"))
                manifest = Manifest(
                    fingerprint=fingerprint,
                    val_fingerprint=found.digests["val"][:20],
                    classes=found.classes,
                    counts=counts,
                    image_size=image_size,
                    stored_size=stored_size,
                    mean=mean,
                    std=std,
                    skipped=skipped,
                )
                manifest.save(draft / MANIFEST_FILE)
                draft.rename(folder)

    prepared = PreparedData(folder)
    _check_skipped(prepared.manifest.counts, prepared.manifest.skipped, data.max_skipped_share)
    _describe(prepared, terminal)
    return prepared


def _write(
    sources: Mapping[SplitName, Source], classes: Sequence[str], size: int, folder: Path, terminal: Terminal
) -> tuple[dict[SplitName, int], list[Skipped]]:
    counts: dict[SplitName, int] = {}
    skipped: list[Skipped] = []
    for split, source in sources.items():
        samples = terminal.track(decode_all(source, size), len(source), f"Decoding {split}")
        counts[split], left_out = write_split(samples, classes, size, folder / split)
        skipped += [Skipped(split=split, id=id, reason=reason) for id, reason in left_out]
    return counts, skipped


def _check_skipped(counts: Mapping[SplitName, int], skipped: Sequence[Skipped], max_share: float) -> None:
    for split, usable in counts.items():
        unreadable = [item for item in skipped if item.split == split and item.reason != UNLABELLED]
        total = usable + len(unreadable)
        if not usable or len(unreadable) > max_share * total:
            raise InputError(
                f"{len(unreadable)} of the {total} {split} images cannot be read, and "
                f"data.max_skipped_share allows {max_share:.0%}. {_examples(unreadable)}"
            )


def _examples(skipped: Sequence[Skipped]) -> str:
    return "For example: " + "; ".join(f"{item.id} ({item.reason})" for item in skipped[:3]) + "."


def _channel_statistics(split: Split) -> tuple[list[float], list[float]]:
    count = min(len(split), max(64, PIXELS_TO_MEASURE // split.shards[0].shape[1] ** 2))
    pixels = split.gather(np.linspace(0, len(split) - 1, count).astype(np.int64)).reshape(-1, 3)
    # The floor keeps a constant channel from dividing by zero.
    return pixels.mean(0).tolist(), pixels.std(0).clip(min=1).tolist()


def _describe(prepared: PreparedData, terminal: Terminal) -> None:
    manifest = prepared.manifest
    counts = ", ".join(f"{count:,} {split}" for split, count in manifest.counts.items())
    side = manifest.image_size
    terminal.say(f"Data: {counts} images in {len(manifest.classes)} classes, at {side} x {side} pixels.")
    if manifest.skipped:
        terminal.warn(
            f"Skipped {len(manifest.skipped):,} of the images. {_examples(manifest.skipped)} "
            f"All are listed in {prepared.folder / MANIFEST_FILE}."
        )
