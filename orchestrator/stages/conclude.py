"""The last step: the run's summary, in its folder and in MLflow."""

from orchestrator.ingest.findings import FINDINGS_FILE, Findings
from orchestrator.ingest.readers import demo
from orchestrator.run import Run
from orchestrator.stages.ensemble import Choice
from orchestrator.stages.scoring import Scores
from orchestrator.summary import TITLES, RegisteredModel, Result, Summary


def conclude(
    run: Run, choice: Choice, scores: Scores, model: RegisteredModel, warnings: list[str], seconds: float
) -> None:
    manifest, folder = run.data.manifest, run.folder
    rows: dict[str, tuple[float | None, list[str]]] = dict.fromkeys(TITLES, (None, []))
    rows |= {step: (record.best.val_accuracy, [record.id]) for step, record in choice.best_of_step.items()}
    rows["final"] = choice.val_accuracy, [record.id for record in choice.trials]
    notes = [demo.DESCRIPTION] if run.config.data.train is None else []
    notes += [
        f"{TITLES[step]} gave no model, because training diverged. Try a lower learning rate."
        for step, (_, trials) in rows.items()
        if not trials
    ]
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
    tracker.log(tracker.run_id, metrics=metrics | {"noise_rate": summary.noise_rate, "seconds": seconds})
    for file in folder.config, folder.label_issues, folder.skipped:
        tracker.client.log_artifact(tracker.run_id, file)
    tracker.client.log_text(tracker.run_id, summary.model_dump_json(indent=1), folder.summary.name)
    # Last, because this file marks the run as finished.
    summary.save(folder.summary)
