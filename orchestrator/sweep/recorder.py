"""The life of a sweep's trials: each event goes to the ledger, the disk, MLflow and the terminal."""

import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

from orchestrator.run import Run
from orchestrator.sweep.ledger import TrialRecord, TrialState, ranked
from orchestrator.sweep.plan import SweepPlan
from orchestrator.tracking.trials import TrialRuns
from search_spaces.stages import Params
from trainables.specs import EpochResult, TrialSpec, checkpoint_file, val_probabilities_file


class Recorder:
    """Trials are known here by Tune's ids."""

    def __init__(self, run: Run, plan: SweepPlan, step_run_id: str, advance: Callable[[int], None]) -> None:
        self.run, self.plan = run, plan
        self.records: dict[str, TrialRecord] = {}
        self._specs: dict[str, TrialSpec] = {}
        self._stop_after: dict[str, int] = {}
        self._mlflow = TrialRuns(run.tracker, step_run_id)
        self._advance = advance

    def begin(self, tune_id: str, params: Params) -> TrialSpec:
        config, plan, number = self.run.config, self.plan, len(self.records)
        entropy = [config.seed, zlib.crc32(plan.step.encode()), number]
        record = self.records[tune_id] = TrialRecord(
            id=f"{plan.step}-{number:03d}",
            step=plan.step,
            number=number,
            params=params,
            seed=int(np.random.SeedSequence(entropy).generate_state(1)[0]),
            parents={parent.id: parent.checkpoint for parent in plan.parents(params)},
        )
        spec = self._specs[tune_id] = TrialSpec(
            data=self.run.inputs,
            folder=self.run.folder.trials / record.id,
            method=plan.method(params),
            seed=record.seed,
            epochs=plan.epochs,
            learning_rate=params["learning_rate"],
            schedule=plan.schedule,
            training=config.training,
            augmentation=config.augmentation,
            subset=plan.subset,
        )
        record.mlflow_run_id = self._mlflow.start(record, spec, self.run.data.manifest.fingerprint)
        self.run.ledger.save(record)
        spec.folder.mkdir(parents=True, exist_ok=True)
        return spec

    def stop_after(self, tune_id: str, epoch: int) -> None:
        """Ask a trial to end by itself. One that Tune killed would leak its Ray Train workers."""
        self._stop_after[tune_id] = epoch
        self._specs[tune_id].stop_file.touch()

    def counts(self, tune_id: str, epoch: int) -> bool:
        """A Ray Train worker can finish another epoch before it sees the request to stop."""
        return epoch <= self._stop_after.get(tune_id, epoch)

    def add_epoch(self, tune_id: str, result: EpochResult) -> None:
        record, folder = self.records[tune_id], self._specs[tune_id].folder
        previous = {record.best.epoch, record.epochs[-1].epoch} if record.epochs else set()
        record.epochs.append(result)
        record.checkpoint = self._relative(checkpoint_file(folder, record.best.epoch))
        record.val_probabilities = self._relative(val_probabilities_file(folder, record.best.epoch))
        self.run.ledger.save(record)
        for epoch in previous - {record.best.epoch}:
            checkpoint_file(folder, epoch).unlink()
            val_probabilities_file(folder, epoch).unlink()
        self._mlflow.add_epoch(record)
        self._advance(1)

    def diverge(self, tune_id: str, reason: str) -> None:
        if tune_id not in self._stop_after:
            self.records[tune_id].error = reason

    def outcome(self, tune_id: str) -> TrialState:
        """The state that a trial is in once it has returned without raising."""
        if self.records[tune_id].error:
            return "diverged"
        return "stopped" if tune_id in self._stop_after else "finished"

    def end(self, tune_id: str, failure: str | None = None) -> None:
        record = self.records[tune_id]
        record.state = "failed" if failure else self.outcome(tune_id)
        record.error = failure or record.error
        if record.error:
            record.checkpoint = record.val_probabilities = None
        self._tidy(record)
        for outranked in ranked(self.records.values())[self.plan.keep :]:
            if outranked.checkpoint:
                outranked.checkpoint = None
                self._tidy(outranked)
        self._mlflow.end(record)
        self._advance(self.plan.epochs - len(record.epochs))
        self.run.terminal.say(describe(record, self.plan.epochs))

    def abandon(self) -> None:
        """Close the MLflow runs of the trials that an interruption cut short."""
        for record in self.records.values():
            if record.state == "running":
                self._mlflow.end(record)

    def _tidy(self, record: TrialRecord) -> None:
        """Save the record, then delete the files that it no longer names."""
        self.run.ledger.save(record)
        for file in (self.run.folder.trials / record.id).iterdir():
            if file.is_file() and self._relative(file) not in (record.checkpoint, record.val_probabilities):
                file.unlink()

    def _relative(self, file: Path) -> str:
        return file.relative_to(self.run.folder.path).as_posix()


def describe(record: TrialRecord, epochs: int) -> str:
    """One line about a trial that has ended."""
    short = {"compression": "", "learning_rate": "lr=", "mixup_alpha": "mixup=", "forget_rate": "forget="}
    params = " ".join(
        short.get(key, f"{key}=") + (value if isinstance(value, str) else f"{value:.3g}")
        for key, value in record.params.items()
    )
    if record.error:
        return f"  {record.id}  {record.state}: {record.error}  ({params})"
    stopped = f"  (stopped at epoch {len(record.epochs)} of {epochs})" if record.state == "stopped" else ""
    return f"  {record.id}  val {record.best.val_accuracy:6.1%}  {params}{stopped}"
