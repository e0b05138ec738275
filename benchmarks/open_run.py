"""A run with Ray and MLflow connected, for a benchmark that takes its steps one by one."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from orchestrator.config import load_config
from orchestrator.execution.run import Run, start_run
from orchestrator.ingest.dataset import open_dataset
from orchestrator.runs.folder import claim_run_folder
from orchestrator.stages.distribute import distribute_images
from orchestrator.stages.features import compute_features
from orchestrator.stages.inputs import prepare_inputs
from orchestrator.terminal import Terminal


@contextmanager
def open_run(folder: Path, settings: Mapping[str, Any]) -> Iterator[Run]:
    """With its features, if it needs any. Whatever the settings do not place goes in the folder."""
    places = {
        "out": folder / "run",
        "data.cache": folder / "cache",
        "tracking_uri": f"sqlite:///{folder}/mlflow.db",
    }
    config = load_config(overrides=[*((key, str(x)) for key, x in places.items()), *settings.items()])
    terminal = Terminal(quiet=True)
    _, network, data, _ = prepare_inputs(config, open_dataset(config.data, terminal), terminal)
    assert config.out
    with (
        claim_run_folder(config.out, {}) as claimed,
        start_run(config, data, network, claimed, terminal) as run,
    ):
        distribute_images(run)
        compute_features(run)
        yield run
