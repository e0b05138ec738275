"""From the folder of an audit or a run to a review of its data."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from coteach.audit.examining import examined
from coteach.core.errors import InputError
from coteach.core.storage import location_of
from coteach.core.terminal import Terminal
from coteach.data.dataset import Dataset, open_dataset
from coteach.report.pages import with_corrections
from coteach.review.decisions import DecisionFile
from coteach.review.images import ReviewedImages
from coteach.review.session import Session
from coteach.runs.folder import AuditFolder, RunFolder
from coteach.runs.stored_run import open_audit, open_run
from orchestrator.config.loading import changed, load_config


@dataclass(frozen=True)
class OpenReview:
    folder: RunFolder
    dataset: Dataset
    session: Session
    images: ReviewedImages

    @property
    def has_a_teacher(self) -> bool:
        """On photographs, one that sees only pixels would judge worse than the run's networks did."""
        run = self.session.run
        return (
            run.has_features or isinstance(self.folder, AuditFolder) or not self.dataset.sides.are_photographs
        )

    def command(self, name: str) -> str:
        """`coteach run` or `coteach audit`, with the decisions."""
        files = [*self.session.run.config.data.corrections, str(self.folder.decisions)]
        return with_corrections(name, self.folder, files)


def finished_folder(out: str) -> RunFolder:
    folder = open_audit(out) or open_run(out).folder
    if not folder.label_issues.exists():
        raise InputError(
            f"The run in {folder.path} has not audited its labels yet. Its command continues it."
        )
    return folder


@contextmanager
def open_review(
    folder: RunFolder, terminal: Terminal, random_share: float | None = None
) -> Iterator[OpenReview]:
    """The data is read again, and what has left the cache is made again. The folder is only read."""
    with tempfile.TemporaryDirectory() as scratch:
        if not isinstance(file := folder.config, Path):
            (file := Path(scratch, "stored.yaml")).write_bytes(folder.config.read_bytes())
        config = load_config(file, default_preset="quick")
        if config.noise.kind:
            raise InputError(
                f"The labels of {folder.path} were spoiled on purpose, by noise.kind. "
                "Review an audit of the real ones."
            )
        # The folder's own decisions may have been applied to it since. They stay open to change.
        earlier = [name for name in config.data.corrections if not _is_same(name, folder)]
        config = changed(
            config, {"data.corrections": earlier, "backbone.frozen": config.backbone.is_pretrained}
        )
        dataset = open_dataset(config.data, terminal, use_unlabelled=bool(config.relabel.rounds))
        with examined(
            config, dataset, AuditFolder(Path(scratch, "work"), {}), terminal, may_join=False
        ) as opened:
            run, dataset = opened
        decisions = DecisionFile(folder.decisions, dataset.sources["train"], terminal.warn)
        session = Session(run, decisions, folder.label_issues, random_share)
        yield OpenReview(folder, dataset, session, ReviewedImages(run, dataset))


def _is_same(name: str, folder: RunFolder) -> bool:
    file, own = location_of(name), folder.decisions
    return (
        file.resolve() == own.resolve() if isinstance(file, Path) and isinstance(own, Path) else file == own
    )
