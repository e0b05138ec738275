"""Reading a run from its folder alone, without its data, Ray or MLflow."""

from functools import cached_property

from coteach.core.errors import InputError
from coteach.core.storage import Location, location_of
from coteach.core.values import disk_or_s3
from coteach.runs.folder import AUDIT_FILE, STATE_FILE, AuditFolder, RunFolder, RunState
from coteach.runs.ledger import Ledger, TrialRecord
from coteach.runs.steps import STEPS, planned_parts
from orchestrator.config import format_1
from orchestrator.config.loading import unflatten
from orchestrator.config.schema import Config


class StoredRun:
    def __init__(self, folder: RunFolder) -> None:
        self.folder, self.ledger = folder, Ledger(folder.ledger)

    @cached_property
    def plan(self) -> Config:
        """The steps' sections of the config, from `run.json`, since users edit `config.yaml`."""
        stored = unflatten(format_1.OFF | self.folder.state.identity | self.folder.state.effort)
        sections = {s.settings: stored[s.settings] for s in STEPS if s.settings and s.settings in stored}
        # All that the steps need to know of the backbone. Its weights may be gone.
        backbone = {"name": "stored", "pretrained": bool(stored.get("backbone", {}).get("weights"))}
        return Config.model_validate(sections | {"backbone": backbone})

    @cached_property
    def trials(self) -> dict[str, list[TrialRecord]]:
        """By sweep, in the pipeline's order. Sweeps with none are left out."""
        sweeps = (part.name for part in planned_parts(self.plan) if part.trials)
        return {sweep: records for sweep in sweeps if (records := self.ledger.trials(sweep))}


def open_audit(out: str) -> AuditFolder | None:
    """None if the folder is no audit's."""
    if not ((path := _location(out)) / AUDIT_FILE).exists():
        return None
    folder = AuditFolder(path, {})
    if not folder.summary.exists():
        raise InputError(f"The audit in {path} has not finished. Its command continues it.")
    folder.state = RunState.read(folder.state_file)
    return folder


def _location(out: str) -> Location:
    try:
        return location_of(disk_or_s3(out))
    except ValueError as error:
        raise InputError(f"The run's folder {error}.") from None


def open_run(out: str) -> StoredRun:
    path = _location(out)
    if not (path / STATE_FILE).exists():
        raise InputError(
            f"{path} holds no run: it has no {STATE_FILE}. A run prints its folder once its data is prepared."
        )
    return StoredRun(RunFolder(path, RunState.read(path / STATE_FILE).identity))
