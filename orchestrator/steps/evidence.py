"""Measuring what the report shows, while the images and the workers are at hand."""

from functools import partial

import numpy as np

from coteach.quality.label_audit import LabelAudit
from coteach.report import tallies
from coteach.report.evidence import Agreement, Curve, Scored
from coteach.report.intervals import measure_agreement
from coteach.report.label_evidence import label_evidence
from coteach.runs.ledger import ranked
from coteach.runs.steps import FINAL, STAGE_ONE, STAGE_TWO
from orchestrator.config.trials import trial_settings
from orchestrator.execution.run import Run
from orchestrator.steps.ensemble import FinalModel
from orchestrator.steps.scoring import Scores
from trainables.inference.jobs import measure_kept_shares, score_kept_features

MAX_POINTS_PER_CURVE = 200
MAX_IMAGES_TO_SELECT_FROM = 100_000


def gather_evidence(run: Run, choice: FinalModel, audit: LabelAudit, scores: Scores) -> None:
    """Writes `evidence.json`."""
    classes, metric = len(run.manifest.classes), run.config.metric
    val, test = run.table.of("val"), run.table.of("test")
    val_N = val.labels_N
    on_val = {step: run.val_probabilities(record).argmax(1) for step, record in choice.best_of_step.items()}
    agreement: dict[Scored, Agreement] = {
        "val": measure_agreement(
            scores.rival_val_predictions | on_val | {FINAL: choice.val_predictions},
            val_N,
            metric,
            val.scenes_N,
        )
    }
    if scores.test_confidence is None:
        found_NC = choice.val_probabilities
        failures = tallies.failures("val", val_N, found_NC.argmax(1), found_NC.max(1), classes)
    else:
        test_N = test.labels_N
        agreement["test"] = measure_agreement(scores.test_predictions, test_N, metric, test.scenes_N)
        failures = tallies.failures(
            "test", test_N, scores.test_predictions[FINAL], scores.test_confidence, classes
        )

    curves, kept_shares = ([], None) if run.budget.overrun else _diagnose(run, choice)
    of_models = {"agreement": agreement, "failures": failures, "kept_shares": kept_shares, "curves": curves}
    label_evidence(run, audit, lambda: not run.budget.overrun).model_copy(update=of_models).save(
        run.folder.evidence
    )


def _diagnose(run: Run, choice: FinalModel) -> tuple[list[Curve], list[float | None] | None]:
    """The best trials' scores against k, and the share of each class that the best pair keeps."""
    config, shares = run.config, None
    nested = [
        r
        for r in ranked(run.ledger.trials(STAGE_ONE))
        if r.checkpoint and r.params["compression"] == "nested"
    ]
    records = {
        record.id: record for record in [*choice.best_of_step.values(), *nested[:1]] if not record.is_fitted
    }
    jobs = [
        partial(score_kept_features, run.checkpoint(x), run.data, config.metric) for x in records.values()
    ]
    of_members = run.do_all(jobs, "examining the networks")
    if pair := choice.best_of_step.get(STAGE_TWO):
        training = trial_settings(config, pair.params).training
        batch, steps = training.batch_size, training.max_steps_per_epoch
        images = min(MAX_IMAGES_TO_SELECT_FROM, batch * steps) if steps else MAX_IMAGES_TO_SELECT_FROM
        selection = images, batch // 2, pair.params["forget_rate"], config.stage_two.selection
        shares_C = run.do(
            partial(measure_kept_shares, run.checkpoint(pair), run.data, selection), "examining the pair"
        )
        shares = [None if np.isnan(share) else share for share in shares_C.tolist()]
    curves = []
    for record, (compression, scores_K) in zip(records.values(), of_members, strict=True):
        kept = record.best.kept_features[0]
        counts = sorted(
            {kept, *np.geomspace(1, len(scores_K), MAX_POINTS_PER_CURVE).round().astype(int).tolist()}
        )
        scores = {k: round(float(scores_K[k - 1]), 4) for k in counts}
        curves.append(Curve(trial=record.id, compression=compression, kept=kept, scores=scores))
    return curves, shares
