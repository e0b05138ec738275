"""`coteach audit`: from images to what is wrong with them, with no sweep and no MLflow.

It takes the pipeline's first steps, whose pixels and features a later run finds in the cache.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import yaml

from cluster.address import has_cluster
from label_quality.teacher import NEAR_CHANCE, Teaching
from orchestrator.config import Config, locations
from orchestrator.config.loading import changed
from orchestrator.execution.budget import Budget
from orchestrator.execution.executor import OwnMachine
from orchestrator.execution.tasks import results_of
from orchestrator.execution.workspace import Workspace
from orchestrator.ingest.backbone import choose_network
from orchestrator.ingest.dataset import Dataset, open_dataset
from orchestrator.ingest.findings import FINDINGS_FILE, Findings, write_skipped
from orchestrator.ingest.prepare import prepare
from orchestrator.report.pages import write_audit_report
from orchestrator.runs.folder import AuditFolder
from orchestrator.runs.lease import claiming
from orchestrator.runs.ledger import Ledger
from orchestrator.runs.steps import FEATURES
from orchestrator.runs.summary import AuditSummary
from orchestrator.runs.summary_display import show_audit
from orchestrator.stages.audit_files import LabelIssues
from orchestrator.stages.default_backbone import with_default_encoder
from orchestrator.stages.distribute import distribute_images
from orchestrator.stages.features import compute_features
from orchestrator.stages.fitted import features_of
from orchestrator.stages.inputs import with_held_out_copies
from orchestrator.stages.inspection import inspect_images
from orchestrator.stages.label_evidence import label_evidence
from orchestrator.stages.labels import settle_labels
from orchestrator.stages.teacher import trusted_and_previous
from orchestrator.terminal import Terminal
from stored_data.files import write_atomically
from trainables.inference.feature_jobs import score_on_test, teach_with_val
from trainables.networks.backbones import BUILT_IN

BY_PIXELS = (
    "With no pretrained backbone, the labels were judged by the pixels alone. That suits small, aligned "
    "images such as digits, and little else. Images of no class were not looked for."
)


def audit_data(config: Config, terminal: Terminal, is_untrained: bool = False) -> AuditSummary:
    """A named backbone is taken with its trained weights, unless it `is_untrained`."""
    started = time.perf_counter()
    dataset = open_dataset(config.data, terminal, use_unlabelled=bool(config.relabel.rounds))
    config, fallback = with_default_encoder(config, dataset, terminal, "the pixels alone judge the labels")
    if config.backbone.is_pretrained or not (is_untrained or config.backbone.name in BUILT_IN):
        config = changed(config, {"backbone.frozen": True})
    with claiming(path := locations.audit_folder(config), terminal.say) as claim:
        folder = AuditFolder(path, {}, claim)
        with examined(config, dataset, folder, terminal) as (run, dataset):
            job = partial(teach_with_val, features_of(run), *trusted_and_previous(run), None)
            (teaching,) = results_of(run, [job], "fitting the teacher")
            summary = _conclude(run, dataset, teaching, [fallback] if fallback else [], started)
    show_audit(summary, path, terminal)
    return summary


@contextmanager
def examined(
    config: Config, dataset: Dataset, folder: AuditFolder, terminal: Terminal
) -> Iterator[tuple[Workspace, Dataset]]:
    """With the images prepared, embedded and inspected."""
    cache, dataset = locations.cache_folder(config), with_held_out_copies(config, dataset)
    network = choose_network(config, dataset.sides, must_export=False, cache=cache, say=terminal.say)
    size, framing = network.sizes.stored, network.framing
    data = prepare(dataset, size, config.data, cache, terminal, framing=framing, is_for_training=False)
    folder.begin_afresh()
    settings = config.model_dump(mode="json", exclude={"out", "tracking_uri"})
    write_atomically(folder.config, yaml.safe_dump(settings, sort_keys=False, allow_unicode=True).encode())
    write_skipped(folder.skipped, Findings.read(data.folder / FINDINGS_FILE).skipped)
    if network.weights:
        terminal.say(network.describe())
        write_atomically(folder.weights, network.weights)
    small, bulk = OwnMachine(config.resources, uses_gpu=False), OwnMachine(config.resources)
    run = Workspace(config, data, network, folder, Ledger(folder.ledger), terminal, Budget(), small, bulk)
    try:
        with _with_workers(run) as run:
            compute_features(run)
            run = inspect_images(run, dataset)
            settle_labels(run, dataset=dataset)
            yield run, dataset
    finally:
        folder.weights.unlink(missing_ok=True)


@contextmanager
def _with_workers(run: Workspace) -> Iterator[Workspace]:
    """Those of a cluster, if there is one. On one machine Ray is not even imported."""
    with run.folder.log_on_disk() as log, run.terminal.other_output_to(log):
        distribute_images(run)
        if not has_cluster():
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


def _conclude(
    run: Workspace, dataset: Dataset, teaching: Teaching, warnings: list[str], started: float
) -> AuditSummary:
    folder, issues = run.folder, LabelIssues.of(run, teaching.verdict)
    flagged, evidence = issues.save(run), label_evidence(run, dataset, issues)
    scoring = partial(score_on_test, features_of(run), teaching.classifier)
    before, images = Findings.read(run.inspected.prepared.folder / FINDINGS_FILE), evidence.images
    summary = AuditSummary(
        name=locations.model_name(run.config),
        classes=before.classes,
        counts={"train": 0, "val": 0, "test": 0} | before.given_counts(),
        backbone=run.network.name if run.has_features else None,
        seconds=round(time.perf_counter() - started, 1),
        feature_seconds=folder.state.finished_steps.get(FEATURES, 0),
        noise_rate=teaching.verdict.rate,
        noise_range=teaching.noise_range,
        flagged=flagged,
        outliers=images.outliers if images else 0,
        copies=images.copies if images else 0,
        leaks=images.leaks if images else 0,
        test_accuracy=results_of(run, [scoring], "scoring")[0] if "test" in before.counts else None,
        warnings=warnings
        + dataset.warnings
        + before.warnings(False)
        + [NEAR_CHANCE] * teaching.is_near_chance,
        notes=[*folder.state.notes.values(), *[BY_PIXELS] * (not run.has_features)],
    )
    evidence.save(folder.evidence)
    write_audit_report(folder, summary, evidence)
    summary.save(folder.summary)
    return summary
