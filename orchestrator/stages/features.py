"""With a frozen backbone: every image's features, computed once and cached like prepared data."""

import math
import shutil
from functools import partial
from pathlib import Path

from orchestrator.execution.run import Run
from orchestrator.execution.tasks import explaining_failure, on_workers
from orchestrator.ingest.room import check_room
from orchestrator.stages.distribute import distribute
from stored_data.cache import drafting, is_complete, is_whole
from stored_data.shards import INDEX_FILE, MANIFEST_FILE, shard_file, write_shard
from stored_data.storage import Location, S3Path
from trainables.inference.jobs import encode_rows

# A task makes one shard. It must repay building the backbone, and each shard holds a file descriptor.
MIN_IMAGES_PER_TASK, MIN_IMAGES_PER_GPU_TASK, MAX_TASKS_PER_SPLIT = 1000, 25_000, 200


def compute_features(run: Run) -> None:
    """Make sure that `run.inputs` exists. Without a frozen backbone, that is the prepared data itself."""
    folder, features = run.features_folder, run.architecture.frozen_features
    if not features or not run.weights or (isinstance(run.inputs, S3Path) and is_complete(run.inputs)):
        return
    with drafting(folder.parent, folder.name) as draft:
        if not is_whole(folder, run.terminal.warn):
            images = sum(run.data.manifest.all_counts.values())
            check_room(folder.parent, images * features * 4, f"The features of {images:,} images")
            run.terminal.say(f"Features: {images:,} images through {run.network.name}, once", style="bold")
            with run.step("features"), explaining_failure(run, "computing features"):
                _fill(run, run.weights, draft)
            draft.rename(folder)
        distribute(run, folder, run.inputs)


def _fill(run: Run, weights: Location, draft: Path) -> None:
    shutil.copy(run.data.folder / MANIFEST_FILE, draft)
    jobs, shards = [], []
    encode = partial(encode_rows, run.architecture, weights, run.images, run.config.data.cache)
    fewest = MIN_IMAGES_PER_GPU_TASK if "GPU" in run.size_tasks(1).worker else MIN_IMAGES_PER_TASK
    for split, count in run.data.manifest.all_counts.items():
        (draft / split).mkdir()
        shutil.copy(run.data.folder / split / INDEX_FILE, draft / split)
        size = max(fewest, math.ceil(count / MAX_TASKS_PER_SPLIT))
        for number, start in enumerate(range(0, count, size)):
            rows = range(start, min(start + size, count))
            jobs.append(partial(encode, split, rows))
            shards.append(shard_file(draft / split, number))

    with run.terminal.progress("Features", sum(run.data.manifest.all_counts.values())) as advance:
        for position, features in on_workers(run, jobs):
            write_shard(shards[position], [features])
            advance(len(features))
