"""The last step: the run's summary and report, which also go to MLflow."""

import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from coteach.auditing.label_issues import of_training_images
from coteach.auditing.splitting import count_scenes
from coteach.auditing.views import view_weights
from coteach.data.readers import demo
from coteach.quality.label_audit import LabelAudit
from coteach.quality.metrics import score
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
from orchestrator.steps.scoring import Scores
from orchestrator.sweep.studies import save_studies
from orchestrator.tracking.tracker import PARENT


def conclude(
    run: Run, choice: FinalModel, audit: LabelAudit, scores: Scores, model: RegisteredModel, started: float
) -> Summary:
    """`started` is a time of `perf_counter`, moved back by the steps that earlier drivers finished."""
    manifest, folder, seconds = run.manifest, run.folder, time.perf_counter() - started
    stored = StoredRun(folder)
    rounds = sum(sweep.startswith(RELABEL) for sweep in stored.trials)
    swept = {*stored.trials, *[RELABEL] * rounds}

    def result(row: str, on_val: np.ndarray | None = None, trials: Sequence[TrialRecord] = ()) -> Result:
        labels = run.val_labels_N
        return Result(
            val_accuracy=None if on_val is None else score(on_val, labels),
            val_balanced_accuracy=None if on_val is None else score(on_val, labels, "balanced_accuracy"),
            test_accuracy=scores.test_accuracy.get(row),
            test_balanced_accuracy=scores.test_balanced_accuracy.get(row),
            trials=[record.id for record in trials],
        )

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
        flagged=int(of_training_images(run.table, audit)[1].is_flagged_N.sum()),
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
        trusted_only=result(RIVAL) if RIVAL in scores.test_accuracy else None,
        with_trusted=result(POOLED, scores.rival_val_predictions[POOLED])
        if scores.rival_val_predictions
        else None,
        noise_range=audit.noise_range,
        noise_range_level=audit.noise_range and LEVEL,
        scenes=count_scenes(run.table),
        views=view_weights(run),
    )
    metrics = {
        f"{step}.{name}": value
        for step, row in (summary.rivals | results).items()
        for name, value in row.model_dump(exclude={"trials"}, exclude_none=True).items()
    }
    with run.without_failing("report", "There is no report"):
        save_studies(stored, summary.metric)
        report_run(stored, summary)
    if fault := folder.record.notes.get("report"):
        summary.notes.append(fault)
    tracker = run.tracker
    metrics |= dict(zip(("noise_rate.low", "noise_rate.high"), summary.noise_range or (), strict=False))
    tracker.log(PARENT, metrics=metrics | {"noise_rate": summary.noise_rate, "seconds": seconds})
    with tempfile.TemporaryDirectory() as scratch:
        tables = folder.label_issues, folder.noise_matrix, folder.skipped, folder.annotators
        for file in folder.config, *tables, folder.report, folder.studies:
            if file.exists():
                Path(scratch, file.name).write_bytes(file.read_bytes())
        summary.save(Path(scratch, folder.summary.name))
        tracker.outbox.insist(lambda: tracker.client.log_artifacts(tracker.run_id, scratch))
    return summary
