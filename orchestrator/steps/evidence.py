"""Measuring what the report shows, while the images and the workers are at hand."""

from functools import partial

import numpy as np

from coteach.audit.workspace import Workspace
from coteach.core.executor import Job
from coteach.data.dataset import Dataset
from coteach.report import tallies
from coteach.report.evidence import Agreement, Curve, Scored
from coteach.report.intervals import measure_agreement
from coteach.report.label_evidence import label_evidence
from coteach.runs.ledger import ranked
from coteach.runs.steps import FINAL, STAGE_ONE, STAGE_TWO
from orchestrator.execution.tasks import results_of
from orchestrator.steps.audit import Audit
from orchestrator.steps.ensemble import Choice
from orchestrator.steps.scoring import Scores
from trainables.inference.jobs import measure_kept_shares, score_kept_features

MAX_POINTS_PER_CURVE = 200
MAX_IMAGES_TO_SELECT_FROM = 100_000


def gather_evidence(run: Workspace, dataset: Dataset, choice: Choice, audit: Audit, scores: Scores) -> None:
    """Writes `evidence.json`."""
    classes, metric = len(run.data.manifest.classes), run.config.metric
    val_N = run.data.split("val").labels
    on_val = {step: run.val_probabilities(record).argmax(1) for step, record in choice.best_of_step.items()}
    agreement: dict[Scored, Agreement] = {
        "val": measure_agreement(
            scores.rival_val_predictions | on_val | {FINAL: choice.val_predictions}, val_N, metric
        )
    }
    if scores.test_confidence is None:
        found_NC = choice.val_probabilities
        failures = tallies.failures("val", val_N, found_NC.argmax(1), found_NC.max(1), classes)
    else:
        test_N = run.data.split("test").labels
        agreement["test"] = measure_agreement(scores.test_predictions, test_N, metric)
        failures = tallies.failures(
            "test", test_N, scores.test_predictions[FINAL], scores.test_confidence, classes
        )

    assert audit.issues
    curves, kept_shares = ([], None) if run.budget.overrun else _diagnose(run, choice)
    of_models = {"agreement": agreement, "failures": failures, "kept_shares": kept_shares, "curves": curves}
    label_evidence(run, dataset, audit.issues).model_copy(update=of_models).save(run.folder.evidence)


def _diagnose(run: Workspace, choice: Choice) -> tuple[list[Curve], list[float | None] | None]:
    """The best trials' scores against k, and the share of each class that the best pair keeps."""
    config, inputs = run.config, (run.inputs, run.config.data.cache)
    nested = [
        r
        for r in ranked(run.ledger.trials(STAGE_ONE))
        if r.checkpoint and r.params["compression"] == "nested"
    ]
    records = {
        record.id: record for record in [*choice.best_of_step.values(), *nested[:1]] if not record.is_fitted
    }
    jobs: list[Job] = [
        partial(score_kept_features, list(map(run.checkpoint, records.values())), *inputs, config.metric)
    ]
    if pair := choice.best_of_step.get(STAGE_TWO):
        batch, steps = config.training.batch_size, config.training.max_steps_per_epoch
        images = min(MAX_IMAGES_TO_SELECT_FROM, batch * steps) if steps else MAX_IMAGES_TO_SELECT_FROM
        selection = images, batch // 2, pair.params["forget_rate"], config.stage_two.selection
        jobs.append(
            partial(measure_kept_shares, run.checkpoint(pair), *inputs, run.cleaned_labels, selection)
        )
    of_members, *shares = results_of(run, jobs, "examining the networks")
    curves = []
    for record, (compression, scores_K) in zip(records.values(), of_members, strict=True):
        kept = record.best.kept_features[0]
        counts = sorted(
            {kept, *np.geomspace(1, len(scores_K), MAX_POINTS_PER_CURVE).round().astype(int).tolist()}
        )
        scores = {k: round(float(scores_K[k - 1]), 4) for k in counts}
        curves.append(Curve(trial=record.id, compression=compression, kept=kept, scores=scores))
    return curves, [None if np.isnan(share) else share for share in shares[0].tolist()] if shares else None
