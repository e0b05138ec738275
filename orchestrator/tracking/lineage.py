"""Where a run's model came from, in MLflow's own terms: its datasets, and the commit of its source."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
from mlflow.entities import Dataset, DatasetInput, InputTag
from mlflow.utils import mlflow_tags

from coteach.core.files import digest
from coteach.data.prepared import PreparedData, SplitName

# A job's working directory comes without its repository.
COMMIT_VARIABLE = "COTEACH_COMMIT"
CONTEXTS = {"train": "training", "val": "validation", "test": "testing"}


def source_tags() -> dict[str, str]:
    """The commit is that of the working directory, which holds the user's config and code."""
    tags = {mlflow_tags.MLFLOW_SOURCE_NAME: Path(sys.argv[0]).name, mlflow_tags.MLFLOW_SOURCE_TYPE: "LOCAL"}
    if commit := os.environ.get(COMMIT_VARIABLE):
        return tags | {mlflow_tags.MLFLOW_GIT_COMMIT: commit}
    with suppress(OSError, subprocess.CalledProcessError):
        tags[mlflow_tags.MLFLOW_GIT_COMMIT] = _git("rev-parse", "HEAD")
        tags[mlflow_tags.MLFLOW_GIT_DIRTY] = str(
            bool(_git("status", "--porcelain", "--untracked-files=no"))
        ).lower()
    return tags


def _git(*words: str) -> str:
    return subprocess.run(["git", *words], capture_output=True, check=True, text=True).stdout.strip()


def labelled_files(data: PreparedData) -> dict[str, list[bytes]]:
    """By split, each labelled image's digest followed by its class. Held-out images count as train's."""
    names, rows = (
        np.array([name.encode() for name in data.manifest.classes], object),
        dict[str, list[bytes]](),
    )
    splits: list[SplitName] = list(data.manifest.counts)
    for name in splits:
        split, given = data.split(name), "train" if name == "val" and not data.manifest.trusted_val else name
        rows.setdefault(given, []).extend(map(bytes.__add__, split.keys.to_pylist(), names[split.labels]))
    return rows


def dataset_input(name: str, split: str, origin: str, rows: list[bytes]) -> DatasetInput:
    """Its digest depends on the `rows` alone, and not on their order or on where the files lie."""
    kind, is_remote, _ = origin.partition("://")
    dataset = Dataset(
        name=f"{name}-{split}",
        digest=digest(b"\0".join(sorted(rows)), 16),
        source_type=kind if is_remote else "local",
        source=json.dumps({"uri": origin}),
        profile=json.dumps({"num_rows": len(rows)}),
    )
    return DatasetInput(dataset, [InputTag(mlflow_tags.MLFLOW_DATASET_CONTEXT, CONTEXTS[split])])
