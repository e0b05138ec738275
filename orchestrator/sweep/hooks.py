"""Tune's three extension points (searcher, scheduler and callback), each wired to a `Recorder`."""

import math
from pathlib import Path
from typing import Any

from optuna.samplers import TPESampler
from ray.tune import Callback
from ray.tune.experiment import Trial
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from orchestrator.config.schema import EarlyStopping
from orchestrator.errors import root_cause
from orchestrator.sweep.recorder import Recorder
from trainables.ray_adapter import DIVERGED, SCORE
from trainables.specs import EpochResult


class _Unsaved:
    """Stays out of Tune's pickled snapshots, which nothing reads: the ledger is the record."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class Searcher(_Unsaved, OptunaSearch):
    """Turns Optuna's suggestions into trials, and tells it truly how each one ended."""

    def __init__(self, recorder: Recorder, resources: dict[str, float]) -> None:
        plan = recorder.plan
        # Optuna's default, ten random trials before any modelling, would use up a small sweep.
        sampler = TPESampler(
            n_startup_trials=min(10, max(3, plan.trials // 3)), seed=recorder.run.config.seed
        )
        super().__init__(
            plan.suggest,
            metric=SCORE,
            mode="max",
            points_to_evaluate=list(plan.starting_points),
            sampler=sampler,
            study_name=plan.step,
        )
        self._recorder, self._resources = recorder, resources

    def suggest(self, trial_id: str) -> dict[str, Any]:
        spec = self._recorder.begin(trial_id, super().suggest(trial_id) or {})
        return {"trial": spec.model_dump_json(), "resources": self._resources}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        if _is_new_epoch(self._recorder, trial_id, result):
            super().on_trial_result(trial_id, {SCORE: result[SCORE], "training_iteration": result["epoch"]})

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        # Given no result, OptunaSearch tells Optuna PRUNED, or FAIL if there was an error.
        outcome = "failed" if error else self._recorder.outcome(trial_id)
        super().on_trial_complete(
            trial_id, result if outcome == "finished" else None, error=outcome in ("failed", "diverged")
        )

    def save(self, checkpoint_path: str) -> None:
        raise NotImplementedError  # Tune's sign that a searcher has no snapshot.


def asha_settings(settings: EarlyStopping, epochs: int) -> dict[str, Any]:
    return {
        "time_attr": "epoch",
        "metric": SCORE,
        "mode": "max",
        "max_t": epochs,
        "grace_period": math.ceil(round(settings.grace * epochs, 6)),
        "reduction_factor": settings.reduction_factor,
        "stop_last_trials": False,
    }


class Scheduler(_Unsaved, ASHAScheduler):
    """ASHA, which asks a trial to stop instead of having Tune kill it."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__(**asha_settings(recorder.plan.early_stopping, recorder.plan.epochs))
        self._recorder = recorder

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        recorder = self._recorder
        if (
            _is_new_epoch(recorder, trial.trial_id, result)
            and result["epoch"] < recorder.plan.epochs
            and super().on_trial_result(tune_controller, trial, result) == self.STOP
        ):
            recorder.stop_after(trial.trial_id, result["epoch"])
        return self.CONTINUE

    def on_trial_complete(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> None:
        self.on_trial_remove(tune_controller, trial)


class Listener(_Unsaved, Callback):
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **info: Any
    ) -> None:
        if DIVERGED in result:
            self._recorder.diverge(trial.trial_id, result[DIVERGED])
        elif _is_new_epoch(self._recorder, trial.trial_id, result):
            fields = {name: result[name] for name in EpochResult.model_fields}
            self._recorder.add_epoch(trial.trial_id, EpochResult(**fields))

    def on_trial_complete(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self._recorder.end(trial.trial_id)

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        # `trial.get_error` looks in the storage folder, where Tune copies this file only later.
        self._recorder.end(trial.trial_id, failure=root_cause(Path(trial.error_file).read_text()))


def _is_new_epoch(recorder: Recorder, tune_id: str, result: dict[str, Any]) -> bool:
    # Tune repeats a trial's last result, marked done, when the trial returns.
    return DIVERGED not in result and not result.get("done") and recorder.counts(tune_id, result["epoch"])
