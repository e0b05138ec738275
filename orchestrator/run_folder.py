"""The folder of one run (`--out`): its layout, and which steps have finished."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import Field

from orchestrator.errors import InputError
from trainables.files import Stored

FORMAT = 1


class RunState(Stored):
    format: int = FORMAT
    identity: dict[str, Any] = Field(description="The data's fingerprint, and settings by dotted key.")
    mlflow_run_id: str | None = None
    finished_steps: dict[str, float] = Field(default={}, description="The seconds that each took.")


class RunFolder:
    def __init__(self, path: Path, identity: dict[str, Any]) -> None:
        """Open a run's folder, or begin one. Refuses a folder that holds anything but this same run."""
        self.path = path
        self.summary = path / "summary.json"
        self.config = path / "config.yaml"
        self.label_issues = path / "label_issues.csv"
        self.skipped = path / "skipped.csv"
        self.weights = path / "backbone.safetensors"
        self.log = path / "run.log"
        self.ledger = path / "ledger"
        self.trials = path / "trials"
        self._state_file = path / "run.json"

        if self._state_file.exists():
            self.state = RunState.read(self._state_file)
            self._check_same_run(identity)
            return
        for ours in (
            self.summary,
            self.config,
            self.label_issues,
            self.skipped,
            self.weights,
            self.ledger,
            self.trials,
        ):
            if ours.exists():
                raise InputError(f"A run in {path} would overwrite your {ours.name}. Choose another --out.")
        self.state = RunState(identity=identity)
        self.save_state()

    def save_state(self) -> None:
        self.state.save(self._state_file)

    def _check_same_run(self, identity: dict[str, Any]) -> None:
        stored = self.state.identity
        if changes := [
            f"{key}: {stored.get(key)} there, {identity.get(key)} now"
            for key in sorted(stored.keys() | identity.keys())
            if stored.get(key) != identity.get(key)
        ]:
            heading = f"{self.path} holds a run with other data or settings. Choose another --out."
            raise InputError("\n  ".join([heading, *changes]))


@contextmanager
def claim_run_folder(path: Path, identity: dict[str, Any]) -> Iterator[RunFolder]:
    """Hold a folder against other drivers. The system frees the lock if this one dies."""
    path.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(path / ".lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another run is working in {path}. Wait for it, or choose another --out.") from None
    with lock:
        yield RunFolder(path, identity)
