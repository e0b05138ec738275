"""The last step: the run's summary and report, which also go to MLflow."""

import tempfile
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from label_quality.metrics import score
from orchestrator.errors import root_cause
from orchestrator.execution.run import Run
from orchestrator.ingest.findings import FINDINGS_FILE, Findings
from orchestrator.ingest.readers import demo
from orchestrator.report.building import write_report
from orchestrator.report.studies import save_studies
from orchestrator.runs.ledger import TrialRecord
from orchestrator.runs.stored_run import StoredRun
from orchestrator.runs.summary import TITLES, RegisteredModel, Result, Summary
from orchestrator.stages.audit import IN_SAMPLE
from orchestrator.stages.ensemble import Choice
from orchestrator.stages.relabel import round_name
from orchestrator.stages.scoring import TRUSTED_ONLY, Scores
from orchestrator.tracking.tracker import PARENT


@contextmanager
def without_failing(run: Run, part: str, loss: str) -> Iterator[None]:
    """A fault in the report would recur in every resume, and keep a run with a model from ever finishing."""
    run.folder.state.notes.pop(part, None)
    try:
        yield
    except OSError:  # Once the storage is mended, a resume loses nothing.
        raise
    except Exception as error:
        run.folder.check_claim()
        traceback.print_exc()
        run.folder.state.notes[part] = f"{loss}: {root_cause(error)}. The run's log has the details."


def conclude(
    run: Run, choice: Choice, scores: Scores, model: RegisteredModel, warnings: list[str], seconds: float
) -> Summary:
    manifest, folder = run.data.manifest, run.folder
    rounds = sum(bool(run.ledger.trials(round_name(n + 1))) for n in range(run.config.relabel.rounds))

    def result(row: str, on_val: np.ndarray | None = None, trials: Sequence[TrialRecord] = ()) -> Result:
        labels = run.data.split("val").labels
        return Result(
            val_accuracy=None if on_val is None else score(on_val, labels),
            val_balanced_accuracy=None if on_val is None else score(on_val, labels, "balanced_accuracy"),
            test_accuracy=scores.test_accuracy.get(row),
            test_balanced_accuracy=scores.test_balanced_accuracy.get(row),
            trials=[record.id for record in trials],
        )

    results = {step: result(step) for step in TITLES if step != "relabel" or rounds}
    for step, record in choice.best_of_step.items():
        results[step] = result(step, run.val_probabilities(record).argmax(1), [record])
    results["final"] = result("final", choice.val_predictions, choice.trials)
    notes = [demo.DESCRIPTION] if run.config.data.train is None else []
    notes += [
        f"{TITLES[step]} gave no model, because training diverged. Try a lower learning rate."
        for step, row in results.items()
        if not row.trials and (step == "relabel" or run.ledger.trials(step))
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
        trials={step: len(run.ledger.trials(step)) for step in ("stage_one", "stage_two")},
        results=results,
        best_step=choice.best_step,
        trusted_val=manifest.trusted_val,
        warnings=warnings + Findings.read(run.data.folder / FINDINGS_FILE).warnings(),
        notes=notes + choice.explain(),
        metric=run.config.metric,
        cross_fitted_val_score=choice.cross_fitted_accuracy,
        relabel_rounds=rounds,
        unlabelled=manifest.unlabelled if rounds else 0,
        audit_is_out_of_fold=scores.audit_is_out_of_fold,
        trusted_only=result(TRUSTED_ONLY) if TRUSTED_ONLY in scores.test_accuracy else None,
    )
    metrics = {
        f"{step}.{name}": value
        for step, row in results.items()
        for name, value in row.model_dump(exclude={"trials"}, exclude_none=True).items()
    }
    with without_failing(run, "report", "There is no report"):
        save_studies(stored := StoredRun(folder), summary.metric)
        write_report(stored, summary)
    if fault := folder.state.notes.get("report"):
        summary.notes.append(fault)
    tracker = run.tracker
    tracker.log(PARENT, metrics=metrics | {"noise_rate": summary.noise_rate, "seconds": seconds})
    with tempfile.TemporaryDirectory() as scratch:
        for file in (
            folder.config,
            folder.label_issues,
            folder.noise_matrix,
            folder.skipped,
            folder.report,
            folder.studies,
        ):
            if file.exists():
                Path(scratch, file.name).write_bytes(file.read_bytes())
        summary.save(Path(scratch, folder.summary.name))
        tracker.outbox.insist(lambda: tracker.client.log_artifacts(tracker.run_id, scratch))
    return summary
