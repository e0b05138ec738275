"""Whether a finished run has lost or doubled anything, however often it was killed."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from mlflow import MlflowClient

from coteach.core.storage import Location, files_in
from coteach.runs.ledger import Ledger, TrialRecord
from coteach.runs.record import RunRecord
from coteach.runs.summary import Summary

STEPS = ("baseline", "linear", "teacher", "stage_one", "stage_two", "relabel_1", "final_refit", "audit")

# The fields of an epoch's result that differ between two runs of the same trial.
TIMES = {"seconds", "training_seconds", "ended_at", "system"}


def trials_of(out: Location) -> list[TrialRecord]:
    return [record for step in STEPS for record in Ledger(out / "ledger").trials(step)]


def results_of(out: Location) -> list[dict[str, Any]]:
    """All that the ledger says, but for times and places."""
    varying: Any = {"attempts": True, "epochs": {"__all__": TIMES}}
    return [record.model_dump(exclude=varying) for record in trials_of(out)]


def epochs_of(out: Location, trial: str) -> int:
    file = out / "ledger" / f"{trial}.json"
    return len(TrialRecord.read(file).epochs) if file.exists() else 0


def worker_of(out: Location, trial: str) -> int:
    """The process id of the trial's latest leading worker."""
    return TrialRecord.read(out / "ledger" / f"{trial}.json").attempts[-1].process


def find_damage(out: Location, tracking_uri: str) -> Iterator[str]:
    """The run must be the only one of its name."""
    client, name = MlflowClient(tracking_uri, tracking_uri), Summary.read(out / "summary.json").model.name
    experiment: Any = client.get_experiment_by_name(name)
    runs = client.search_runs([experiment.experiment_id])
    records = [record for record in trials_of(out) if not record.is_fitted]
    expected = [
        out.name,
        *RunRecord.read(out / "run.json").finished_steps,
        *(record.id for record in records),
    ]
    found = Counter(run.info.run_name for run in runs)
    if found != Counter(expected):
        yield f"MLflow has the runs {sorted(found.elements())}"
    yield from (f"{r.info.run_name} is {r.info.status}" for r in runs if r.info.status != "FINISHED")
    if len(versions := client.search_model_versions(f"name = '{name}'")) != 1:
        yield f"there are {len(versions)} model versions"

    run_ids = {run.info.run_name: run.info.run_id for run in runs}
    for record in records:
        epochs = [(result.epoch, result.train_loss) for result in record.epochs]
        if record.state not in ("finished", "stopped") or [n for n, _ in epochs] != [
            *range(1, len(epochs) + 1)
        ]:
            yield f"{record.id} is {record.state}, with the epochs {[n for n, _ in epochs]}"
        if (
            sorted((m.step, m.value) for m in client.get_metric_history(run_ids[record.id], "train_loss"))
            != epochs
        ):
            yield f"MLflow's curve of {record.id} is not the ledger's"
        named = {out / file for file in (record.checkpoint, record.val_probabilities) if file}
        if (files := set(files_in(out / "trials" / record.id))) != named:
            yield f"{record.id} has the files {sorted(file.name for file in files)}"
