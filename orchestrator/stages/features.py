"""With a frozen backbone: every image's features, computed once and cached like prepared data."""

import math
import shutil
from pathlib import Path

import ray

from orchestrator.ingest.cache import check_room, drafting
from orchestrator.run import Run
from orchestrator.tasks import explaining_failure, on_workers
from trainables.ray_adapter import write_features
from trainables.shards import INDEX_FILE, MANIFEST_FILE, shard_file

# A task writes one shard. It must repay building the backbone, and each shard holds a file descriptor.
FEWEST_IMAGES_A_TASK, MOST_TASKS_A_SPLIT = 1000, 200


def compute_features(run: Run) -> None:
    """Make sure that `run.inputs` exists. Without a frozen backbone, that is the prepared data itself."""
    folder, features = run.inputs, run.architecture.frozen_features
    if folder.exists() or not features:
        return
    images = sum(run.data.manifest.counts.values())
    check_room(folder.parent, images * features * 4, f"The features of {images:,} images")
    run.terminal.say(f"Features: {images:,} images through {run.architecture.backbone}, once", style="bold")
    with drafting(folder.parent, folder.name) as draft, run.step("features"):
        if not folder.exists():  # Another run may have made it in the meantime.
            with explaining_failure(run, "computing features"):
                _fill(run, draft)
            draft.rename(folder)


def _fill(run: Run, draft: Path) -> None:
    shutil.copy(run.data.folder / MANIFEST_FILE, draft)
    parts = []
    for split, count in run.data.manifest.counts.items():
        (draft / split).mkdir()
        shutil.copy(run.data.folder / split / INDEX_FILE, draft / split)
        size = max(FEWEST_IMAGES_A_TASK, math.ceil(count / MOST_TASKS_A_SPLIT))
        for number, start in enumerate(range(0, count, size)):
            rows = range(start, min(start + size, count))
            parts.append((run.data.folder / split, rows, shard_file(draft / split, number)))

    start_task = on_workers(run, write_features, len(parts))
    pending = [start_task(run.architecture, run.weights, *part) for part in parts]
    with run.terminal.progress("Features", sum(run.data.manifest.counts.values())) as advance:
        while pending:
            (done,), pending = ray.wait(pending)
            advance(ray.get(done))
