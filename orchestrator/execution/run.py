"""What the steps of one run share, and its beginning and end."""

import hashlib
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import yaml
from numpy.typing import NDArray

from cluster.address import has_cluster, may_autoscale
from cluster.nodes import node_resources
from cluster.session import ray_session
from cluster.sizing import Node, ResourceError, Resources, TrialSize, size_trials
from orchestrator.config import Config, locations
from orchestrator.errors import InputError
from orchestrator.execution.budget import Budget, time_share
from orchestrator.execution.machines import check_gpus
from orchestrator.ingest.backbone import Network
from orchestrator.ingest.findings import FINDINGS_FILE, Findings, write_skipped
from orchestrator.runs.folder import RunFolder
from orchestrator.runs.ledger import Ledger, TrialRecord
from orchestrator.terminal import Terminal
from orchestrator.tracking.connection import client_settings, connect, is_server
from orchestrator.tracking.store_check import check_store
from orchestrator.tracking.tracker import Tracker
from stored_data.files import read_array, write_atomically
from stored_data.shards import PreparedData
from stored_data.storage import Location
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
    budget: Budget
    first_nodes: Sequence[Node]
    """The cluster as it was when this command started."""

    @property
    def architecture(self) -> Architecture:
        return self.network.architecture(self.data.manifest)

    @property
    def weights(self) -> Location | None:
        """The backbone's pretrained weights."""
        return self.folder.weights if self.network.weights else None

    @property
    def images(self) -> Location:
        """Where workers find the prepared data."""
        return locations.for_workers(self.data.folder, self.folder.path)

    @cached_property
    def features_folder(self) -> Path:
        """In the driver's cache, for a frozen backbone."""
        key = repr((self.data.folder.name, self.network.fingerprint, self.network.code, self.architecture))
        return self.data.folder.with_name(f"features-{hashlib.sha256(key.encode()).hexdigest()[:20]}")

    @property
    def inputs(self) -> Location:
        """What trials read: the prepared images, or a frozen backbone's features of them."""
        if not self.architecture.frozen_features:
            return self.images
        return locations.for_workers(self.features_folder, self.folder.path)

    @property
    def given_labels(self) -> Location | None:
        """The file that replaces the prepared training labels, if they are spoiled on purpose."""
        return self.folder.spoiled_labels if self.config.noise.kind else None

    @property
    def cleaned_labels(self) -> Location | None:
        """The label file for stages one and two: pre-cleaned if configured, else as `given_labels`."""
        return self.folder.pre_cleaned_labels if self.config.pre_cleaning.source else self.given_labels

    def time_share(self, step: str) -> float:
        return time_share(step, bool(self.config.relabel.rounds), bool(self.config.audit.folds))

    @cached_property
    def resources(self) -> Resources:
        return resources_of(self.config)

    def size_trials(self, trials: int) -> TrialSize:
        return self._size(self.resources, trials, is_search=True)

    def size_tasks(self, tasks: int) -> TrialSize:
        return self._size(self.resources.model_copy(update={"workers_per_trial": 1}), tasks, is_search=False)

    def _size(self, wanted: Resources, count: int, is_search: bool) -> TrialSize:
        """For today's nodes. If those that it needs have left, the work waits for them to come back."""
        at_first = size_or_refuse(wanted, self.first_nodes, count, is_search)
        with suppress(ResourceError):
            now = size_trials(wanted, node_resources(), count, is_search)
            if "GPU" in now.worker or "GPU" not in at_first.worker:
                return now
        return at_first

    def checkpoint(self, record: TrialRecord) -> Location:
        if record.checkpoint is None:
            raise ValueError(f"The weights of {record.id} were not kept.")
        return self.folder.path / record.checkpoint

    def val_probabilities(self, record: TrialRecord) -> NDArray[np.float32]:
        file = val_probabilities_file(self.folder.trials / record.id, record.best.epoch)
        return read_array(file)

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        """Time a step, under an MLflow run of the same name."""
        started = time.perf_counter()
        with self.tracker.child_run(name):
            yield
        self.folder.state.finished_steps.setdefault(name, round(time.perf_counter() - started, 1))
        self.folder.save_state()


def resources_of(config: Config) -> Resources:
    """With `autoscaling` worked out."""
    if config.resources.autoscaling is not None:
        return config.resources
    return config.resources.model_copy(update={"autoscaling": may_autoscale()})


def size_or_refuse(wanted: Resources, nodes: Sequence[Node], count: int, is_search: bool = True) -> TrialSize:
    try:
        return size_trials(wanted, nodes, count, is_search)
    except ResourceError as error:
        raise InputError(str(error)) from None


@contextmanager
def start_run(
    config: Config,
    data: PreparedData,
    network: Network,
    folder: RunFolder,
    terminal: Terminal,
    budget: Budget | None = None,
) -> Iterator[Run]:
    """Connect to MLflow and Ray, with their output in the run's log."""
    name, uri = locations.model_name(config), locations.tracking_uri(config)
    # Without `out`, so that passing the file back with a change starts a run beside this one.
    resolved = config.model_dump(mode="json", exclude={"out"})
    resolved |= {"name": name, "tracking_uri": locations.without_credentials(uri)}
    write_atomically(folder.config, yaml.safe_dump(resolved, sort_keys=False, allow_unicode=True).encode())
    write_skipped(folder.skipped, Findings.read(data.folder / FINDINGS_FILE).skipped)
    if network.weights and not (folder.weights.exists() and folder.weights.read_bytes() == network.weights):
        write_atomically(folder.weights, network.weights)
    folder.state.effort = locations.run_effort(config)
    folder.save_state()
    state = "frozen" if network.frozen_features else "pretrained" if network.weights else "from scratch"
    terminal.say(
        f"Backbone: {network.name}, {state}, at {network.sizes.input} x {network.sizes.input} pixels."
    )
    terminal.say(f"Run: {folder.path} (preset {config.preset}; Ray's output goes to {folder.log.name} there)")

    with (
        folder.log_on_disk() as log,
        terminal.other_output_to(log),
        client_settings(uri),
        ThreadPoolExecutor(1) as thread,
    ):
        # Creating MLflow's database and starting Ray take seconds each, so they are done together.
        connecting = thread.submit(connect, uri, name, config.experiment)
        if is_server(uri):
            connecting.result()
        is_joined = has_cluster()
        with ray_session():
            if config.resources.gpus_per_worker != 0:
                check_gpus(is_joined, terminal.warn)
            tracker, ledger = Tracker(connecting.result(), terminal.warn), Ledger(folder.ledger)
            budget = budget or Budget()
            run = Run(config, data, network, folder, ledger, tracker, terminal, budget, node_resources())
            run.size_trials(1)
            with tracker.parent_run(folder, resolved, data.manifest):
                check_store(tracker, folder.config, is_joined, terminal.warn)
                yield run
