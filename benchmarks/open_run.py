"""A run with Ray and MLflow connected, for a benchmark that takes its steps one by one."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from coteach.auditing.examining import read_dataset
from coteach.auditing.features import compute_features
from coteach.core.terminal import Terminal
from coteach.data.run_data import PIXELS
from coteach.runs.folder import claim_run_folder
from orchestrator.config.loading import load_config
from orchestrator.execution.run import Run, start_run
from orchestrator.inputs import prepare_inputs, with_default_encoder
from orchestrator.run_lookup import record_of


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
    dataset = read_dataset(config, terminal)
    inputs = prepare_inputs(with_default_encoder(config, dataset), dataset, terminal)
    assert config.out
    with (
        claim_run_folder(config.out, record_of(inputs)) as claimed,
        start_run(inputs, claimed, terminal) as run,
    ):
        run.upload(run.prepared.folder, PIXELS)
        compute_features(run)
        yield run
