"""Which trial runs next, and what becomes of one whose worker ends or is lost.

To Tune, each attempt at a trial is a trial of its own. A trial that an earlier driver left unfinished, and
one whose worker has just died, simply get another attempt, from their last recorded epoch.
"""

import math
import statistics
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from cluster.sizing import TrialSize
from coteach.core.errors import RunError, storage_advice
from coteach.runs.ledger import EpochResult, TrialRecord, ranked
from coteach.runs.steps import BASELINE, STAGE_ONE
from orchestrator.execution.budget import epochs_that_fit
from orchestrator.execution.waiting import WaitMonitor
from orchestrator.sweep.damage import restart_if_damaged
from orchestrator.sweep.recorder import Recorder
from orchestrator.sweep.worker_groups import WorkerGroups
from search_spaces.space import Params
from trainables.ray_adapter import DIVERGED, FAILED, OUT_OF_MEMORY, STARTED, STORAGE_FAULT, epochs_in

# A trial that loses its worker this often without finishing an epoch is itself the likely cause.
MAX_LOSSES_PER_EPOCH = 3
# So many trials in a row that fail before any epoch point to a faulty node, which would take all the rest.
MAX_FALSE_STARTS = 3
TRIALS_TO_SEE_A_GAIN = 2
# Under a time budget, a new trial must have time for this share of its epochs, or for this many.
MIN_USEFUL_SHARE, USEFUL_EPOCHS = 0.5, 10


@dataclass
class Attempt:
    record: TrialRecord
    shares_a_gpu: bool
    asked_at: float = field(default_factory=time.monotonic)
    has_started: bool = False
    reasons: dict[str, str] = field(default_factory=dict)
    """What its workers have said about ending early."""


class Dispatcher:
    """Attempts are known by Tune's ids. `deadline` gives the step its share of the time left just then."""

    def __init__(self, recorder: Recorder, size: TrialSize, deadline: Callable[[], float]) -> None:
        self.recorder, self.size = recorder, size
        self.attempts: dict[str, Attempt] = {}
        self.groups = WorkerGroups(are_needed=size.runner == "train")
        self._new_deadline, self._deadline = deadline, deadline()
        self._watch = WaitMonitor(recorder.run.sizer.resources, size, recorder.run.terminal.say)
        self._unfinished = deque(record for record in recorder.records if record.state == "running")
        self._losses: Counter[tuple[str, int]] = Counter()
        self._epoch_seconds: deque[float] = deque(maxlen=50)
        self._seconds_to_start, self._false_starts = 0.0, 0
        self._expected_epoch = _expected_epoch(recorder)

    @property
    def is_done(self) -> bool:
        return not (self.attempts or self._unfinished or self._wants_another())

    @property
    def sees_no_gain(self) -> bool:
        """Whether the first trials have all begun, and none has clearly beaten the plan's score so far."""
        records, to_beat = self.recorder.records, self.recorder.plan.score_to_beat
        if to_beat is None or len(records) < max(TRIALS_TO_SEE_A_GAIN, self.size.at_once):
            return False
        return not any(r.epochs and r.best.score > to_beat + self.recorder.standard_error() for r in records)

    def next_attempt(self, tune_id: str, draw: Callable[[], Params]) -> dict[str, Any] | None:
        """A runner's config, or None if nothing can start now."""
        if len(self.attempts) >= self.size.at_once or not (self._unfinished or self._wants_another()):
            self.groups.end_idle()
            return None
        record = self._unfinished.popleft() if self._unfinished else self.recorder.begin(draw())
        self.attempts[tune_id] = Attempt(record, self.size.worker.get("GPU", 1) < 1)
        return {
            "trial": self.recorder.spec(record).model_dump_json(),
            "resources": self.size.worker,
            "group": self.groups.lend(tune_id, self.size),
        }

    def on_message(self, tune_id: str, message: dict[str, Any]) -> None:
        attempt = self.attempts[tune_id]
        record = attempt.record
        attempt.reasons |= {
            kind: message[kind] for kind in (DIVERGED, FAILED, OUT_OF_MEMORY) if kind in message
        }
        if STORAGE_FAULT in message:
            raise RunError(storage_advice(message[STORAGE_FAULT]))
        if STARTED in message:
            attempt.has_started, self._seconds_to_start = True, time.monotonic() - attempt.asked_at
            self.recorder.add_attempt(record, *message[STARTED])
        elif self.continues(record, results := epochs_in(message)):
            self._add_epochs(record, results)

    def continues(self, record: TrialRecord, results: Sequence[EpochResult]) -> bool:
        """Whether these are the trial's next epochs, and are wanted."""
        is_next = bool(results) and results[0].epoch == len(record.epochs) + 1
        return is_next and self.recorder.has_epochs_left(record)

    def on_end(self, tune_id: str, crash: str | None = None) -> None:
        attempt = self.attempts.pop(tune_id)
        record, recorder = attempt.record, self.recorder
        self.groups.take_back(tune_id, is_sound=not crash)
        if record.epochs:
            self._false_starts = 0
        if not recorder.has_epochs_left(record):
            recorder.end(record)
        elif DIVERGED in attempt.reasons:
            recorder.end(record, "diverged", attempt.reasons[DIVERGED])
        elif OUT_OF_MEMORY in attempt.reasons and attempt.shares_a_gpu and self.size.runner == "train":
            self._stop_sharing(record)
        elif OUT_OF_MEMORY in attempt.reasons and recorder.halve_batch(record):
            self._unfinished.append(record)
        elif FAILED in attempt.reasons:
            self._fail(record, attempt.reasons[FAILED])
        else:
            self._on_loss(record, crash or "it ended early")

    def watch(self) -> None:
        waiting = [attempt for attempt in self.attempts.values() if not attempt.has_started]
        name, since = (waiting[0].record.id, waiting[0].asked_at) if waiting else (None, 0)
        self._watch.look(name, since, is_working=len(waiting) < len(self.attempts))

    def _stop_sharing(self, record: TrialRecord) -> None:
        """The step's other trials have networks like it, so from now on each gets a whole GPU."""
        at_once = max(1, int(self.size.at_once * self.size.worker["GPU"]))
        self.size = replace(self.size, worker=self.size.worker | {"GPU": 1}, at_once=at_once)
        self.recorder.run.terminal.say(f"  {record.id}  ran out of memory on a shared GPU, and goes on alone")
        self._unfinished.append(record)

    def _on_loss(self, record: TrialRecord, cause: str) -> None:
        done = len(record.epochs)
        self._losses[record.id, done] += 1
        if self._losses[record.id, done] == MAX_LOSSES_PER_EPOCH:
            error = f"it lost a worker {MAX_LOSSES_PER_EPOCH} times in epoch {done + 1} ({cause})"
            self._fail(record, error)
        else:
            self.recorder.run.terminal.say(f"  {record.id}  lost a worker, and repeats epoch {done + 1}")
            restart_if_damaged(self.recorder.run, record)
            self._unfinished.append(record)

    def _fail(self, record: TrialRecord, error: str) -> None:
        self.recorder.end(record, "failed", error)
        self._false_starts += not record.epochs
        if self._false_starts >= MAX_FALSE_STARTS:
            place = f" on {record.attempts[-1].host}" if record.attempts else ""
            raise RunError(
                f"{MAX_FALSE_STARTS} trials in a row failed before their first epoch, the last{place} "
                f"with: {error}. Once that is mended, the same command tries them again."
            )

    def _add_epochs(self, record: TrialRecord, results: Sequence[EpochResult]) -> None:
        if not self._epoch_seconds:  # The wait for nodes and their data is not this step's to pay alone.
            self._deadline = self._new_deadline()
        self._epoch_seconds.extend(result.seconds for result in results)
        if record.shortened_to:  # Its worker may have passed that before it saw the limit.
            record.shortened_to = max(record.shortened_to, results[-1].epoch)
        seconds, length = [x.seconds for x in (*record.epochs, *results)], self.recorder.length(record)
        fitting = epochs_that_fit(self._seconds_left(record, sum(seconds)), seconds, length)
        if fitting < length:
            record.shortened_to = fitting
        self.recorder.add_epoch(record, *results)
        if fitting < length or record.stop_after:
            self.recorder.send_limit(record)

    def _seconds_left(self, record: TrialRecord, spent: float) -> float:
        left, plan = self._deadline - time.monotonic(), self.recorder.plan
        if not plan.needs_every_trial:
            return left
        turns = math.ceil(plan.trials / self.size.at_once) - record.number // self.size.at_once
        return (left + spent - (turns - 1) * self._seconds_to_start) / turns - spent

    def _wants_another(self) -> bool:
        records, plan = self.recorder.records, self.recorder.plan
        if len(records) >= plan.trials or self.recorder.is_reopened or self.sees_no_gain:
            return False
        an_epoch = statistics.median(self._epoch_seconds or [self._expected_epoch])
        needed = self._seconds_to_start + min(MIN_USEFUL_SHARE * plan.epochs, USEFUL_EPOCHS) * an_epoch
        if plan.needs_every_trial:  # Time for all of them at the start, and then no more questions.
            needed = -math.inf if records else needed * math.ceil(plan.trials / self.size.at_once)
        if time.monotonic() + needed < self._deadline:
            return True
        return not (plan.may_be_skipped or self.attempts or ranked(records))


def _expected_epoch(recorder: Recorder) -> float:
    """Seconds, by the step's own earlier epochs or else an earlier step's. 0 if there is nothing to go by."""
    # Where stage one trains an encoder and the baseline only heads, the baseline says nothing.
    step = STAGE_ONE if recorder.run.config.withholds_labels else BASELINE
    earlier = [] if recorder.plan.subset else recorder.run.ledger.trials(step)
    seconds = [result.seconds for record in recorder.records or earlier for result in record.epochs]
    return statistics.median_low(seconds or [0])
