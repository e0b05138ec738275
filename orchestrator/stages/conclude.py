"""The last step: the run's summary, which also goes to MLflow."""

import tempfile
from pathlib import Path

from orchestrator.ingest.findings import FINDINGS_FILE, Findings
from orchestrator.ingest.readers import demo
from orchestrator.run import Run
from orchestrator.stages.ensemble import Choice
from orchestrator.stages.scoring import Scores
from orchestrator.summary import TITLES, RegisteredModel, Result, Summary
from orchestrator.tracking.tracker import PARENT


def conclude(
    run: Run, choice: Choice, scores: Scores, model: RegisteredModel, warnings: list[str], seconds: float
) -> Summary:
    manifest, folder = run.data.manifest, run.folder
    rows: dict[str, tuple[float | None, list[str]]] = dict.fromkeys(TITLES, (None, []))
    rows |= {step: (record.best.val_accuracy, [record.id]) for step, record in choice.best_of_step.items()}
    rows["final"] = choice.val_accuracy, [record.id for record in choice.trials]
    notes = [demo.DESCRIPTION] if run.config.data.train is None else []
    notes += [
        f"{TITLES[step]} gave no model, because training diverged. Try a lower learning rate."
        for step, (_, trials) in rows.items()
        if not trials and run.ledger.trials(step)
    ]
    notes += folder.state.notes.values()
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
        results={
            row: Result(val_accuracy=accuracy, test_accuracy=scores.test_accuracy.get(row), trials=trials)
            for row, (accuracy, trials) in rows.items()
        },
        best_step=choice.best_step,
        trusted_val=manifest.trusted_val,
        warnings=warnings + Findings.read(run.data.folder / FINDINGS_FILE).warnings(),
        notes=notes + choice.explain(),
    )
    metrics = {
        f"{step}.{name}": value
        for step, result in summary.results.items()
        for name, value in result.model_dump(exclude={"trials"}, exclude_none=True).items()
    }
    tracker = run.tracker
    tracker.log(PARENT, metrics=metrics | {"noise_rate": summary.noise_rate, "seconds": seconds})
    with tempfile.TemporaryDirectory() as scratch:
        for file in folder.config, folder.label_issues, folder.skipped:
            Path(scratch, file.name).write_bytes(file.read_bytes())
        summary.save(Path(scratch, folder.summary.name))
        tracker.outbox.insist(lambda: tracker.client.log_artifacts(tracker.run_id, scratch))
    return summary
