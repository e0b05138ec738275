"""The last step: the run's summary and report, which also go to MLflow."""

import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from coteach.data.dataset import Dataset
from coteach.data.findings import FINDINGS_FILE, Findings
from coteach.data.readers import demo
from coteach.quality.metrics import score
from coteach.quality.noise_range import LEVEL
from coteach.quality.statements import audit_warnings
from coteach.report.building import write_report
from coteach.runs.ledger import TrialRecord
from coteach.runs.steps import FINAL, RELABEL, STAGE_ONE, STAGE_TWO, STEPS, result_titles
from coteach.runs.stored_run import StoredRun
from coteach.runs.summary import POOLED, RIVAL, RegisteredModel, Result, Summary
from orchestrator.execution.run import Run
from orchestrator.execution.tasks import without_failing
from orchestrator.steps.audit import IN_SAMPLE
from orchestrator.steps.ensemble import Choice
from orchestrator.steps.scoring import Scores
from orchestrator.sweep.studies import save_studies
from orchestrator.tracking.tracker import PARENT


def conclude(
    run: Run, choice: Choice, scores: Scores, model: RegisteredModel, dataset: Dataset, started: float
) -> Summary:
    """`started` is a time of `perf_counter`, moved back by the steps that earlier drivers finished."""
    manifest, folder, seconds = run.data.manifest, run.folder, time.perf_counter() - started
    stored = StoredRun(folder)
    sweeps = {
        step.name: [part.name for part in step.parts(run.config) if part.name in stored.trials]
        for step in STEPS
    }
    rounds, titles = len(sweeps[RELABEL]), result_titles()

    def result(row: str, on_val: np.ndarray | None = None, trials: Sequence[TrialRecord] = ()) -> Result:
        labels = run.data.split("val").labels
        return Result(
            val_accuracy=None if on_val is None else score(on_val, labels),
            val_balanced_accuracy=None if on_val is None else score(on_val, labels, "balanced_accuracy"),
            test_accuracy=scores.test_accuracy.get(row),
            test_balanced_accuracy=scores.test_balanced_accuracy.get(row),
            trials=[record.id for record in trials],
        )

    left_out = [
        step.name
        for step in STEPS
        if step.is_optional and not (sweeps[step.name] or step.name in choice.best_of_step)
    ]
    results = {step: result(step) for step in titles if step not in left_out}
    for step, record in choice.best_of_step.items():
        results[step] = result(step, run.val_probabilities(record).argmax(1), [record])
    results[FINAL] = result(FINAL, choice.val_predictions, choice.trials)
    notes = [demo.DESCRIPTION] if run.config.data.train is None else []
    notes += [
        f"{titles[step]} gave no model, because training diverged. Try a lower learning rate."
        for step, row in results.items()
        if not row.trials and sweeps[step]
    ]
    notes += folder.state.notes.values()
    if not scores.audit_is_out_of_fold:
        notes.append(IN_SAMPLE)
    if run.budget.overrun >= 1:
        notes.append(f"The run went {run.budget.overrun:.0f} s over its time budget, to end with a model.")
    summary = Summary(
        classes=manifest.classes,
        counts={"train": 0, "val": 0, "test": 0} | manifest.counts,
        seconds=round(seconds, 1),
        noise_rate=scores.noise_rate,
        flagged=scores.flagged,
        model=model,
        trials={step: len(run.ledger.trials(step)) for step in (STAGE_ONE, STAGE_TWO)},
        results=results,
        best_step=choice.best_step,
        trusted_val=manifest.trusted_val,
        warnings=dataset.warnings
        + Findings.read(run.data.folder / FINDINGS_FILE).warnings()
        + audit_warnings(scores.noise_range),
        notes=notes + choice.explain(),
        metric=run.config.metric,
        cross_fitted_val_score=choice.cross_fitted_accuracy,
        relabel_rounds=rounds,
        unlabelled=manifest.unlabelled if rounds else 0,
        audit_is_out_of_fold=scores.audit_is_out_of_fold,
        trusted_only=result(RIVAL) if RIVAL in scores.test_accuracy else None,
        with_trusted=result(POOLED, scores.rival_val_predictions[POOLED])
        if scores.rival_val_predictions
        else None,
        noise_range=scores.noise_range,
        noise_range_level=scores.noise_range and LEVEL,
        scenes=run.inspected.scenes,
    )
    metrics = {
        f"{step}.{name}": value
        for step, row in (summary.rivals | results).items()
        for name, value in row.model_dump(exclude={"trials"}, exclude_none=True).items()
    }
    with without_failing(run, "report", "There is no report"):
        save_studies(stored, summary.metric)
        write_report(stored, summary)
    if fault := folder.state.notes.get("report"):
        summary.notes.append(fault)
    tracker = run.tracker
    metrics |= dict(zip(("noise_rate.low", "noise_rate.high"), summary.noise_range or (), strict=False))
    tracker.log(PARENT, metrics=metrics | {"noise_rate": summary.noise_rate, "seconds": seconds})
    with tempfile.TemporaryDirectory() as scratch:
        for file in (
            folder.config,
            folder.label_issues,
            folder.noise_matrix,
            folder.skipped,
            folder.annotators,
            folder.report,
            folder.studies,
        ):
            if file.exists():
                Path(scratch, file.name).write_bytes(file.read_bytes())
        summary.save(Path(scratch, folder.summary.name))
        tracker.outbox.insist(lambda: tracker.client.log_artifacts(tracker.run_id, scratch))
    return summary
