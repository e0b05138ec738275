"""`coteach audit`: from images to what is wrong with them, with no sweep and no MLflow.

It takes the pipeline's first steps, whose pixels and features a later run finds in the cache.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import yaml

from cluster.address import has_cluster
from coteach.auditing import locations
from coteach.auditing.examining import audit_workspace, examine, read_dataset
from coteach.auditing.label_issues import counts_of, write_label_issues
from coteach.auditing.splitting import count_scenes
from coteach.auditing.teacher import Features, doubted_trusted
from coteach.auditing.views import view_weights
from coteach.auditing.workspace import Workspace
from coteach.core.files import write_atomically
from coteach.core.settings import flatten, unflatten
from coteach.core.terminal import Terminal
from coteach.data.findings import FINDINGS_FILE, Findings
from coteach.data.image_table import AUDITED
from coteach.data.run_data import PIXELS
from coteach.networks.backbones import BUILT_IN
from coteach.quality.noise_range import LEVEL
from coteach.quality.statements import audit_warnings
from coteach.quality.teacher import TeacherAudit
from coteach.report.label_evidence import label_evidence
from coteach.report.pages import write_audit_report
from coteach.runs.folder import AuditFolder
from coteach.runs.lease import claiming
from coteach.runs.steps import FEATURES
from coteach.runs.summary import AuditSummary
from coteach.runs.summary_display import show_audit
from orchestrator.config.loading import load_config
from orchestrator.config.schema import Config
from orchestrator.inputs import announce_default_encoder, cluster_pool, with_default_encoder

BY_PIXELS = (
    "With no pretrained backbone, the labels were judged by the pixels alone. That suits small, aligned "
    "images such as digits, and little else. Images of no class were not looked for."
)


def audit_data(config: Config, terminal: Terminal, is_untrained: bool = False) -> AuditSummary:
    """A named backbone is taken with its trained weights, unless it `is_untrained`."""
    started = time.perf_counter()
    given, dataset = config, read_dataset(config, terminal)
    announce_default_encoder(given, config := with_default_encoder(given, dataset), terminal)
    if config.backbone.is_pretrained or not (is_untrained or config.backbone.name in BUILT_IN):
        config = config.changed({"backbone.frozen": True})
    with claiming(path := locations.audit_folder(config), terminal.say) as claim:
        folder = AuditFolder(path, claim=claim)
        with (
            audit_workspace(config, dataset, folder, terminal, cluster_pool()) as work,
            _joining(work, config),
        ):
            examine(work)
            _save_given_settings(given, folder)
            audit = work.do(
                partial(Features.at_hand(work).audit, work.table.of(*AUDITED)), "fitting the teacher"
            )
            summary = _conclude(work, audit, started)
    show_audit(summary, path, terminal)
    return summary


@contextmanager
def _joining(work: Workspace, config: Config) -> Iterator[None]:
    """Gives the work to the cluster, if there is one. On one machine Ray is not even imported."""
    work.upload(work.prepared.folder, PIXELS)
    if not has_cluster():
        yield
        return

    from cluster.nodes import node_resources
    from cluster.session import ray_session
    from orchestrator.execution.node_checks import check_cluster, require_ready_nodes
    from orchestrator.execution.sizer import Sizer, choose_executors, resources_of

    with ray_session():
        check_cluster(config)
        require_ready_nodes(work)
        sizer = Sizer(resources_of(config), node_resources())
        work.executor, work.bulk_executor = choose_executors(sizer, True, work.terminal.say)
        yield


def _save_given_settings(config: Config, folder: AuditFolder) -> None:
    """If the command left the backbone open, a later run chooses for itself, as it may have a GPU."""
    if not config.command.for_photographs:
        folder.given_settings.unlink(missing_ok=True)
        return
    plain = load_config(overrides=[("data.train", config.data.train)], default_preset=config.preset)
    given, usual = (
        dict(flatten(x.model_dump(mode="json", exclude={"out", "tracking_uri"}))) for x in (config, plain)
    )
    settings = {key: x for key, x in given.items() if key in ("format", "data.train") or usual.get(key) != x}
    write_atomically(folder.given_settings, yaml.safe_dump(unflatten(settings), allow_unicode=True).encode())


def _conclude(work: Workspace, audit: TeacherAudit, started: float) -> AuditSummary:
    folder, test = work.folder, work.table.of("test")
    write_label_issues(folder, work.table, audit)
    evidence = label_evidence(work, audit)
    scoring = partial(Features.at_hand(work).score, audit.classifier, test)
    before, images = Findings.read(work.prepared.folder / FINDINGS_FILE), evidence.images
    summary = AuditSummary(
        name=locations.model_name(work.config),
        classes=before.classes,
        counts={"train": 0, "val": 0, "test": 0} | before.given_counts(),
        backbone=work.config.backbone.name if work.has_features else None,
        seconds=round(time.perf_counter() - started, 1),
        feature_seconds=folder.record.finished_steps.get(FEATURES, 0),
        noise_rate=audit.rate,
        noise_range=audit.noise_range,
        noise_range_level=LEVEL,
        scenes=count_scenes(work.table),
        views=view_weights(work),
        **counts_of(work.table, audit),
        copies=images.copies if images else 0,
        leaks=images.leaks if images else 0,
        test_accuracy=work.do(scoring, "scoring") if len(test) else None,
        warnings=work.dataset.warnings
        + before.warnings(False)
        + audit_warnings(audit.noise_range, doubted_trusted(work, audit)),
        notes=[*folder.record.notes.values(), *[BY_PIXELS] * (not work.has_features)],
    )
    evidence.save(folder.evidence)
    write_audit_report(folder, summary, evidence)
    summary.save(folder.summary)
    return summary
