"""The last step: the run's summary and report, which also go to MLflow."""

import time
from collections.abc import Sequence

import numpy as np

from coteach.auditing.label_issues import counts_of
from coteach.auditing.splitting import count_scenes
from coteach.auditing.views import view_weights
from coteach.data.readers import demo
from coteach.quality.label_audit import LabelAudit
from coteach.quality.noise_range import LEVEL
from coteach.quality.statements import audit_warnings
from coteach.runs.ledger import TrialRecord
from coteach.runs.steps import FINAL, RELABEL, RESULT_TITLES, STAGE_ONE, STAGE_TWO, TEACHER
from coteach.runs.stored_run import StoredRun
from coteach.runs.summary import POOLED, RIVAL, RegisteredModel, Result, Summary
from orchestrator.execution.run import Run
from orchestrator.reporting import report_run
from orchestrator.steps.audit import IN_SAMPLE
from orchestrator.steps.ensemble import FinalModel
from orchestrator.steps.publishing import publish_results
from orchestrator.steps.results import class_scores, result_of
from orchestrator.steps.scoring import Scores
from orchestrator.sweep.studies import save_studies


def conclude(
    run: Run, choice: FinalModel, audit: LabelAudit, scores: Scores, model: RegisteredModel, started: float
) -> Summary:
    """`started` is a time of `perf_counter`, moved back by the steps that earlier drivers finished."""
    manifest, folder, seconds = run.manifest, run.folder, time.perf_counter() - started
    stored = StoredRun(folder)
    rounds = sum(sweep.startswith(RELABEL) for sweep in stored.trials)
    swept = {*stored.trials, *[RELABEL] * rounds}

    val_N, test_N = run.val_labels_N, run.table.of("test").labels_N

    def result(row: str, on_val: np.ndarray | None = None, trials: Sequence[TrialRecord] = ()) -> Result:
        return result_of({"val": (on_val, val_N), "test": (scores.test_predictions.get(row), test_N)}, trials)

    per_class = {"val": class_scores(choice.cross_fitted_predictions, val_N, manifest.classes)}
    if len(test_N):
        per_class["test"] = class_scores(scores.test_predictions[FINAL], test_N, manifest.classes)
    left_out = {TEACHER, RELABEL} - swept - choice.best_of_step.keys()
    results = {step: result(step) for step in RESULT_TITLES if step not in left_out}
    for step, record in choice.best_of_step.items():
        results[step] = result(step, run.val_probabilities(record).argmax(1), [record])
    results[FINAL] = result(FINAL, choice.val_predictions, choice.trials)
    notes = [demo.DESCRIPTION] if run.config.data.train is None else []
    notes += [
        f"{RESULT_TITLES[step]} gave no model, because training diverged. Try a lower learning rate."
        for step, row in results.items()
        if not row.trials and step in swept
    ]
    notes += folder.record.notes.values()
    if not audit.is_out_of_fold:
        notes.append(IN_SAMPLE)
    if run.budget.overrun >= 1:
        notes.append(f"The run went {run.budget.overrun:.0f} s over its time budget, to end with a model.")
    summary = Summary(
        classes=manifest.classes,
        counts={"train": 0, "val": 0, "test": 0} | manifest.counts,
        seconds=round(seconds, 1),
        noise_rate=audit.rate,
        **counts_of(run.table, audit),
        model=model,
        trials={step: len(run.ledger.trials(step)) for step in (STAGE_ONE, STAGE_TWO)},
        results=results,
        best_step=choice.best_step,
        trusted_val=manifest.trusted_val,
        warnings=run.dataset.warnings + run.findings.warnings() + audit_warnings(audit.noise_range),
        notes=notes + choice.explain(),
        metric=run.config.metric,
        cross_fitted_val_score=choice.cross_fitted_accuracy,
        relabel_rounds=rounds,
        unlabelled=manifest.unlabelled if rounds else 0,
        audit_is_out_of_fold=audit.is_out_of_fold,
        trusted_only=result(RIVAL) if RIVAL in scores.test_predictions else None,
        with_trusted=result(POOLED, scores.rival_val_predictions[POOLED])
        if scores.rival_val_predictions
        else None,
        noise_range=audit.noise_range,
        noise_range_level=audit.noise_range and LEVEL,
        scenes=count_scenes(run.table),
        views=view_weights(run),
        per_class=per_class,
    )
    with run.without_failing("report", "There is no report"):
        save_studies(stored, summary.metric)
        report_run(stored, summary)
    if fault := folder.record.notes.get("report"):
        summary.notes.append(fault)
    publish_results(run, summary)
    return summary
