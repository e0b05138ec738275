"""With a frozen backbone: every image's features, computed once and cached like prepared data."""

import math
import shutil
from pathlib import Path

from orchestrator.ingest.cache import check_room, drafting
from orchestrator.run import Run
from orchestrator.tasks import explaining_failure, on_workers
from trainables.ray_adapter import write_features
from trainables.shards import INDEX_FILE, MANIFEST_FILE, shard_file

# A task writes one shard. It must repay building the backbone, and each shard holds a file descriptor.
FEWEST_IMAGES_A_TASK, FEWEST_IMAGES_A_GPU_TASK, MOST_TASKS_A_SPLIT = 1000, 25_000, 200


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
    fewest = FEWEST_IMAGES_A_GPU_TASK if "GPU" in run.size_trials(1).worker else FEWEST_IMAGES_A_TASK
    for split, count in run.data.manifest.counts.items():
        (draft / split).mkdir()
        shutil.copy(run.data.folder / split / INDEX_FILE, draft / split)
        size = max(fewest, math.ceil(count / MOST_TASKS_A_SPLIT))
        for number, start in enumerate(range(0, count, size)):
            rows = range(start, min(start + size, count))
            parts.append((run.data.folder / split, rows, shard_file(draft / split, number)))

    with run.terminal.progress("Features", sum(run.data.manifest.counts.values())) as advance:
        on_workers(run, write_features, [(run.architecture, run.weights, *part) for part in parts], advance)
