"""The pipeline's first steps outside a run, for an audit and a review."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import yaml

from cluster.address import has_cluster
from coteach.audit.features import compute_features
from coteach.audit.inspection import inspect_images
from coteach.audit.labels import settle_labels
from coteach.audit.workspace import Workspace
from coteach.core.executor import OwnMachine
from coteach.core.files import write_atomically
from coteach.core.terminal import Terminal
from coteach.data.dataset import Dataset
from coteach.data.findings import FINDINGS_FILE, Findings, write_skipped
from coteach.data.prepare import prepare
from coteach.networks.choosing import choose_network
from coteach.runs.folder import AuditFolder
from coteach.runs.ledger import Ledger
from orchestrator.config import locations
from orchestrator.config.schema import Config
from orchestrator.execution.budget import Budget
from orchestrator.steps.distribute import distribute_images
from orchestrator.steps.inputs import with_held_out_copies


@contextmanager
def examined(
    config: Config, dataset: Dataset, folder: AuditFolder, terminal: Terminal, may_join: bool = True
) -> Iterator[tuple[Workspace, Dataset]]:
    """With the images prepared, embedded and inspected."""
    cache, dataset = locations.cache_folder(config), with_held_out_copies(config, dataset)
    network = choose_network(config, dataset.sides, must_export=False, cache=cache, say=terminal.say)
    size, framing = network.sizes.stored, network.framing
    data = prepare(dataset, size, config.data, cache, terminal, framing=framing, is_for_training=False)
    folder.begin_afresh(config.data.corrections)
    settings = config.model_dump(mode="json", exclude={"out", "tracking_uri"})
    settings["backbone"] |= {"revision": network.revision}
    write_atomically(folder.config, yaml.safe_dump(settings, sort_keys=False, allow_unicode=True).encode())
    write_skipped(folder.skipped, Findings.read(data.folder / FINDINGS_FILE).skipped)
    if network.weights:
        terminal.say(network.describe())
        write_atomically(folder.weights, network.weights)
    small, bulk = OwnMachine(config.resources, uses_gpu=False), OwnMachine(config.resources)
    run = Workspace(config, data, network, folder, Ledger(folder.ledger), terminal, Budget(), small, bulk)
    try:
        with _with_workers(run, may_join and has_cluster()) as run:
            compute_features(run)
            run = inspect_images(run, dataset)
            settle_labels(run, dataset=dataset)
            yield run, dataset
    finally:
        folder.weights.unlink(missing_ok=True)


@contextmanager
def _with_workers(run: Workspace, joins: bool) -> Iterator[Workspace]:
    """Those of the cluster, if it `joins` one. On one machine Ray is not even imported."""
    with run.folder.log_on_disk() as log, run.terminal.other_output_to(log):
        distribute_images(run)
        if not joins:
            yield run
            return

        from cluster.nodes import node_resources
        from cluster.session import ray_session
        from orchestrator.execution.node_checks import check_cluster, require_ready_nodes
        from orchestrator.execution.sizer import Sizer, choose_executors, resources_of

        with ray_session():
            check_cluster(run.config)
            require_ready_nodes(run)
            small, bulk = choose_executors(
                Sizer(resources_of(run.config), node_resources()), True, run.terminal.say
            )
            yield replace(run, executor=small, bulk_executor=bulk)
