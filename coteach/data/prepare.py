"""The prepare step: from the user's data to an entry of the cache, which holds labels and points at pixels.

An entry's name identifies the dataset, and so the run: a digest of the listing (ids, labels and size), then
one of the files' bytes, and a third if it has unlabelled images. The second also says whether pictures have
left val for being in test. Stored runs name their entry, so a release test pins these digests.
"""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from coteach.core.terminal import Terminal
from coteach.data.cache import drafting, is_whole
from coteach.data.dataset import Dataset
from coteach.data.decoding import CENTRE_CROP, Framing
from coteach.data.findings import FINDINGS_FILE, Findings, check_unreadable
from coteach.data.packs import PackStore, pointing_into
from coteach.data.parallel import ClusterPool, start_decoding_pool
from coteach.data.pixels import CachingReader, hash_files, holds_some_of
from coteach.data.prepared import (
    MANIFEST_FILE,
    Manifest,
    PreparedData,
    Split,
    SplitName,
    write_index,
)
from coteach.data.room import check_room
from coteach.data.scan import Scan, given_size
from coteach.data.settings import Data
from coteach.data.source import Source

# Part of every entry's name. Another number would make every stored run a different one.
NAMING = 1
PIXELS_TO_MEASURE = 2**19
INDEX_BYTES_PER_IMAGE = 160


class EntryNames:
    def __init__(self, dataset: Dataset, size: int, framing: Framing = CENTRE_CROP) -> None:
        self.listings = {
            split: _listing_digest(source)
            for split, source in sorted(dataset.sources.items())
            if split != "unlabelled"
        }
        framed = [*framing[:2], *(framing.grey_range or ())] if framing != CENTRE_CROP else []
        self.pixels = "-".join(map(str, ["pixels", size, *framed]))
        """The kind of their packs."""
        unusual = [self.pixels] * bool(framed) + ["held-out copies"] * dataset.keeps_held_out_copies
        unusual += [_digest(dataset.leaks)] * bool(dataset.leaks)
        self.key = _digest(
            NAMING, self.listings, dataset.classes, dataset.trusted_val, dataset.unlabelled, size, *unusual
        )

    def of(self, file_digests: Mapping[SplitName, bytes], is_val_reduced: bool = False) -> str:
        digests = {split: hashlib.sha256(of_split).hexdigest() for split, of_split in file_digests.items()}
        labelled = sorted(item for item in digests.items() if item[0] != "unlabelled")
        name = self.key + _digest(labelled, *["val is reduced"] * is_val_reduced)
        return f"{name}-{_digest(digests['unlabelled'])}" if "unlabelled" in digests else name

    def of_val(self, file_digests: bytes, left_val: Sequence[str]) -> str:
        return _digest(self.listings["val"], hashlib.sha256(file_digests).hexdigest(), *left_val)


def prepare(
    dataset: Dataset,
    size: int,
    data: Data,
    cache: Path,
    terminal: Terminal,
    before_decoding: Callable[[], None] = lambda: None,
    framing: Framing = CENTRE_CROP,
    is_for_training: bool = True,
    cluster: ClusterPool | None = None,
) -> PreparedData:
    """Only the files that the cache lacks at this size are decoded, whatever their labels.

    A `cluster` decodes them if there are `data.ray_from` or more.
    """
    names = EntryNames(dataset, size, framing)

    def serves(folder: Path) -> bool:
        read_findings = partial(Findings.read, folder / FINDINGS_FILE)
        return is_whole(folder, terminal.warn, read_findings) and not read_findings().has_removable_val_copies

    is_large = data.ray_from and dataset.images >= data.ray_from
    decoders = (
        cluster(terminal.say)
        if cluster and is_large
        else start_decoding_pool(dataset.images, dataset.sides.typical)
    )
    with drafting(cache, names.key) as draft, decoders as pool:
        store = PackStore(cache, names.pixels, terminal.warn)
        folder, digests = None, {}
        if any(cache.glob(f"{names.key}*")) or holds_some_of(store, dataset.sources["train"]):
            digests = hash_files(dataset, pool, terminal)
            entries = cache / names.of(digests), cache / names.of(digests, is_val_reduced=True)
            folder = next(filter(serves, entries), None)
        if folder is None:
            reader = CachingReader(dataset, size, framing, store, digests, pool, draft)
            if reader.to_decode:
                terminal.say(estimate_room(reader.to_decode, size, cache))
                before_decoding()
            scan = Scan(dataset, data.max_skipped_share, terminal)
            findings = scan.run(reader.read)
            for split in dataset.sources:
                write_index(
                    draft / split, pointing_into(store, scan.index(split, findings.classes), scan.keys(split))
                )
            folder = cache / names.of(scan.file_digests, bool(findings.left_val))
            mean, std = _channel_statistics(Split(draft / "train"))
            findings.save(draft / FINDINGS_FILE)
            Manifest(
                fingerprint=folder.name.partition("-")[0],
                val_fingerprint=names.of_val(scan.file_digests["val"], findings.left_val),
                classes=findings.classes,
                counts=findings.counts,
                unlabelled=findings.unlabelled,
                trusted_val=dataset.trusted_val,
                stored_size=size,
                **framing._asdict(),
                mean=mean,
                std=std,
            ).save(draft / MANIFEST_FILE)
            draft.rename(folder)

    findings = Findings.read(folder / FINDINGS_FILE)
    for split in findings.counts:  # The entry may have been made under a looser limit.
        unreadable = [item for item in findings.skipped if (item.split, item.kind) == (split, "unreadable")]
        check_unreadable(unreadable, given_size(dataset, split), data.max_skipped_share)
    findings.show(terminal, is_for_training)
    return PreparedData(folder)


def estimate_room(images: int, side: int, cache: Path) -> str:
    needed = images * (side * side * 3 + INDEX_BYTES_PER_IMAGE)
    return check_room(cache, needed, f"At {side} x {side} pixels, {images:,} images")


def _listing_digest(source: Source) -> str:
    digest = hashlib.sha256()
    for start in range(0, len(source), 10_000):
        rows = slice(start, start + 10_000)
        digest.update(ascii((source.ids[rows].to_pylist(), source.labels[rows].to_pylist())).encode())
    return digest.hexdigest()


def _digest(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:12]


def _channel_statistics(split: Split) -> tuple[list[float], list[float]]:
    count = min(len(split), max(64, PIXELS_TO_MEASURE // split.item_shape[0] ** 2))
    pixels = split.gather(np.linspace(0, len(split) - 1, count).astype(np.int64)).reshape(-1, 3)
    channels = np.ascontiguousarray(pixels.T)
    # The floor keeps a constant channel from dividing by zero.
    return channels.mean(1).tolist(), channels.std(1).clip(min=1).tolist()
