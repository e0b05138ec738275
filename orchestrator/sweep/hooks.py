"""Tune's three extension points (searcher, scheduler and callback), each wired to a `Dispatcher`.

The searcher and the scheduler begin by replaying the ledger, so a continued step keeps its history.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import optuna
from optuna.samplers import TPESampler
from optuna.trial import FrozenTrial, TrialState
from ray.tune import Callback, search
from ray.tune.experiment import Trial
from ray.tune.schedulers import ASHAScheduler

from coteach.core.errors import root_cause
from coteach.runs.ledger import TrialRecord
from orchestrator.config.schema import EarlyStopping
from orchestrator.sweep.dispatch import Dispatcher
from search_spaces.space import Params
from trainables.ray_adapter import SCORE, epochs_in


class _Unsaved:
    """Stays out of Tune's pickled snapshots, which nothing reads: the ledger is the record."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Sampler(TPESampler):
    """For one trial. What all trials' parameters have in common is remembered by a sampler that stays."""

    def __init__(self, staying: TPESampler, random_trials: int, seed: int) -> None:
        super().__init__(n_startup_trials=random_trials, seed=seed)
        self._staying = staying

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> dict[str, Any]:
        return self._staying.infer_relative_search_space(study, trial)


class Searcher(_Unsaved, search.Searcher):
    """Asks Optuna for new trials, and tells it how each one ended. Both know a trial by its number."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        super().__init__(SCORE, "max")
        self._dispatcher, self._recorder = dispatcher, dispatcher.recorder
        plan = self._recorder.plan
        self._study = optuna.create_study(study_name=plan.step, direction="maximize")
        self._staying = TPESampler()
        self._untold: dict[int, optuna.Trial] = {}
        for earlier in plan.history:
            self._study.enqueue_trial(earlier.params)
            plan.suggest(trial := self._study.ask())
            self._study.tell(trial, earlier.best.objective)
        for record in self._recorder.records:
            params = self._draw(record.number, record.params)
            if not record.params:
                self._recorder.assign(record, params)

    def suggest(self, trial_id: str) -> Any:
        records = self._recorder.records
        for number in sorted(self._untold):
            if records[number].state != "running":
                self._tell(records[number])
        attempt = self._dispatcher.next_attempt(trial_id, lambda: self._draw(len(records)))
        return attempt or (None if self._dispatcher.attempts else self.FINISHED)

    def _draw(self, number: int, recorded: Params | None = None) -> Params:
        plan = self._recorder.plan
        for fixed in [recorded] if recorded else plan.starting_points[number : number + 1]:
            self._study.enqueue_trial(fixed)
        # A sampler for each trial: after a resume, one for the whole study would repeat its first draws.
        # Optuna's default, ten random trials before any modelling, would use up a small sweep.
        random_trials = min(10, max(3, plan.trials // 3))
        self._study.sampler = _Sampler(self._staying, random_trials, self._recorder.seed(number))
        trial = self._untold[number] = self._study.ask()
        params = plan.warm_starts[number].params if number < len(plan.warm_starts) else plan.suggest(trial)
        return trial.params | params

    def _tell(self, record: TrialRecord) -> None:
        trial = self._untold.pop(record.number)
        if record.state == "finished":
            self._study.tell(trial, record.best.objective)
        elif record.state == "stopped":
            trial.report(record.best.objective, len(record.epochs))
            self._study.tell(trial, state=TrialState.PRUNED)
        else:
            self._study.tell(trial, state=TrialState.FAIL)

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        """Optuna learns from the ledger instead, as an attempt is not a whole trial."""


def asha_settings(settings: EarlyStopping, epochs: int) -> dict[str, Any]:
    return {
        "time_attr": "epoch",
        "metric": SCORE,
        "mode": "max",
        "max_t": epochs,
        "grace_period": settings.first_rung(epochs),
        "reduction_factor": settings.reduction_factor,
        "stop_last_trials": False,
    }


class Scheduler(_Unsaved, ASHAScheduler):
    """ASHA, which marks a trial's record instead of having Tune kill it. Its rungs hold records' ids."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher, self._recorder = dispatcher, dispatcher.recorder
        super().__init__(**asha_settings(self._recorder.plan.early_stopping, self._recorder.plan.epochs))
        self._added: set[str] = set()
        for record in self._recorder.records:
            for result in record.epochs:
                self._stops(record, result.epoch, result.standing)

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        record = self._dispatcher.attempts[trial.trial_id].record
        is_new = self._dispatcher.continues(record, epochs_in(result))
        if is_new and self._stops(record, result["epoch"], result[SCORE]):
            record.stop_after = result["epoch"]
        return self.CONTINUE

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        """The longest waiting. Tune asks after every event, and would go through all that have ended."""
        waiting = {x.trial_id: x for x in tune_controller.get_live_trials() if x.status == Trial.PENDING}
        return next((waiting[key] for key in self._dispatcher.attempts if key in waiting), None)

    def on_trial_complete(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> None:
        self.on_trial_remove(tune_controller, trial)

    def _stops(self, record: TrialRecord, epoch: int, score: float) -> bool:
        if epoch >= (record.shortened_to or self._recorder.plan.epochs):
            return False
        nobody: Any = None
        whole_trial: Any = SimpleNamespace(trial_id=record.id)
        if record.id not in self._added:
            self._added.add(record.id)
            self.on_trial_add(nobody, whole_trial)
        return super().on_trial_result(nobody, whole_trial, {"epoch": epoch, SCORE: score}) == self.STOP


class Listener(_Unsaved, Callback):
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._error: Exception | None = None

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **info: Any
    ) -> None:
        with self._holding_errors():
            self._dispatcher.on_message(trial.trial_id, result)

    def on_trial_complete(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        with self._holding_errors():
            self._dispatcher.on_end(trial.trial_id)

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        with self._holding_errors():
            # `trial.get_error` looks in the storage folder, where Tune copies this file only later.
            self._dispatcher.on_end(trial.trial_id, crash=root_cause(Path(trial.error_file).read_text()))

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        if self._error:
            raise self._error
        self._dispatcher.watch()

    @contextmanager
    def _holding_errors(self) -> Iterator[None]:
        """Tune would take an error of the driver, such as a full disk, for one of the trial."""
        try:
            yield
        except Exception as error:
            self._error = self._error or error
