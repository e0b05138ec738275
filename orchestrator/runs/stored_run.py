"""Reading a run from its folder alone, without its data, Ray or MLflow."""

from functools import cached_property

from pydantic import BaseModel

from orchestrator.config.loading import unflatten
from orchestrator.config.schema import Audit, Relabel, StageOne, StageTwo
from orchestrator.config.values import disk_or_s3
from orchestrator.errors import InputError
from orchestrator.runs.folder import STATE_FILE, RunFolder, RunState
from orchestrator.runs.ledger import Ledger, TrialRecord
from stored_data.storage import location_of


class Plan(BaseModel):
    """The steps' settings. A part that is off is not among a run's."""

    stage_one: StageOne
    stage_two: StageTwo
    relabel: Relabel = Relabel(rounds=0)
    audit: Audit = Audit(folds=0)


class StoredRun:
    def __init__(self, folder: RunFolder) -> None:
        self.folder, self.ledger = folder, Ledger(folder.ledger)

    @cached_property
    def plan(self) -> Plan:
        """From `run.json`, since users edit `config.yaml`."""
        return Plan.model_validate(unflatten(self.folder.state.identity | self.folder.state.effort))

    @cached_property
    def trials(self) -> dict[str, list[TrialRecord]]:
        """By step, in the pipeline's order. Steps with none are left out."""
        rounds = [f"relabel_{number + 1}" for number in range(self.plan.relabel.rounds)]
        steps = ["baseline", "stage_one", "refit", "stage_two", *rounds, "audit"]
        return {step: records for step in steps if (records := self.ledger.trials(step))}


def open_run(out: str) -> StoredRun:
    try:
        path = location_of(disk_or_s3(out))
    except ValueError as error:
        raise InputError(f"The run's folder {error}.") from None
    if not (path / STATE_FILE).exists():
        raise InputError(
            f"{path} holds no run: it has no {STATE_FILE}. A run prints its folder once its data is prepared."
        )
    return StoredRun(RunFolder(path, RunState.read(path / STATE_FILE).identity))


def title(step: str) -> str:
    return step.replace("_", " ").capitalize()
