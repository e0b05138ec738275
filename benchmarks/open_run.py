"""A run with Ray and MLflow connected, for a benchmark that takes its steps one by one."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from coteach.audit.features import compute_features
from coteach.core.terminal import Terminal
from coteach.data.dataset import open_dataset
from coteach.runs.folder import claim_run_folder
from orchestrator.config.loading import load_config
from orchestrator.execution.run import Run, start_run
from orchestrator.steps.distribute import distribute_images
from orchestrator.steps.inputs import prepare_inputs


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
