"""The features step: every image through each encoder that is frozen or serves the teacher, once."""

import math
import sys
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import get_args

import numpy as np

from coteach.auditing import cache_names
from coteach.auditing.cache_names import EXACT
from coteach.auditing.workspace import Workspace
from coteach.core.executor import Allocation
from coteach.core.migrations import UNRECORDED_PRECISION
from coteach.core.storage import CloudPath
from coteach.data.cache import drafting, is_complete, is_whole
from coteach.data.packs import PackStore, PackWriter, pointing_into
from coteach.data.prepared import MANIFEST_FILE, write_index
from coteach.data.room import check_room
from coteach.data.run_data import PIXELS, RunData
from coteach.networks.choosing import ChosenEncoder
from coteach.networks.specs import EncoderSpec, Precision
from coteach.quality.types import Labels
from coteach.runs.steps import FEATURES

# A CPU worker keeps its network, so its tasks can be small. On a GPU, each must repay building it.
MIN_IMAGES_PER_TASK, MAX_TASKS, MIN_IMAGES_PER_GPU_TASK, MAX_IMAGES_PER_GPU_TASK = 64, 4000, 2000, 25_000
# Each pack holds a file descriptor.
SECONDS_PER_PACK, MAX_PACKS = 15, 200
LARGEST_HALF = float(np.finfo(np.float16).max)


def compute_features(work: Workspace) -> None:
    if work.embedding_encoders:
        with work.step(FEATURES):
            for encoder in work.embedding_encoders:
                if not (isinstance(entry := work.data.entries[encoder.id], CloudPath) and is_complete(entry)):
                    _make_entry(work, encoder)


def encode_rows(
    spec: EncoderSpec,
    data: RunData,
    fingerprint: str | None,
    is_fast: bool,
    rows: Labels,
    allocation: Allocation,
) -> tuple[np.ndarray, Precision]:
    """A job: the features of these prepared rows. A CPU keeps the network that has this `fingerprint`."""
    from coteach.networks.devices import claim
    from coteach.networks.features import FeatureExtractor, cpu_extractor
    from coteach.networks.members import Encoder
    from coteach.networks.prediction import in_batches

    pixels, device = data.prepared(PIXELS).everything(), claim(allocation)
    if device.type == "cpu":
        extract = cpu_extractor(spec, data.weights[spec.id], fingerprint, is_fast)
    else:
        extract = FeatureExtractor(Encoder(spec, data.weights[spec.id]), device, is_fast)
    parts = extract(in_batches(pixels, extract.chunk_size, device, rows), int(allocation["CPU"]))
    features_ND = np.concatenate(list(parts))
    if spec.layers and is_fast:
        features_ND = features_ND.clip(-LARGEST_HALF, LARGEST_HALF).astype(np.float16)
    return features_ND, extract.precision


def _make_entry(work: Workspace, encoder: ChosenEncoder) -> None:
    folder, prepared = cache_names.entry_folder(encoder, work.prepared), work.prepared
    with drafting(folder.parent, folder.name) as draft:
        if not is_whole(folder, work.terminal.warn):
            store = _complete_store(work, encoder, draft)
            for name in prepared.manifest.all_counts:
                split = prepared.split(name)
                write_index(draft / name, pointing_into(store, split.index, split.keys))
            prepared.manifest.save(draft / MANIFEST_FILE)
            draft.rename(folder)
        work.upload(folder, encoder.id)


def _complete_store(work: Workspace, encoder: ChosenEncoder, draft: Path) -> PackStore:
    """One that holds every image at one precision. Where the workers' precisions differ, that is float32."""
    is_fast, cache = encoder.settings.fast_features, draft.parent
    stores = {
        name: PackStore(cache, cache_names.store_kind(encoder, work.manifest, name), work.terminal.warn)
        for name in ((*get_args(Precision), UNRECORDED_PRECISION) if is_fast else (EXACT,))
    }
    writers = {name: PackWriter(store, draft / f"{name}.npy") for name, store in stores.items()}

    def missing_in(precision: str) -> Labels:
        return np.flatnonzero(stores[precision].locate(work.table.keys_N)["key"].is_null().to_numpy())

    lacking = {name: len(missing_in(name)) for name in stores}
    if lacking.get(UNRECORDED_PRECISION):  # Nothing can be added to those.
        del lacking[UNRECORDED_PRECISION]
    wanted, is_first_pass = min(lacking, key=lacking.__getitem__), True
    while images := len(missing := missing_in(wanted)):
        check_room(
            cache,
            images * sum(encoder.embedding_spec(work.manifest).widths) * 4,
            f"The features of {images:,} images",
        )
        work.terminal.say(f"Features: {images:,} images through {encoder.settings.name}, once", style="bold")
        given = _encode(work, encoder, missing, writers, is_fast and (is_first_pass or wanted != EXACT))
        if given != {wanted}:
            wanted = given.pop() if is_first_pass and len(given) == 1 else EXACT
        is_first_pass = False
    return stores[wanted]


def _encode(
    work: Workspace, encoder: ChosenEncoder, rows: Labels, writers: Mapping[str, PackWriter], is_fast: bool
) -> set[str]:
    """Returns the workers' precisions. Results are stored as they come, so a kill loses little."""
    size = images_per_task(len(rows), work.bulk_executor.workers_for(MAX_TASKS), work.bulk_executor.has_gpu)
    of_splits = filter(len, (rows[work.table.came_in(name)[rows]] for name in work.manifest.all_counts))
    parts = [part for own in of_splits for part in np.array_split(own, math.ceil(len(own) / size))]
    encode = partial(
        encode_rows, encoder.embedding_spec(work.manifest), work.data, encoder.fingerprint, is_fast
    )
    results = work.as_done((partial(encode, part) for part in parts), len(parts), "computing features")
    unsaved, saved_at, precisions = 0, time.monotonic(), set[str]()
    try:
        with work.terminal.progress("Features", len(rows)) as advance:
            for position, (features, precision) in results:
                writers[precision].write(features, work.table.keys_N.take(parts[position]).to_pylist())
                precisions.add(precision)
                unsaved += len(features)
                if unsaved >= len(rows) / MAX_PACKS and time.monotonic() - saved_at >= SECONDS_PER_PACK:
                    writers[precision].flush()
                    unsaved, saved_at = 0, time.monotonic()
                advance(len(features))
    finally:
        for writer in writers.values():
            writer.flush()
        if extracting := sys.modules.get("coteach.networks.features"):
            extracting.cpu_extractor.cache_clear()
    return precisions


def images_per_task(images: int, workers: int, on_gpus: bool) -> int:
    """On GPUs, every worker gets the same number of tasks, so that none is left to finish alone."""
    if not on_gpus:
        return max(MIN_IMAGES_PER_TASK, math.ceil(images / MAX_TASKS))
    rounds = math.ceil(images / (workers * MAX_IMAGES_PER_GPU_TASK))
    return max(MIN_IMAGES_PER_GPU_TASK, math.ceil(images / (workers * rounds)))
