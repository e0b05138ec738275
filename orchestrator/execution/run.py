"""A run with Ray and MLflow connected: its beginning, its end, and the size of its work."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import yaml

from cluster.address import has_cluster
from cluster.nodes import node_resources
from cluster.session import ray_session
from cluster.sizing import Resources
from coteach.audit.workspace import Workspace
from coteach.core.files import write_atomically
from coteach.core.terminal import Terminal
from coteach.data.findings import FINDINGS_FILE, Findings, write_skipped
from coteach.data.prepared import PreparedData
from coteach.networks.choosing import Network
from coteach.runs.folder import RunFolder
from coteach.runs.ledger import Ledger
from coteach.runs.steps import time_share
from coteach.serving.mlflow_store import client_settings, connect, is_server
from orchestrator.config import locations
from orchestrator.config.schema import Config
from orchestrator.execution.budget import Budget
from orchestrator.execution.machines import check_gpus
from orchestrator.execution.sizer import Sizer, choose_executors, resources_of
from orchestrator.tracking.store_check import check_store
from orchestrator.tracking.tracker import Tracker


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
        refits = self.config.ensemble.refit_epochs and self.data.manifest.trusted_val
        later = self.config.relabel.rounds, self.config.audit_folds, refits
        return time_share(sweep, *map(bool, later))

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        """Time a step, under an MLflow run of the same name.

        A step enters even if its result is stored, since a kill may have left that run open or unmade.
        """
        with super().step(name), self.tracker.child_run(name):
            yield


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
    resolved["backbone"] |= {"revision": network.revision}
    write_atomically(folder.config, yaml.safe_dump(resolved, sort_keys=False, allow_unicode=True).encode())
    write_skipped(folder.skipped, Findings.read(data.folder / FINDINGS_FILE).skipped)
    if network.weights and not (folder.weights.exists() and folder.weights.read_bytes() == network.weights):
        write_atomically(folder.weights, network.weights)
    folder.state.effort = locations.run_effort(config)
    folder.save_state()
    terminal.say(network.describe())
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
        with ray_session(warn=terminal.warn):
            if config.resources.gpus_per_worker != 0:
                check_gpus(is_joined, terminal.warn)
            tracker = Tracker(connecting.result(), terminal.warn, data.content_fingerprint)
            ledger = Ledger(folder.ledger)
            sizer = Sizer(resources_of(config), node_resources())
            sizer.trials(1)
            shared = config, data, network, folder, ledger, terminal, budget or Budget()
            run = Run(*shared, *choose_executors(sizer, is_joined, terminal.say), tracker, sizer, is_joined)
            resolved["backbone"] |= {"pretrained": config.backbone.is_pretrained}
            with tracker.parent_run(folder, resolved, data.manifest):
                check_store(tracker, folder.config, is_joined, terminal.warn)
                yield run
