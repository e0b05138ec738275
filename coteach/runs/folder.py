"""The folder of a run or an audit (`--out`), on a disk or on S3."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from coteach.core.background import every
from coteach.core.errors import InputError
from coteach.core.files import digest
from coteach.core.storage import CloudPath, Location
from coteach.networks.specs import MAIN_ENCODER
from coteach.runs.lease import Claim, claiming
from coteach.runs.record import RunRecord

RECORD_FILE, AUDIT_FILE, SUMMARY_FILE = "run.json", "audit.json", "summary.json"
SECONDS_BETWEEN_LOG_UPLOADS = 60


class RunFolder:
    def __init__(self, path: Location, record: RunRecord | None = None, claim: Claim | None = None) -> None:
        """Open a run's folder. If it holds no run, begin one with this `record`."""
        self.path, self._claim = path, claim
        self.record_file = path / RECORD_FILE
        self.summary = path / SUMMARY_FILE
        self.config = path / "config.yaml"
        self.given_settings = path / "given.yaml"
        self.label_issues = path / "label_issues.csv"
        self.noise_matrix = path / "noise_matrix.csv"
        self.annotators = path / "annotators.csv"
        self.decisions = path / "corrections.csv"
        self.skipped = path / "skipped.csv"
        self.report = path / "report.html"
        self.evidence = path / "evidence.json"
        self.studies = path / "optuna.db"
        self.log = path / "run.log"
        self.ledger = path / "ledger"
        self.trials = path / "trials"
        self.superseded = path / "superseded"
        self.targets = path / "targets"
        self.image_table = self.targets / "images.arrow"
        self.label_history = self.targets / "label-table.parquet"
        self.inspection = self.targets / "inspection.safetensors"
        self.views = self.targets / "views.safetensors"
        self.teacher_audit = self.targets / "teacher-audit.safetensors"
        self.network_beliefs = self.targets / "network-beliefs.safetensors"
        self._open(record)

    def weights(self, encoder: str = MAIN_ENCODER) -> Location:
        """The pretrained weights of the encoder with this id."""
        return self.path / f"{encoder}.safetensors"

    def carried_over(self, trial: str) -> Location:
        """In a warm start, the weights of this trial of the earlier run."""
        return self.targets / f"earlier-{trial}.safetensors"

    def _open(self, record: RunRecord | None) -> None:
        if record is None or self.record_file.exists():
            self.record = RunRecord.read(self.record_file)
        else:
            self._refuse_to_overwrite("A run")
            self.record = record
            self.save_record()

    def _refuse_to_overwrite(self, writer: str) -> None:
        ours = [file for file in vars(self).values() if isinstance(file, Path | CloudPath)]
        for file in [*ours, self.weights()]:
            if file not in (self.path, self.decisions, self.log, self.targets) and file.exists():
                raise InputError(
                    f"{writer} in {self.path} would overwrite your {file.name}. Choose another --out."
                )

    @property
    def is_taken_over(self) -> bool:
        """Whether another driver has the run now. Whatever this one would still write is out of date."""
        return bool(self._claim and self._claim.is_lost)

    def check_claim(self) -> None:
        if self._claim:
            self._claim.check()

    def save_record(self) -> None:
        self.check_claim()
        self.record.save(self.record_file)

    @contextmanager
    def log_on_disk(self) -> Iterator[Path]:
        """The file to append the log to. For S3, a temporary one that is uploaded now and then."""
        if not isinstance(log := self.log, CloudPath):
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

    def _open(self, record: RunRecord | None) -> None:
        if self.record_file.exists():
            raise InputError(f"{self.path} holds a run, which has an audit of its own. Choose another --out.")
        self.record_file = self.path / AUDIT_FILE
        if not self.record_file.exists():
            self._refuse_to_overwrite("An audit")
        self.record = record or RunRecord()

    def begin_afresh(self, corrections: Sequence[str]) -> None:
        """The id names the report's decisions in the browser, so it stays until they have been applied."""
        self.record.id = digest(ascii((str(self.path), corrections)), 32)
        self.save_record()
        for file in self.summary, self.image_table, self.inspection, self.views, self.annotators:
            file.unlink(missing_ok=True)


@contextmanager
def claim_run_folder(
    path: Location, record: RunRecord, say: Callable[[str], None] = print
) -> Iterator[RunFolder]:
    with claiming(path, say) as claim:
        yield RunFolder(path, record, claim)
