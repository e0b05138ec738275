"""Trials whose files are damaged or gone. Such a trial starts again, and every other trial stays as it is."""

import re
from collections.abc import Iterator

from safetensors import SafetensorError, safe_open

from coteach.core.files import DamagedError, read_array
from coteach.core.storage import Location, files_in, on_disk
from coteach.data.image_table import ImageTable
from coteach.runs.ledger import TrialRecord, checkpoint_file, trial_id, val_probabilities_file
from orchestrator.execution.run import Run
from trainables.specs import LIMIT_FILE


def needed_files(run: Run, record: TrialRecord) -> set[Location]:
    """The files of the best epoch, and those from which a running trial would continue."""
    named = {run.folder.path / name for name in (record.checkpoint, record.val_probabilities) if name}
    if record.state == "running" and record.epochs:
        folder, last = run.folder.trials / record.id, len(record.epochs)
        named |= {checkpoint_file(folder, last), val_probabilities_file(folder, last)}
    return named


def mend_run(run: Run) -> None:
    """Before any step of a continued run: leave what is damaged for its step to make again."""
    for file in files_in(run.folder.targets):
        if file.name.endswith((".npy", ".safetensors", ".arrow")) and not _opens(file):
            run.terminal.warn(f"{file} is damaged, so it is made again.")
            file.unlink()
    for record in _records(run):
        if record.params:
            restart_if_damaged(run, record)
        else:
            _restart(run, record, run.folder.ledger / f"{record.id}.json")


def restart_if_damaged(run: Run, record: TrialRecord) -> None:
    if damaged := [file for file in needed_files(run, record) if not _opens(file)]:
        _restart(run, record, min(damaged, key=str))


def _restart(run: Run, record: TrialRecord, damaged: Location) -> None:
    run.terminal.warn(f"{damaged} is damaged or missing, so {record.id} starts again.")
    if run.folder.record.finished_steps.pop(record.step, None) is not None:
        run.folder.record.reopened.append(record.step)
    run.folder.save_record()
    run.tracker.forget(record.id)
    record.state, record.epochs, record.attempts = "running", [], []
    record.checkpoint = record.val_probabilities = record.stop_after = record.shortened_to = None
    (run.folder.trials / record.id / LIMIT_FILE).unlink(missing_ok=True)
    run.ledger.save(record)


def _records(run: Run) -> Iterator[TrialRecord]:
    """All of the ledger. A record that is damaged, or missing below a later one, has no parameters."""
    counts: dict[str, int] = {}
    for file in files_in(run.folder.ledger):
        if found := re.fullmatch(r"(\w+)-(\d+)\.json", file.name):
            counts[found[1]] = max(counts.get(found[1], 0), int(found[2]) + 1)
    for step, count in sorted(counts.items()):
        for number in range(count):
            id = trial_id(step, number)
            try:
                yield TrialRecord.read(run.folder.ledger / f"{id}.json")
            except (DamagedError, FileNotFoundError):
                yield TrialRecord(id=id, step=step, number=number, params={}, seed=0)


def _opens(file: Location) -> bool:
    try:
        if file.name.endswith(".npy"):
            read_array(file)
        elif file.name.endswith(".arrow"):
            ImageTable.read(file)
        else:
            with on_disk(file) as local:
                safe_open(local, framework="numpy")
    except (DamagedError, SafetensorError, FileNotFoundError):
        return False
    return True
