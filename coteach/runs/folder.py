"""The folder of one run (`--out`), on a disk or on S3: its layout, and which steps have finished."""

import hashlib
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from pydantic import Field

from coteach.core.background import every
from coteach.core.errors import InputError
from coteach.core.files import Stored
from coteach.core.storage import Location, S3Path, location_of
from coteach.runs.lease import Claim, claiming
from orchestrator.config import schema

FORMAT = 1
READING_RULES = 2
"""How images become a run's inputs. Under 1, a val picture that is also in test stays in val, a folder is
read once for each link to it, a timm model under an old name is fed 224 pixels with ImageNet's mean, every
picture is cropped, and a train image leaves if its exact copy is held out.
A run keeps the rules that it began with."""
STATE_FILE, AUDIT_FILE, SUMMARY_FILE = "run.json", "audit.json", "summary.json"
SECONDS_BETWEEN_LOG_UPLOADS = 60


class RunState(Stored):
    remedy = "Restore it from a copy, or start a new run with another --out."

    format: int = FORMAT
    id: str = Field(default_factory=lambda: uuid.uuid4().hex, description="Also a tag of its MLflow run.")
    identity: dict[str, Any] = Field(description="The data's fingerprint, and settings by dotted key.")
    effort: dict[str, Any] = Field(default={}, description="The trial counts and time budget last given.")
    finished_steps: dict[str, float] = Field(default={}, description="The seconds that each took.")
    notes: dict[str, str] = Field(default={}, description="By step, what the user should know.")
    config_format: int = Field(default=1, description="The config format of the release that began the run.")
    reading_rules: int = Field(default=1, description="See `READING_RULES`.")
    reopened: list[str] = Field(
        default=[], description="Sweeps that had finished before a trial of theirs was damaged."
    )
    noise_before_stage_one: float | None = Field(default=None, description="Centres stage one's search.")
    noise_after_stage_one: float | None = Field(
        default=None, description="Centres the forget rate's search. A teacher sets it."
    )


class RunFolder:
    def __init__(self, path: Location, identity: dict[str, Any], claim: Claim | None = None) -> None:
        """Open a run's folder, or begin one. Refuses a folder that holds anything but this same run."""
        self.path, self._claim = path, claim
        self.summary = path / SUMMARY_FILE
        self.config = path / "config.yaml"
        self.given_settings = path / "given.yaml"
        self.label_issues = path / "label_issues.csv"
        self.noise_matrix = path / "noise_matrix.csv"
        self.report = path / "report.html"
        self.evidence = path / "evidence.json"
        self.studies = path / "optuna.db"
        self.skipped = path / "skipped.csv"
        self.weights = path / "backbone.safetensors"
        self.log = path / "run.log"
        self.ledger = path / "ledger"
        self.trials = path / "trials"
        self.targets = path / "targets"
        self.label_table = self.targets / "label-table.parquet"
        self.spoiled_labels = self.targets / "spoiled-labels.npy"
        self.pre_cleaned_labels = self.targets / "pre-cleaned-labels.npy"
        self.reviewed_rows = self.targets / "reviewed-rows.npy"
        self.previous_labels = self.targets / "labels-before-review.npy"
        self.teacher_audit = self.targets / "teacher-audit.safetensors"
        self.votes = self.targets / "votes.npy"
        self.annotators = path / "annotators.csv"
        self.decisions = path / "corrections.csv"
        self.inspection = self.targets / "inspection.safetensors"
        self.state_file = path / STATE_FILE
        self._open(identity)

    def _open(self, identity: dict[str, Any]) -> None:
        path = self.path
        if self.state_file.exists():
            self.state = RunState.read(self.state_file)
            if changes := differences(self.state.identity, identity):
                heading = f"{path} holds a run with other data or settings. Choose another --out."
                raise InputError("\n  ".join([heading, *changes]))
            return
        self._refuse_to_overwrite("A run")
        self.state = RunState(identity=identity, config_format=schema.FORMAT, reading_rules=READING_RULES)
        self.save_state()

    @property
    def label_files(self) -> tuple[Location, ...]:
        """What follows from the labels, and is made only if it is missing."""
        return (
            self.spoiled_labels,
            self.pre_cleaned_labels,
            self.reviewed_rows,
            self.previous_labels,
            self.teacher_audit,
            self.inspection,
            self.votes,
            self.annotators,
        )

    def _refuse_to_overwrite(self, writer: str) -> None:
        files = self.summary, self.config, self.label_issues, self.noise_matrix, self.skipped, self.weights
        for ours in (
            *files,
            self.report,
            self.evidence,
            self.studies,
            self.given_settings,
            self.ledger,
            self.trials,
            *self.label_files,
        ):
            if ours.exists():
                raise InputError(
                    f"{writer} in {self.path} would overwrite your {ours.name}. Choose another --out."
                )

    @property
    def is_taken_over(self) -> bool:
        """Whether another driver has the run now. Whatever this one would still write is out of date."""
        return bool(self._claim and self._claim.is_lost)

    def check_claim(self) -> None:
        if self._claim:
            self._claim.check()

    def save_state(self) -> None:
        self.check_claim()
        self.state.save(self.state_file)

    @contextmanager
    def log_on_disk(self) -> Iterator[Path]:
        """The file to append the log to. For S3, a temporary one that is uploaded now and then."""
        if not isinstance(log := self.log, S3Path):
            yield log
            return

        def upload() -> None:
            if not self.is_taken_over:
                log.write_bytes(spool.read_bytes())

        with tempfile.TemporaryDirectory() as scratch:
            spool = Path(scratch, log.name)
            spool.write_bytes(log.read_bytes() if log.exists() else b"")
            try:
                with every(SECONDS_BETWEEN_LOG_UPLOADS, upload):
                    yield spool
            finally:
                with suppress(OSError):  # It must not hide the error that ended the run.
                    upload()


class AuditFolder(RunFolder):
    """The folder of `coteach audit`. An audit is quick, so each one replaces the last."""

    def _open(self, identity: dict[str, Any]) -> None:
        if self.state_file.exists():
            raise InputError(f"{self.path} holds a run, which has an audit of its own. Choose another --out.")
        self.state_file = self.path / AUDIT_FILE
        if not self.state_file.exists():
            self._refuse_to_overwrite("An audit")
        self.state = RunState(identity=identity, config_format=schema.FORMAT, reading_rules=READING_RULES)

    def begin_afresh(self, corrections: Sequence[str]) -> None:
        """The id names the report's decisions in the browser, so it stays until they have been applied."""
        self.state.id = hashlib.sha256(ascii((str(self.path), corrections)).encode()).hexdigest()[:32]
        self.save_state()
        for file in self.summary, *self.label_files:
            file.unlink(missing_ok=True)


def differences(stored: dict[str, Any], given: dict[str, Any]) -> list[str]:
    return [
        f"{key}: {stored.get(key)} there, {given.get(key)} now"
        for key in sorted(stored.keys() | given.keys())
        if stored.get(key) != given.get(key)
    ]


def first_fitting(default: Location, effort: dict[str, Any]) -> Location:
    """The default folder, or NAME-2 and so on where that has finished with other trial counts or budget."""
    path = default
    for number in count(2):
        if not (path / SUMMARY_FILE).exists() or RunState.read(path / STATE_FILE).effort == effort:
            break
        if isinstance(default, S3Path):
            path = S3Path(f"{default.path}-{number}", default.options)
        else:
            path = location_of(f"{default}-{number}")
    return path


@contextmanager
def claim_run_folder(
    path: Location, identity: dict[str, Any], say: Callable[[str], None] = print
) -> Iterator[RunFolder]:
    with claiming(path, say) as claim:
        yield RunFolder(path, identity, claim)
