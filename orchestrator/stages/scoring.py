"""After every choice is made: the one look at the test split, the label audit, and the export."""

from dataclasses import dataclass
from typing import Any

import ray

from orchestrator.audit import estimate_noise_rate, write_label_issues
from orchestrator.errors import RunError, root_cause
from orchestrator.run import Run
from orchestrator.stages.ensemble import Choice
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
    """The work is done by Ray tasks, since the driver may sit on a small node."""
    run.terminal.say("Scoring and exporting the ensemble", style="bold")
    manifest = run.data.manifest
    worker = run.size_trials(2).worker
    others = {name: amount for name, amount in worker.items() if name not in ("CPU", "GPU")}
    predict = ray.remote(predict_split).options(
        num_cpus=worker["CPU"], num_gpus=worker.get("GPU", 0), resources=others
    )

    def start_predicting(ensemble: EnsembleSpec, split: SplitName) -> Any:
        return predict.remote(ensemble, run.data.folder, split, worker)

    with run.step("ensemble") as run_id, run.terminal.progress("Scoring", None):
        exporting = ray.remote(export_program).remote(choice.ensemble, manifest.stored_size)
        auditing = start_predicting(choice.ensemble, "train")
        tested = _rows(run, choice) if "test" in manifest.counts else {}
        testing = [start_predicting(ensemble, "test") for ensemble in tested.values()]
        try:
            (program, torch_version), on_train, *on_test = ray.get([exporting, auditing, *testing])
        except ray.exceptions.RayError as error:
            print(error)  # To the run's log.
            raise RunError(
                f"scoring failed ({root_cause(error)}). Details are in {run.folder.log}."
            ) from error

        train, val = run.data.split("train"), run.data.split("val")
        flagged = write_label_issues(run.folder.label_issues, train, manifest.classes, on_train)
        noise_rate = estimate_noise_rate(
            train.labels, on_train.labels, val.labels, choice.val_predictions, len(manifest.classes)
        )
        test_accuracy = {
            step: float((predictions.labels == run.data.split("test").labels).mean())
            for step, predictions in zip(tested, on_test, strict=True)
        }
        run.tracker.log(
            run_id,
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
