"""For a frozen backbone or a teacher: every image's features, cached by each file's content."""

import hashlib
import math
from collections.abc import Mapping
from functools import partial

import numpy as np

from orchestrator.execution.tasks import explaining_failure, on_workers
from orchestrator.execution.workspace import Workspace
from orchestrator.ingest.room import check_room
from orchestrator.runs.steps import FEATURES
from orchestrator.stages.distribute import distribute
from stored_data.cache import drafting, is_complete, is_whole
from stored_data.packs import PackStore, PackWriter, pointing_into
from stored_data.shards import MANIFEST_FILE, SplitName, write_index
from stored_data.storage import Location, S3Path
from trainables.inference.jobs import encode_rows

# A task makes one pack. It must repay building the backbone, and each pack holds a file descriptor.
MIN_IMAGES_PER_TASK, MIN_IMAGES_PER_GPU_TASK, MAX_TASKS_PER_SPLIT = 1000, 25_000, 200


def compute_features(run: Workspace) -> None:
    """Make sure that `run.features` exists, if the run needs it."""
    folder, features = run.features_folder, run.frozen_architecture.frozen_features
    if not (run.has_features and features and run.weights):
        return
    if isinstance(run.features, S3Path) and is_complete(run.features):
        return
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
                with run.step(FEATURES), explaining_failure(run, "computing features"):
                    _encode(run, run.weights, missing, PackWriter(store, draft))
            for name, split in splits.items():
                write_index(draft / name, pointing_into(store, split.index, split.keys))
            run.data.manifest.save(draft / MANIFEST_FILE)
            draft.rename(folder)
        distribute(run, folder, run.features)


def _kind(run: Workspace) -> str:
    """All that an image's features depend on, beside its file."""
    feeding = run.frozen_architecture.model_dump_json(exclude={"classes"})
    key = repr((run.network.fingerprint, run.network.code, run.data.manifest.stored_size, feeding))
    return f"features-{hashlib.sha256(key.encode()).hexdigest()[:20]}"


def _encode(
    run: Workspace, weights: Location, missing: Mapping[SplitName, np.ndarray], writer: PackWriter
) -> None:
    """Each task's result is stored at once, so an interruption loses only the tasks under way."""
    encode = partial(encode_rows, run.frozen_architecture, weights, run.images, run.config.data.cache)
    fewest = MIN_IMAGES_PER_GPU_TASK if run.bulk_executor.has_gpu else MIN_IMAGES_PER_TASK
    jobs, keys = [], []
    for name, rows in missing.items():
        size, of_split = max(fewest, math.ceil(len(rows) / MAX_TASKS_PER_SPLIT)), run.data.split(name).keys
        for start in range(0, len(rows), size):
            jobs.append(partial(encode, name, rows[start : start + size]))
            keys.append(of_split.take(rows[start : start + size]))

    with run.terminal.progress("Features", sum(map(len, keys))) as advance:
        for position, features in on_workers(run, jobs):
            writer.write(features, keys[position].to_pylist())
            writer.flush()
            advance(len(features))
