"""After every choice is made: the one look at the test split, the label audit, and the export."""

from dataclasses import dataclass
from functools import partial

from orchestrator.audit import estimate_noise_rate, write_label_issues
from orchestrator.run import Run
from orchestrator.stages.ensemble import Choice
from orchestrator.tasks import Job, explaining_failure, on_workers
from trainables.ray_adapter import export_program, predict_split
from trainables.shards import SplitName
from trainables.specs import EnsembleSpec


@dataclass(frozen=True)
class Scores:
    test_accuracy: dict[str, float]
    """Of each step's best trial, and of `final`. Empty without a test split."""
    noise_rate: float
    flagged: int
    program: bytes
    torch_version: str


def score_and_export(run: Run, choice: Choice) -> Scores:
    run.terminal.say("Scoring and exporting the ensemble", style="bold")
    manifest = run.data.manifest
    # Held-out images came with the training data, so they are audited too.
    audited: list[SplitName] = ["train"] if manifest.trusted_val else ["train", "val"]
    tested = _rows(run, choice) if "test" in manifest.counts else {}
    inputs = run.inputs, run.config.data.cache

    with run.step("ensemble"):
        with run.terminal.progress("Scoring", None), explaining_failure(run, "scoring"):
            jobs: list[Job] = [partial(export_program, choice.ensemble, manifest.stored_size, run.weights)]
            jobs += [partial(predict_split, choice.ensemble, *inputs, split) for split in audited]
            jobs += [partial(predict_split, ensemble, *inputs, "test") for ensemble in tested.values()]
            (program, torch_version), *predicted = (result for _, result in sorted(on_workers(run, jobs)))
            on_audited, on_test = predicted[: len(audited)], predicted[len(audited) :]

        splits = list(map(run.data.split, audited))
        flagged = write_label_issues(
            run.folder.label_issues, manifest.classes, list(zip(splits, on_audited, strict=True))
        )
        # Without trusted labels, the model's own errors cannot be told from wrong labels.
        noise_rate = 1 - choice.val_accuracy
        if manifest.trusted_val:
            val_labels, classes = run.data.split("val").labels, len(manifest.classes)
            noise_rate = estimate_noise_rate(
                splits[0].labels, on_audited[0].labels, val_labels, choice.val_predictions, classes
            )
        test_accuracy = {
            step: float((predictions.labels == run.data.split("test").labels).mean())
            for step, predictions in zip(tested, on_test, strict=True)
        }
        run.tracker.log(
            "ensemble",
            params={record.id: record.checkpoint for record in choice.trials},
            metrics={
                "temperature": choice.ensemble.temperature,
                "val_accuracy": choice.val_accuracy,
                "cross_fitted_val_accuracy": choice.cross_fitted_accuracy,
            },
        )
    return Scores(test_accuracy, noise_rate, flagged, program, torch_version)


def _rows(run: Run, choice: Choice) -> dict[str, EnsembleSpec]:
    rows = {step: EnsembleSpec(checkpoints={run.checkpoint(r): 1}) for step, r in choice.best_of_step.items()}
    return rows | {"final": choice.ensemble}
