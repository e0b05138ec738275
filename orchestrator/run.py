"""What the steps of one run share, and its beginning and end."""

import hashlib
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import yaml
from numpy.typing import NDArray

from cluster.session import node_resources, ray_session
from cluster.sizing import ResourceError, TrialSize, size_trials
from orchestrator.backbone import Network
from orchestrator.config import Config, locations
from orchestrator.errors import InputError
from orchestrator.ingest.findings import FINDINGS_FILE, Findings, write_skipped
from orchestrator.run_folder import RunFolder
from orchestrator.sweep.ledger import Ledger, TrialRecord
from orchestrator.terminal import Terminal
from orchestrator.tracking.tracker import Tracker
from trainables.files import write_atomically
from trainables.shards import PreparedData
from trainables.specs import Architecture, val_probabilities_file


@dataclass(frozen=True)
class Run:
    config: Config
    data: PreparedData
    network: Network
    folder: RunFolder
    ledger: Ledger
    tracker: Tracker
    terminal: Terminal

    @property
    def architecture(self) -> Architecture:
        return self.network.architecture(self.data.manifest)

    @property
    def weights(self) -> Path | None:
        """The backbone's pretrained weights."""
        return self.folder.weights if self.network.weights else None

    @cached_property
    def inputs(self) -> Path:
        """What trials read: the prepared images, or a frozen backbone's features of them."""
        if not self.architecture.frozen_features:
            return self.data.folder
        key = repr(
            (self.data.manifest.fingerprint, self.network.fingerprint, self.network.code, self.architecture)
        )
        return self.data.folder.with_name(f"features-{hashlib.sha256(key.encode()).hexdigest()[:20]}")

    def size_trials(self, trials: int, is_search: bool = True) -> TrialSize:
        try:
            return size_trials(self.config.resources, node_resources(), trials, is_search)
        except ResourceError as error:
            raise InputError(str(error)) from None

    def checkpoint(self, record: TrialRecord) -> Path:
        if record.checkpoint is None:
            raise ValueError(f"The weights of {record.id} were not kept.")
        return self.folder.path / record.checkpoint

    def val_probabilities(self, record: TrialRecord) -> NDArray[np.float32]:
        return np.load(val_probabilities_file(self.folder.trials / record.id, record.best.epoch))

    @contextmanager
    def step(self, name: str) -> Iterator[str]:
        """Time a step, under an MLflow run of its own whose id is yielded."""
        started = time.perf_counter()
        with self.tracker.child_run(name) as run_id:
            yield run_id
        self.folder.state.finished_steps[name] = round(time.perf_counter() - started, 1)
        self.folder.save_state()


@contextmanager
def start_run(
    config: Config, data: PreparedData, network: Network, folder: RunFolder, terminal: Terminal
) -> Iterator[Run]:
    """Connect to MLflow and Ray, with their output in the run's log."""
    name, uri = locations.model_name(config), locations.tracking_uri(config)
    # Without `out`, so that passing the file back with a change starts a run beside this one.
    resolved = config.model_dump(mode="json", exclude={"out"})
    resolved |= {"name": name, "tracking_uri": locations.without_password(uri)}
    write_atomically(folder.config, yaml.safe_dump(resolved, sort_keys=False, allow_unicode=True).encode())
    write_skipped(folder.skipped, Findings.read(data.folder / FINDINGS_FILE).skipped)
    if network.weights:
        write_atomically(folder.weights, network.weights)
    state = "frozen" if network.frozen_features else "pretrained" if network.weights else "from scratch"
    terminal.say(
        f"Backbone: {network.name}, {state}, at {network.sizes.input} x {network.sizes.input} pixels."
    )
    terminal.say(f"Run: {folder.path} (preset {config.preset}; Ray's output goes to {folder.log.name} there)")

    with terminal.other_output_to(folder.log), ThreadPoolExecutor(1) as thread:
        # Creating MLflow's database and starting Ray take seconds each, so they are done together.
        connecting = thread.submit(Tracker, uri, name)
        with ray_session():
            run = Run(config, data, network, folder, Ledger(folder.ledger), connecting.result(), terminal)
            run.size_trials(1)
            with run.tracker.parent_run(folder, resolved, data.manifest):
                yield run
