"""The driver's CPU for each epoch of a trial, with many trials at once.

    python -m benchmarks.driver_load [--at-once 32] [--epochs 50] [--store s3] [--report-seconds 0]

Ray, Tune, Optuna, ASHA, the ledger, the storage and MLflow are real. The trials are stand-ins that sleep
through each epoch and write small files.
The first wave waits until every actor has started, and is not measured.
"""

import os
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import typer

from coteach.core.files import write_array
from coteach.runs.ledger import EpochResult, checkpoint_file, val_probabilities_file
from trainables.engine.trial import run_trial
from trainables.ray_adapter import STARTED, as_message
from trainables.specs import TrialSpec

EPOCH_SECONDS = 0.5
ROLL_CALL, ACTORS = "STAND_IN_ROLL_CALL", "STAND_IN_ACTORS"


@dataclass(frozen=True)
class SleptEpoch:
    result: EpochResult
    spec: TrialSpec

    def save(self) -> None:
        for file in checkpoint_file, val_probabilities_file:
            write_array(file(self.spec.folder, self.result.epoch), np.zeros(1000))


class SleepingLoop:
    def __init__(self, spec: TrialSpec) -> None:
        self.spec, self.epochs, self.best_val_accuracy = spec, spec.epochs, 0.0
        self.group = SimpleNamespace(leads=True, size=1)

    def unsaved_epochs(self) -> Iterator[SleptEpoch]:
        random, epoch = np.random.default_rng(self.spec.seed), self.spec.epochs_done
        ceiling = random.uniform(0.5, 0.9)
        while (epoch := epoch + 1) <= self.epochs:
            time.sleep(EPOCH_SECONDS)
            score = ceiling * epoch / (epoch + 3) + random.uniform(0, 0.02)
            self.best_val_accuracy = max(self.best_val_accuracy, score)
            result = EpochResult(
                epoch=epoch,
                train_loss=1 - score,
                val_accuracy=score,
                best_val_accuracy=self.best_val_accuracy,
                learning_rate=self.spec.learning_rate,
                kept_features=(1,),
                seconds=EPOCH_SECONDS,
            )
            yield SleptEpoch(result, self.spec)


def sleep_in_actor(config: dict[str, Any]) -> None:
    from ray import tune

    tune.report({STARTED: (socket.gethostname(), os.getpid())})
    loop: Any = SleepingLoop(TrialSpec.model_validate_json(config["trial"]))
    _wait_for_all_actors(Path(os.environ[ROLL_CALL]), int(os.environ[ACTORS]), loop.epochs * EPOCH_SECONDS)
    run_trial(loop, lambda *results: tune.report(as_message(results)))


def _wait_for_all_actors(roll_call: Path, actors: int, trial_seconds: float) -> None:
    """Tune would otherwise give most trials to the first few. They then set off one by one."""
    if (answer := roll_call / str(os.getpid())).exists():
        return
    answer.touch()
    place = len([*roll_call.iterdir()])
    while len([*roll_call.iterdir()]) < actors:
        time.sleep(1)
    time.sleep(trial_seconds * place / actors)


def main(
    at_once: int = 32,
    waves: int = 4,
    epochs: int = 50,
    store: str = "disk",
    mlflow: str = "server",
    report_seconds: float = 10,
) -> None:
    """The store is disk or s3, and MLflow is a server or sqlite, which is written by the driver itself."""
    from benchmarks import driver_load, loopback
    from benchmarks.open_run import open_run
    from orchestrator.steps.stage_one import stage_one_plan
    from orchestrator.sweep import tuning
    from orchestrator.sweep.recorder import Recorder

    marks: list[tuple[float, float, int]] = []
    end = Recorder.end

    def end_and_mark(recorder: Recorder, *arguments: Any) -> None:
        end(recorder, *arguments)
        done = sum(len(record.epochs) for record in recorder.records)
        marks.append((time.process_time(), time.monotonic(), done))

    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        settings: dict[str, Any] = {"stage_one.trials": at_once * waves, "stage_one.epochs": epochs}
        settings |= {"resources.max_concurrent_trials": at_once, "speed.report_seconds": report_seconds}
        servers = stack.enter_context(loopback.Servers())
        os.environ.update(loopback.NO_OUTSIDE_CONTACT)
        if store == "s3":
            settings["out"] = f"s3://runs/load?{servers.start_s3('runs')}"
        if mlflow == "server":
            servers.start_mlflow()
            servers.wait_for_mlflow()
            settings["tracking_uri"] = servers.tracking_uri
        cluster = {"RAY_OVERRIDE_RESOURCES": f'{{"CPU": {at_once}}}', ACTORS: str(at_once)}
        stack.enter_context(mock.patch.dict(os.environ, cluster | {ROLL_CALL: tempfile.mkdtemp(dir=scratch)}))
        stack.enter_context(mock.patch.object(tuning, "run_in_actor", driver_load.sleep_in_actor))
        stack.enter_context(mock.patch.object(Recorder, "end", end_and_mark))
        with open_run(scratch, settings) as run:
            tuning.run_sweep(run, stage_one_plan(run))
            run.tracker.outbox.flush(600)
            marks.append((time.process_time(), *marks[-1][1:]))

    cpu, seconds, done = np.subtract(marks[-1], marks[at_once - 1])
    trials = at_once * (waves - 1)
    print(f"{done:.0f} epochs of {trials} trials in {seconds:.0f} s, with {cpu:.1f} s of the driver's CPU")
    print(f"{EPOCH_SECONDS * done / seconds:.0f} trials were training, on average")
    print(f"{1000 * cpu / done:.2f} ms an epoch: a core would serve {EPOCH_SECONDS * done / cpu:.0f} trials")


if __name__ == "__main__":
    typer.run(main)
