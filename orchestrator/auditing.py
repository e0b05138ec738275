"""`coteach audit`: from images to what is wrong with them, with no sweep and no MLflow.

It takes the pipeline's first steps, whose pixels and features a later run finds in the cache.
"""

import time
from functools import partial

import yaml

from coteach.audit.examining import examined
from coteach.audit.label_issues import LabelIssues
from coteach.audit.workspace import Workspace
from coteach.core.files import write_atomically
from coteach.core.terminal import Terminal
from coteach.data.dataset import Dataset, open_dataset
from coteach.data.findings import FINDINGS_FILE, Findings
from coteach.networks.backbones import BUILT_IN
from coteach.quality.noise_range import LEVEL
from coteach.quality.statements import audit_warnings
from coteach.quality.teacher import Teaching
from coteach.report.label_evidence import label_evidence
from coteach.report.pages import write_audit_report
from coteach.runs.folder import AuditFolder
from coteach.runs.lease import claiming
from coteach.runs.steps import FEATURES
from coteach.runs.summary import AuditSummary
from coteach.runs.summary_display import show_audit
from orchestrator.config import locations
from orchestrator.config.loading import changed, flatten, load_config, unflatten
from orchestrator.config.schema import Config
from orchestrator.execution.tasks import results_of
from orchestrator.steps.default_backbone import with_default_encoder
from orchestrator.steps.fitted import features_of
from orchestrator.steps.teacher import doubted_trusted, trusted_and_previous
from trainables.inference.feature_jobs import score_on_test, teach_with_val

BY_PIXELS = (
    "With no pretrained backbone, the labels were judged by the pixels alone. That suits small, aligned "
    "images such as digits, and little else. Images of no class were not looked for."
)


def audit_data(config: Config, terminal: Terminal, is_untrained: bool = False) -> AuditSummary:
    """A named backbone is taken with its trained weights, unless it `is_untrained`."""
    started = time.perf_counter()
    dataset = open_dataset(config.data, terminal, use_unlabelled=bool(config.relabel.rounds))
    given = config
    config = with_default_encoder(config, dataset, terminal)
    if config.backbone.is_pretrained or not (is_untrained or config.backbone.name in BUILT_IN):
        config = changed(config, {"backbone.frozen": True})
    with claiming(path := locations.audit_folder(config), terminal.say) as claim:
        folder = AuditFolder(path, {}, claim)
        with examined(config, dataset, folder, terminal) as (run, dataset):
            _save_given_settings(given, folder)
            job = partial(teach_with_val, features_of(run), *trusted_and_previous(run), None)
            (teaching,) = results_of(run, [job], "fitting the teacher")
            summary = _conclude(run, dataset, teaching, started)
    show_audit(summary, path, terminal)
    return summary


def _save_given_settings(config: Config, folder: AuditFolder) -> None:
    """If the command left the backbone open, a later run chooses for itself, as it may have a GPU."""
    if not config.for_photographs:
        folder.given_settings.unlink(missing_ok=True)
        return
    plain = load_config(overrides=[("data.train", config.data.train)], default_preset=config.preset)
    given, usual = (
        dict(flatten(x.model_dump(mode="json", exclude={"out", "tracking_uri"}))) for x in (config, plain)
    )
    settings = {key: x for key, x in given.items() if key in ("format", "data.train") or usual.get(key) != x}
    write_atomically(folder.given_settings, yaml.safe_dump(unflatten(settings), allow_unicode=True).encode())


def _conclude(run: Workspace, dataset: Dataset, teaching: Teaching, started: float) -> AuditSummary:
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
        noise_range=teaching.verdict.noise_range,
        noise_range_level=LEVEL,
        scenes=run.inspected.scenes,
        flagged=flagged,
        outliers=images.outliers if images else 0,
        copies=images.copies if images else 0,
        leaks=images.leaks if images else 0,
        test_accuracy=results_of(run, [scoring], "scoring")[0] if "test" in before.counts else None,
        warnings=dataset.warnings
        + before.warnings(False)
        + audit_warnings(teaching.verdict.noise_range, doubted_trusted(run, teaching)),
        notes=[*folder.state.notes.values(), *[BY_PIXELS] * (not run.has_features)],
    )
    evidence.save(folder.evidence)
    write_audit_report(folder, summary, evidence)
    summary.save(folder.summary)
    return summary
