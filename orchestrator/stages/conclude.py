"""The last step: the run's summary, in its folder and in MLflow."""

from orchestrator.ingest import demo
from orchestrator.run import Run
from orchestrator.stages.ensemble import Choice
from orchestrator.stages.scoring import Scores
from orchestrator.summary import RegisteredModel, Result, Summary


def conclude(run: Run, choice: Choice, scores: Scores, model: RegisteredModel, seconds: float) -> None:
    manifest, folder = run.data.manifest, run.folder
    summary = Summary(
        classes=manifest.classes,
        counts={"train": 0, "val": 0, "test": 0} | manifest.counts,
        seconds=round(seconds, 1),
        noise_rate=scores.noise_rate,
        flagged=scores.flagged,
        model=model,
        trials={step: len(run.ledger.trials(step)) for step in ("stage_one", "stage_two")},
        results={
            row: Result(
                val_accuracy=record.best.val_accuracy,
                test_accuracy=scores.test_accuracy.get(record.step),
                trial=record.id,
            )
            for row, record in (choice.best_of_step | {"final": choice.final}).items()
        },
        chosen_step=choice.final.step,
        notes=([demo.DESCRIPTION] if run.config.data.train is None else []) + [explain_choice(choice)],
    )
    metrics = {
        f"{step}.{name}": value
        for step, result in summary.results.items()
        for name, value in result.model_dump(exclude={"trial"}, exclude_none=True).items()
    }
    tracker = run.tracker
    tracker.log(tracker.run_id, metrics=metrics | {"noise_rate": summary.noise_rate, "seconds": seconds})
    tracker.client.log_artifact(tracker.run_id, folder.config)
    tracker.client.log_artifact(tracker.run_id, folder.label_issues)
    tracker.client.log_text(tracker.run_id, summary.model_dump_json(indent=1), folder.summary.name)
    # Last, because this file marks the run as finished.
    summary.save(folder.summary)


def explain_choice(choice: Choice) -> str:
    steps = list(choice.best_of_step)
    later = " and ".join(steps[steps.index(choice.final.step) + 1 :]).replace("_", " ")
    if not later:
        return f"The final model is {choice.final.id}, the best on validation."
    return f"{later.capitalize()} did not beat {choice.final.id} on validation, so the earlier model wins."
