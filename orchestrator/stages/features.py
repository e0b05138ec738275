"""For a frozen backbone or a teacher: every image's features, cached by each file's content."""

import hashlib
import math
import sys
import time
from collections.abc import Mapping
from functools import partial

import numpy as np

from orchestrator.execution.tasks import explaining_failure, on_workers
from orchestrator.execution.workspace import Workspace
from orchestrator.ingest.decoding import CENTRE_CROP
from orchestrator.ingest.room import check_room
from orchestrator.runs.steps import FEATURES
from orchestrator.stages.distribute import distribute
from stored_data.cache import drafting, is_complete, is_whole
from stored_data.packs import PackStore, PackWriter, pointing_into
from stored_data.shards import MANIFEST_FILE, SplitName, write_index
from stored_data.storage import Location, S3Path
from trainables.inference.jobs import encode_rows

# A CPU worker keeps its network, so its tasks can be small. On a GPU, each must repay building it.
MIN_IMAGES_PER_TASK, MAX_TASKS, MIN_IMAGES_PER_GPU_TASK, MAX_IMAGES_PER_GPU_TASK = 64, 4000, 2000, 25_000
# Each pack holds a file descriptor.
SECONDS_PER_PACK, MAX_PACKS = 15, 200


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
            store = PackStore(folder.parent, _kind(run), run.terminal.warn)
            splits = {name: run.data.split(name) for name in run.data.manifest.all_counts}
            missing = {
                name: np.flatnonzero(store.locate(split.keys)["key"].is_null().to_numpy())
                for name, split in splits.items()
            }
            if images := sum(map(len, missing.values())):
                check_room(folder.parent, images * features * 4, f"The features of {images:,} images")
                run.terminal.say(
                    f"Features: {images:,} images through {run.network.name}, once", style="bold"
                )
                with explaining_failure(run, "computing features"):
                    _encode(run, weights, missing, PackWriter(store, draft))
            for name, split in splits.items():
                write_index(draft / name, pointing_into(store, split.index, split.keys))
            run.data.manifest.save(draft / MANIFEST_FILE)
            draft.rename(folder)
        distribute(run, folder, run.features)


def _kind(run: Workspace) -> str:
    """All that an image's features depend on, beside its file."""
    feeding = run.frozen_architecture.model_dump_json(exclude={"classes"}, exclude_none=True)
    key = repr((run.network.fingerprint, run.network.code, run.data.manifest.stored_size, feeding))
    key += repr(run.network.framing) * (run.network.framing != CENTRE_CROP)
    key += "fast" * run.config.backbone.fast_features
    return f"features-{hashlib.sha256(key.encode()).hexdigest()[:20]}"


def _encode(
    run: Workspace, weights: Location, missing: Mapping[SplitName, np.ndarray], writer: PackWriter
) -> None:
    """Results are stored as they come. Even a kill loses only the last seconds, or a small share."""
    inputs = run.frozen_architecture, weights, run.images, run.config.data.cache
    encode = partial(
        encode_rows, *inputs, is_fast=run.config.backbone.fast_features, fingerprint=run.network.fingerprint
    )
    images, executor = sum(map(len, missing.values())), run.bulk_executor
    size = images_per_task(images, executor.workers_for(MAX_TASKS), executor.has_gpu)
    jobs, keys = [], []
    for name, rows in missing.items():
        of_split = run.data.split(name).keys
        for part in np.array_split(rows, math.ceil(len(rows) / size)) if len(rows) else ():
            jobs.append(partial(encode, name, part))
            keys.append(of_split.take(part))

    unsaved, saved_at = 0, time.monotonic()
    try:
        with run.terminal.progress("Features", images) as advance:
            for position, features in on_workers(run, jobs):
                writer.write(features, keys[position].to_pylist())
                unsaved += len(features)
                if unsaved >= images / MAX_PACKS and time.monotonic() - saved_at >= SECONDS_PER_PACK:
                    writer.flush()
                    unsaved, saved_at = 0, time.monotonic()
                advance(len(features))
    finally:
        writer.flush()
        if extracting := sys.modules.get("trainables.inference.features"):
            extracting.cpu_extractor.cache_clear()


def images_per_task(images: int, workers: int, on_gpus: bool) -> int:
    """On GPUs, every worker gets the same number of tasks, so that none is left to finish alone."""
    if not on_gpus:
        return max(MIN_IMAGES_PER_TASK, math.ceil(images / MAX_TASKS))
    rounds = math.ceil(images / (workers * MAX_IMAGES_PER_GPU_TASK))
    return max(MIN_IMAGES_PER_GPU_TASK, math.ceil(images / (workers * rounds)))
