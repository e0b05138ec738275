"""For a frozen backbone or a teacher: every image's features, cached by each file's content."""

import hashlib
import math
import sys
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import get_args

import numpy as np

from coteach.audit.workspace import Workspace
from coteach.core.storage import Location, S3Path
from coteach.data.cache import drafting, is_complete, is_whole
from coteach.data.decoding import CENTRE_CROP
from coteach.data.packs import PackStore, PackWriter, pointing_into
from coteach.data.prepared import MANIFEST_FILE, Split, SplitName, write_index
from coteach.data.room import check_room
from coteach.runs.steps import FEATURES
from orchestrator.execution.tasks import explaining_failure, on_workers
from orchestrator.steps.distribute import distribute
from trainables.inference.jobs import encode_rows
from trainables.specs import Precision

# A CPU worker keeps its network, so its tasks can be small. On a GPU, each must repay building it.
MIN_IMAGES_PER_TASK, MAX_TASKS, MIN_IMAGES_PER_GPU_TASK, MAX_IMAGES_PER_GPU_TASK = 64, 4000, 2000, 25_000
# Each pack holds a file descriptor.
SECONDS_PER_PACK, MAX_PACKS = 15, 200
# Release 7905b7a cached every fast precision as "fast". Those features serve, but none is added to them.
EXACT, UNRECORDED = "float32", "fast"


def compute_features(run: Workspace) -> None:
    """Make sure that `run.features` exists, if the run needs it."""
    if run.has_features and (width := run.frozen_architecture.frozen_features) and run.weights:
        with run.step(FEATURES):
            if not (isinstance(run.features, S3Path) and is_complete(run.features)):
                _gather(run, run.weights, width)


def _gather(run: Workspace, weights: Location, features: int) -> None:
    """From the cache, after computing those that it lacks."""
    folder = run.features_folder
    with drafting(folder.parent, folder.name) as draft:
        if not is_whole(folder, run.terminal.warn):
            splits = {name: run.data.split(name) for name in run.data.manifest.all_counts}
            store = _complete_store(run, weights, splits, features, draft)
            for name, split in splits.items():
                write_index(draft / name, pointing_into(store, split.index, split.keys))
            run.data.manifest.save(draft / MANIFEST_FILE)
            draft.rename(folder)
        distribute(run, folder, run.features)


def _complete_store(
    run: Workspace, weights: Location, splits: Mapping[SplitName, Split], features: int, draft: Path
) -> PackStore:
    """One that holds every image at one precision. Where the workers' precisions differ, that is float32."""
    is_fast, cache = run.config.backbone.fast_features, run.features_folder.parent
    precisions = (*get_args(Precision), UNRECORDED) if is_fast else (EXACT,)
    stores = {name: PackStore(cache, _kind(run, name), run.terminal.warn) for name in precisions}
    writers = {name: PackWriter(store, draft / f"{name}.npy") for name, store in stores.items()}

    def missing_in(precision: str) -> dict[SplitName, np.ndarray]:
        located = {name: stores[precision].locate(split.keys) for name, split in splits.items()}
        return {name: np.flatnonzero(found["key"].is_null().to_numpy()) for name, found in located.items()}

    lacking = {name: sum(map(len, missing_in(name).values())) for name in stores}
    if lacking.get(UNRECORDED):
        del lacking[UNRECORDED]
    wanted, is_first_pass = min(lacking, key=lacking.__getitem__), True
    while images := sum(map(len, (missing := missing_in(wanted)).values())):
        check_room(cache, images * features * 4, f"The features of {images:,} images")
        run.terminal.say(f"Features: {images:,} images through {run.network.name}, once", style="bold")
        with explaining_failure(run, "computing features"):
            given = _encode(run, weights, missing, writers, is_fast and (is_first_pass or wanted != EXACT))
        if given != {wanted}:
            wanted = given.pop() if is_first_pass and len(given) == 1 else EXACT
        is_first_pass = False
    return stores[wanted]


def _kind(run: Workspace, precision: str) -> str:
    """All that an image's features depend on, beside its file."""
    feeding = run.frozen_architecture.model_dump_json(exclude={"classes"}, exclude_none=True)
    key = repr((run.network.fingerprint, run.network.code, run.data.manifest.stored_size, feeding))
    key += repr(run.network.framing) * (run.network.framing != CENTRE_CROP)
    key += precision * (precision != EXACT)
    return f"features-{hashlib.sha256(key.encode()).hexdigest()[:20]}"


def _encode(
    run: Workspace,
    weights: Location,
    missing: Mapping[SplitName, np.ndarray],
    writers: Mapping[str, PackWriter],
    is_fast: bool,
) -> set[str]:
    """Returns the workers' precisions. Results are stored as they come, so a kill loses little."""
    inputs = run.frozen_architecture, weights, run.images, run.config.data.cache
    encode = partial(encode_rows, *inputs, is_fast=is_fast, fingerprint=run.network.fingerprint)
    images, executor = sum(map(len, missing.values())), run.bulk_executor
    size = images_per_task(images, executor.workers_for(MAX_TASKS), executor.has_gpu)
    jobs, keys = [], []
    for name, rows in missing.items():
        of_split = run.data.split(name).keys
        for part in np.array_split(rows, math.ceil(len(rows) / size)) if len(rows) else ():
            jobs.append(partial(encode, name, part))
            keys.append(of_split.take(part))

    unsaved, saved_at, precisions = 0, time.monotonic(), set()
    try:
        with run.terminal.progress("Features", images) as advance:
            for position, (features, precision) in on_workers(run, jobs):
                writers[precision].write(features, keys[position].to_pylist())
                precisions.add(precision)
                unsaved += len(features)
                if unsaved >= images / MAX_PACKS and time.monotonic() - saved_at >= SECONDS_PER_PACK:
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
