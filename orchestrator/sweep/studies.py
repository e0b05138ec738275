"""The two searches as Optuna studies, rebuilt from the ledger."""

import tempfile
import warnings
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import optuna
from optuna.trial import FixedTrial, FrozenTrial, TrialState, create_trial

from coteach.core.files import write_atomically
from coteach.runs.ledger import TrialRecord, ranked
from coteach.runs.steps import SEARCHES, STAGE_ONE
from coteach.runs.stored_run import StoredRun
from orchestrator.plan import recorded_config

STATES = {"finished": TrialState.COMPLETE, "stopped": TrialState.PRUNED}
# Optuna writes each point by itself.
MAX_POINTS_PER_TRIAL = 25
MIN_TRIALS_FOR_IMPORTANCES = 4


def optuna_trials(run: StoredRun, step: str, records: Sequence[TrialRecord]) -> list[FrozenTrial]:
    config = recorded_config(run.folder.record)
    if step == STAGE_ONE:
        return [_frozen(record, config.stage_one.space.suggest) for record in records]
    pairs = sorted({record.params["pair"] for record in records})
    return [_frozen(record, lambda trial: config.stage_two.space.suggest(trial, pairs)) for record in records]


def save_studies(run: StoredRun, metric: str) -> None:
    """One SQLite file, as optuna-dashboard opens it."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        storage = optuna.storages.RDBStorage(f"sqlite:///{scratch}/studies.db")
        for step in (step for step in SEARCHES if step in run.trials):
            study = optuna.create_study(storage=storage, study_name=step, direction="maximize")
            is_pooled = any(x.epochs and x.best.soft_accuracy is not None for x in run.trials[step])
            pooled = "soft accuracy on the validation and withheld labels"
            study.set_user_attr("objective", pooled if is_pooled else f"best validation {metric}")
            study.add_trials(optuna_trials(run, step, run.trials[step]))
        storage.remove_session()
        storage.engine.dispose()
        write_atomically(run.folder.studies, Path(scratch, "studies.db").read_bytes())


def importances(run: StoredRun, step: str) -> dict[str, float]:
    """Empty if the trials cannot tell. Those that were stopped early count too, as they show what fails."""
    records = ranked(run.trials[step])
    if len(records) < MIN_TRIALS_FOR_IMPORTANCES or records[0].best.objective == records[-1].best.objective:
        return {}
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(direction="maximize")
    for trial in optuna_trials(run, step, records):
        trial.state = TrialState.COMPLETE
        study.add_trial(trial)
    with warnings.catch_warnings(action="ignore"):
        found = optuna.importance.get_param_importances(study)
    return {
        name: float(value)
        for name, value in found.items()
        if len({r.params[name] for r in records if name in r.params}) > 1
    }


def _frozen(record: TrialRecord, suggest: Callable[[Any], object]) -> FrozenTrial:
    suggest(drawn := FixedTrial(record.params))
    points = record.epochs[::-1][:: 1 + len(record.epochs) // (MAX_POINTS_PER_TRIAL + 1)]
    trial = create_trial(
        state=STATES.get(record.state, TrialState.FAIL),
        value=record.best.objective if record.state in STATES else None,
        params=drawn.params,
        distributions=drawn.distributions,
        intermediate_values={result.epoch: result.objective for result in points},
        user_attrs={"trial": record.id} | ({"error": record.error} if record.error else {}),
    )
    if record.epochs:
        trial.datetime_start = datetime.fromtimestamp(record.epochs[0].ended_at - record.epochs[0].seconds)
        trial.datetime_complete = datetime.fromtimestamp(record.epochs[-1].ended_at)
    return trial
