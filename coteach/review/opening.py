"""From the folder of an audit or a run to a review of its data."""

import json
import shlex
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from coteach.auditing.examining import audit_workspace, examine, read_dataset
from coteach.auditing.settings import AuditSettings
from coteach.core.errors import InputError
from coteach.core.files import write_atomically
from coteach.core.storage import location_of
from coteach.core.terminal import Terminal
from coteach.data.dataset import Dataset
from coteach.quality.intervals import Interval
from coteach.report.pages import with_corrections
from coteach.review.decision_file import DecisionFile
from coteach.review.images import ReviewedImages
from coteach.review.session import Session
from coteach.runs.folder import AuditFolder, RunFolder


@dataclass(frozen=True)
class OpenReview:
    folder: RunFolder
    dataset: Dataset
    session: Session
    images: ReviewedImages
    audited_noise: Interval | None
    """As the folder's report has it."""

    @property
    def has_a_teacher(self) -> bool:
        """On photographs, one that sees only pixels would judge worse than the run's networks did."""
        is_of_an_audit = isinstance(self.folder, AuditFolder)
        return self.session.work.has_features or is_of_an_audit or not self.dataset.sides.are_photographs

    @property
    def has_files(self) -> bool:
        """Whether each image is a file that a manifest can name."""
        is_inside_tables = any(source.holds_its_images for source in self.dataset.sources.values())
        return not is_inside_tables and bool(self.session.work.config.data.train)

    @property
    def cleaning_command(self) -> str:
        output = "cleaned.csv" if self.has_files else "cleaned.parquet"
        return shlex.join(["coteach", "clean", str(self.folder.path), "--output", output])

    def command(self, name: str) -> str:
        """`coteach run` or `coteach audit`, with the decisions."""
        own = [str(self.folder.decisions)] * bool(self.session.file.by_id)
        files = [*self.session.work.config.data.corrections, *own]
        return with_corrections(name, self.folder, files)


@contextmanager
def open_review(
    folder: RunFolder, config: AuditSettings, terminal: Terminal, random_share: float | None = None
) -> Iterator[OpenReview]:
    """The data is read again, and what has left the cache is made again. The folder is only read."""
    if config.noise.kind:
        raise InputError(
            f"noise.kind changed the labels of {folder.path} on purpose. Review an audit of the real ones."
        )
    # The folder's own decisions may have been applied to it since. They stay open to change.
    earlier = [name for name in config.data.corrections if not _is_same(name, folder)]
    config = config.changed({"data.corrections": earlier, "backbone.frozen": config.backbone.is_pretrained})
    dataset = read_dataset(config, terminal)
    with tempfile.TemporaryDirectory() as scratch:
        with audit_workspace(config, dataset, AuditFolder(Path(scratch, "work")), terminal) as work:
            # The same features and networks as judged the labels, and no wait for a choice.
            for file in folder.views, folder.network_beliefs:
                if file.exists():
                    write_atomically(work.folder.targets / file.name, file.read_bytes())
            work.folder.record.view_averages_turns = folder.record.view_averages_turns
            examine(work)
        decisions = DecisionFile(folder.decisions, dataset.sources["train"], terminal.warn)
        session = Session(work, decisions, folder.label_issues, random_share)
        yield OpenReview(
            folder, dataset, session, ReviewedImages(work, session.table), _audited_noise(folder)
        )


def _audited_noise(folder: RunFolder) -> Interval | None:
    summary = json.loads(folder.summary.read_bytes()) if folder.summary.exists() else {}
    return Interval(summary["noise_rate"], *summary["noise_range"]) if summary.get("noise_range") else None


def _is_same(name: str, folder: RunFolder) -> bool:
    file, own = location_of(name), folder.decisions
    return (
        file.resolve() == own.resolve() if isinstance(file, Path) and isinstance(own, Path) else file == own
    )
