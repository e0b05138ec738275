"""The life of a step's trials: each event goes to the ledger, the storage, MLflow and the terminal.

The ledger is written first, and files are deleted only after it has stopped naming them. So wherever the
driver is killed, the next one finds every file that the ledger needs, and clears away the rest.
"""

import math
import zlib
from collections.abc import Callable

import numpy as np

from coteach.core.files import write_atomically
from coteach.core.storage import Location, files_in, remove_folder
from coteach.runs.ledger import (
    EpochResult,
    Start,
    TrialRecord,
    TrialState,
    checkpoint_file,
    ranked,
    trial_id,
    val_probabilities_file,
)
from orchestrator.config.trials import trial_settings
from orchestrator.execution.run import Run
from orchestrator.sweep.damage import needed_files
from orchestrator.sweep.plan import SweepPlan
from orchestrator.tracking.trials import TrialRuns
from search_spaces.space import Params
from trainables.specs import LIMIT_FILE, Reporting, TrialSpec

REPORTS_PER_BUDGET = 200
MIN_BATCH_SIZE = 8
# A few epochs at the full rate would undo more than they could restore.
WARM_RATE_SHARE = 0.5
# Two good epochs disagree on about this share of the images.
DISAGREEMENT = 0.05


class Recorder:
    def __init__(
        self, run: Run, plan: SweepPlan, advance: Callable[[int], None] = lambda epochs: None
    ) -> None:
        self.run, self.plan = run, plan
        self.records = run.ledger.trials(plan.step)
        self.is_reopened = plan.step in run.folder.record.reopened
        """Later steps may rest on its trials, so it then starts no new one and drops no weights."""
        shared = {
            "epochs": plan.epochs,
            "dataset.fingerprint": run.tracker.data_fingerprint,
            "dataset.subset": plan.subset or "all",
        }
        self._mlflow = TrialRuns(run.tracker, shared)
        self._advance = advance

    def catch_up(self) -> None:
        """Finish whatever an earlier driver was doing when it ended."""
        for record in self.records:
            self._advance(len(record.epochs) if record.state == "running" else self.plan.epochs)
            if record.state == "running" and not self.has_epochs_left(record):
                self.end(record)
            if record.params:
                self._mlflow.mirror(record)
        if self.plan.step not in self.run.folder.record.finished_steps:
            self._drop_outranked()
            for record in self.records:
                self._tidy(record)

    def retry_failures(self) -> None:
        """Begin again those that failed before any epoch, or all if all did. The cause may be mended."""
        none_worked = all(record.error for record in self.records)
        for record in self.records:
            if record.state == "failed" and (none_worked or not record.epochs):
                record.state, record.error, record.epochs = "running", None, []
                record.stop_after = record.shortened_to = None
                self._save(record)

    def seed(self, number: int) -> int:
        entropy = [self.run.config.seed, zlib.crc32(self.plan.step.encode()), number]
        return int(np.random.SeedSequence(entropy).generate_state(1)[0])

    def begin(self, params: Params) -> TrialRecord:
        step, number = self.plan.step, len(self.records)
        record = TrialRecord(id=trial_id(step, number), step=step, number=number, params={}, seed=0)
        self.records.append(record)
        self.assign(record, params)
        return record

    def assign(self, record: TrialRecord, params: Params) -> None:
        """Give a new trial, or one whose record was lost, its parameters and all that follows from them."""
        record.params, record.seed, record.planned_epochs = params, self.seed(record.number), self.plan.epochs
        record.generation, earlier = self.run.folder.record.generation, self.plan.warm_starts[record.number :]
        record.warm_start = earlier[0].id if earlier else None
        withheld = self.plan.withholds * int(self.run.table.is_withheld_N.sum())
        record.tolerance = self.standard_error(withheld) if self.plan.prefers_late_epochs else 0
        record.parents = {parent.id: str(parent.checkpoint) for parent in self.plan.parents(params)}
        self._save(record)
        self._mlflow.mirror(record)

    def standard_error(self, withheld: int = 0) -> float:
        """Of the gap between two epochs' scores, on the validation images and so many withheld ones."""
        return (DISAGREEMENT / (self.run.manifest.counts["val"] + withheld)) ** 0.5

    def spec(self, record: TrialRecord) -> TrialSpec:
        """For a worker to take the trial on from its last recorded epoch."""
        config, plan = self.run.config, self.plan
        settings = trial_settings(config, record.params, plan.schedule)
        method, rate = plan.method(record.params), settings.learning_rate
        if record.warm_start:
            method = method.model_copy(update={"start": (self.run.folder.carried_over(record.warm_start), 0)})
            rate *= WARM_RATE_SHARE
        return TrialSpec(
            data=self.run.data,
            folder=self._folder(record),
            method=method,
            uses_pre_cleaned=plan.uses_pre_cleaned,
            labels=settings.labels,
            withholds=plan.withholds,
            metric=config.metric,
            seed=record.seed,
            epochs=self.length(record),
            epochs_done=len(record.epochs),
            learning_rate=rate,
            schedule=settings.schedule,
            training=settings.training.model_copy(
                update={"batch_size": record.batch_size or settings.training.batch_size}
            ),
            augmentation=settings.augmentation,
            subset=plan.subset,
            speed=config.speed,
            reporting=self._reporting(record),
            trials=plan.trials,
        )

    def halve_batch(self, record: TrialRecord) -> bool:
        """For a trial that does not fit its GPU. False if the size is the user's own, or is small already."""
        half, given = self.spec(record).training.batch_size // 2, self.run.config.command.chosen_keys
        if half < MIN_BATCH_SIZE or "training.batch_size" in given:
            return False
        record.batch_size = half
        self._save(record)
        self.run.terminal.say(f"  {record.id}  ran out of memory, and goes on with batches of {half}")
        return True

    def _reporting(self, record: TrialRecord) -> Reporting:
        """Under a time budget, the first epochs show how many more will fit."""
        config, rungs = self.run.config, self.plan.early_stopping.rungs(self.plan.epochs)
        seconds = min(config.speed.report_seconds, (config.time_budget or math.inf) / REPORTS_PER_BUDGET)
        at_once = (1, 2, *rungs) if config.time_budget else rungs
        best = max((result.objective for result in record.epochs), default=None)
        return Reporting(seconds=seconds, at_once=at_once, tolerance=record.tolerance, best_so_far=best)

    def length(self, record: TrialRecord) -> int:
        return record.stop_after or record.shortened_to or self._planned_length(record)

    def _planned_length(self, record: TrialRecord) -> int:
        return math.ceil(
            self.plan.epochs * (self.run.config.warm_start.epoch_share if record.warm_start else 1)
        )

    def has_epochs_left(self, record: TrialRecord) -> bool:
        """A Ray Train worker can finish more epochs before it sees its limit. They do not count."""
        return len(record.epochs) < self.length(record)

    def add_attempt(self, record: TrialRecord, host: str, process: int) -> None:
        record.attempts.append(Start(host=host, process=process, after_epoch=len(record.epochs)))
        self._save(record)

    def add_epoch(self, record: TrialRecord, *results: EpochResult) -> None:
        before = needed_files(self.run, record)
        record.epochs += results
        folder = f"{self.run.folder.trials.name}/{record.id}"
        record.checkpoint = f"{folder}/{checkpoint_file(self._folder(record), record.best.epoch).name}"
        record.val_probabilities = (
            f"{folder}/{val_probabilities_file(self._folder(record), record.best.epoch).name}"
        )
        self._save(record)
        for file in before - needed_files(self.run, record):
            file.unlink(missing_ok=True)
        self._mlflow.mirror(record)
        self._advance(len(results))

    def send_limit(self, record: TrialRecord) -> None:
        """Ask a trial to end by itself. One that Tune killed would leak its Ray Train workers."""
        write_atomically(self._folder(record) / LIMIT_FILE, b"%d" % self.length(record))

    def end(self, record: TrialRecord, state: TrialState | None = None, error: str | None = None) -> None:
        record.state, record.error = state or ("stopped" if record.stop_after else "finished"), error
        if error:
            record.checkpoint = record.val_probabilities = None
        self._drop_outranked(after_saving=record)
        self._mlflow.mirror(record)
        self._advance(self.plan.epochs - len(record.epochs))
        self.run.terminal.say(describe(record, self._planned_length(record)))

    def _drop_outranked(self, after_saving: TrialRecord | None = None) -> None:
        """In a large sweep, most trials are outranked as they end, and one write then does for both."""
        kept = ranked(record for record in self.records if record.checkpoint)
        outranked = [] if self.is_reopened else kept[self.plan.keep :]
        for record in outranked:
            record.checkpoint = record.val_probabilities = None
        for record in {x.id: x for x in (after_saving, *outranked) if x}.values():
            self._save(record)
            self._tidy(record)

    def _tidy(self, record: TrialRecord) -> None:
        if needed := needed_files(self.run, record):
            for file in set(files_in(self._folder(record))) - needed:
                file.unlink(missing_ok=True)
        else:
            remove_folder(self._folder(record))

    def _save(self, record: TrialRecord) -> None:
        self.run.folder.check_claim()
        self.run.ledger.save(record)

    def _folder(self, record: TrialRecord) -> Location:
        return self.run.folder.trials / record.id


def describe(record: TrialRecord, epochs: int) -> str:
    """One line about a trial that has ended."""
    short = {"compression": "", "learning_rate": "lr=", "mixup_alpha": "mixup=", "forget_rate": "forget="}
    short |= {"augmentation.flip": "flip=", "augmentation.turn": "turn="}
    params = " ".join(
        short.get(key, f"{key}=") + (f"{value:.3g}" if isinstance(value, float) else str(value))
        for key, value in record.shown_params.items()
    )
    params += f" from the earlier {record.warm_start}" * bool(record.warm_start)
    if record.error:
        return f"  {record.id}  {record.state}: {record.error}  ({params})"
    cut = "stopped at" if record.stop_after else "time budget: ended at"
    early = f"  ({cut} epoch {len(record.epochs)} of {epochs})" if len(record.epochs) < epochs else ""
    score = "" if record.has_learnt_val else f"val {record.best.score:6.1%}  "
    if (soft_accuracy := record.best.soft_accuracy) is not None:
        score += f"soft accuracy {soft_accuracy:.1%}  "
    return f"  {record.id}  {score}{params}{early}"
