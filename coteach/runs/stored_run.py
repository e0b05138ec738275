"""Reading a run from its folder alone, without its data, Ray or MLflow."""

from functools import cached_property

from coteach.core.errors import InputError
from coteach.core.storage import Location, location_of
from coteach.core.values import disk_or_cloud
from coteach.runs.folder import AUDIT_FILE, RECORD_FILE, AuditFolder, RunFolder
from coteach.runs.ledger import Ledger, TrialRecord
from coteach.runs.record import RunRecord
from coteach.runs.steps import AUDIT, BASELINE, FINAL_REFIT, OF_STAGE_ONE, STAGE_TWO, round_name


class StoredRun:
    def __init__(self, folder: RunFolder) -> None:
        self.folder, self.ledger = folder, Ledger(folder.ledger)

    @cached_property
    def trials(self) -> dict[str, list[TrialRecord]]:
        """By sweep, in the pipeline's order. Sweeps with none are left out."""
        rounds = map(round_name, range(1, 1 + self.folder.record.settings.get("relabel.rounds", 0)))
        sweeps = BASELINE, *OF_STAGE_ONE, STAGE_TWO, *rounds, FINAL_REFIT, AUDIT
        return {sweep: records for sweep in sweeps if (records := self.ledger.trials(sweep))}


def open_audit(out: str) -> AuditFolder | None:
    """None if the folder is no audit's."""
    if not ((path := _location(out)) / AUDIT_FILE).exists():
        return None
    folder = AuditFolder(path, RunRecord.read(path / AUDIT_FILE))
    if not folder.summary.exists():
        raise InputError(f"The audit in {path} has not finished. Its command continues it.")
    return folder


def _location(out: str) -> Location:
    try:
        return location_of(disk_or_cloud(out))
    except ValueError as error:
        raise InputError(f"The run's folder {error}.") from None


def open_run(out: str) -> StoredRun:
    path = _location(out)
    if not (path / RECORD_FILE).exists():
        raise InputError(
            f"{path} holds no run: it has no {RECORD_FILE}. A run prints its folder when it begins."
        )
    return StoredRun(RunFolder(path))


def finished_folder(out: str) -> RunFolder:
    folder = open_audit(out) or open_run(out).folder
    if not folder.label_issues.exists():
        raise InputError(
            f"The run in {folder.path} has not audited its labels yet. Its command continues it."
        )
    return folder
