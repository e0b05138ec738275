"""A run with Ray and MLflow connected: its beginning, its end, and the size of its work."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import yaml

from cluster.address import has_cluster, may_autoscale
from cluster.nodes import node_resources
from cluster.session import ray_session
from cluster.sizing import MAX_CPUS_PER_WORKER, Node, ResourceError, Resources, TrialSize, size_trials
from orchestrator.config import Config, locations
from orchestrator.errors import InputError
from orchestrator.execution.budget import Budget
from orchestrator.execution.executor import Executor, LocalExecutor
from orchestrator.execution.machines import check_gpus
from orchestrator.execution.ray_executor import RayExecutor
from orchestrator.execution.workspace import Workspace
from orchestrator.ingest.backbone import Network
from orchestrator.ingest.findings import FINDINGS_FILE, Findings, write_skipped
from orchestrator.runs.folder import RunFolder
from orchestrator.runs.ledger import Ledger
from orchestrator.runs.steps import time_share
from orchestrator.terminal import Terminal
from orchestrator.tracking.connection import client_settings, connect, is_server
from orchestrator.tracking.store_check import check_store
from orchestrator.tracking.tracker import Tracker
from stored_data.files import write_atomically
from stored_data.shards import PreparedData


@dataclass(frozen=True)
class Sizer:
    """Sizes work for today's nodes. If those that it needs have left, it waits for them to come back."""

    resources: Resources
    first_nodes: Sequence[Node]
    """The cluster as it was when this command started."""

    def trials(self, count: int) -> TrialSize:
        return self._size(self.resources, count, is_search=True)

    def tasks(self, count: int) -> TrialSize:
        return self._size(self.resources.model_copy(update={"workers_per_trial": 1}), count, is_search=False)

    def _size(self, wanted: Resources, count: int, is_search: bool) -> TrialSize:
        at_first = size_or_refuse(wanted, self.first_nodes, count, is_search)
        with suppress(ResourceError):
            now = size_trials(wanted, node_resources(), count, is_search)
            if "GPU" in now.worker or "GPU" not in at_first.worker:
                return now
        return at_first


@dataclass(frozen=True)
class Run(Workspace):
    tracker: Tracker
    sizer: Sizer
    is_joined: bool
    """Whether Ray is a cluster that was there before, and not the run's own."""

    @property
    def resources(self) -> Resources:
        return self.sizer.resources

    def time_share(self, sweep: str) -> float:
        later = self.config.relabel.rounds, self.config.audit_folds, self.config.ensemble.refit_epochs
        return time_share(sweep, *map(bool, later))

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        """Time a step, under an MLflow run of the same name."""
        with super().step(name), self.tracker.child_run(name):
            yield


def choose_executors(sizer: Sizer, is_joined: bool, say: Callable[[str], None]) -> tuple[Executor, Executor]:
    """The executors for small jobs and for bulk work. One machine uses Ray only if it is large."""
    on_ray = RayExecutor(sizer.tasks, sizer.resources, say)
    # A GPU in exclusive mode takes one process at a time, and the driver would never let go of it.
    if is_joined or sizer.resources.gpus_per_worker == 1:
        return on_ray, on_ray
    (machine,) = sizer.first_nodes
    threads = sizer.resources.cpus_per_worker or min(machine["CPU"], MAX_CPUS_PER_WORKER)
    local = LocalExecutor({"CPU": threads} | ({"GPU": 1} if on_ray.has_gpu else {}))
    holds_several = machine.get("GPU", 0) > 1 if local.has_gpu else machine["CPU"] >= 2 * threads
    return local, on_ray if holds_several else local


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
            sizer = Sizer(resources_of(config), node_resources())
            sizer.trials(1)
            shared = config, data, network, folder, ledger, terminal, budget or Budget()
            run = Run(*shared, *choose_executors(sizer, is_joined, terminal.say), tracker, sizer, is_joined)
            with tracker.parent_run(folder, resolved, data.manifest):
                check_store(tracker, folder.config, is_joined, terminal.warn)
                yield run
