"""What the steps of an audit or a run work with: the settings, the images, the folder and the executors."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from coteach.auditing import cache_names, locations
from coteach.auditing.settings import AuditSettings
from coteach.core.errors import RunError, root_cause
from coteach.core.executor import Executor, Job, JobError, Result
from coteach.core.storage import CloudPath, Location
from coteach.core.terminal import Terminal
from coteach.data.cache import is_complete, publish
from coteach.data.dataset import Dataset
from coteach.data.findings import FINDINGS_FILE, Findings
from coteach.data.image_table import ImageTable
from coteach.data.prepared import PreparedData, Split
from coteach.data.run_data import PIXELS, RunData
from coteach.networks.choosing import ChosenEncoder
from coteach.quality.outlier_detector import OutlierDetector
from coteach.quality.views import ViewChoice
from coteach.runs.folder import RunFolder


@dataclass
class Workspace:
    config: AuditSettings
    dataset: Dataset
    prepared: PreparedData
    encoders: Sequence[ChosenEncoder]
    """The main one first."""
    folder: RunFolder
    terminal: Terminal
    executor: Executor
    """For small jobs."""
    bulk_executor: Executor
    """For work on every image, which can repay starting several workers."""

    def __post_init__(self) -> None:
        """These describe the images as they were prepared, until the inspection replaces them."""
        self.table, self.manifest = ImageTable.of_prepared(self.prepared), self.prepared.manifest
        self.findings = Findings.read(self.prepared.folder / FINDINGS_FILE)
        self.outlier_detector: OutlierDetector | None = None
        self.views: ViewChoice | None = None
        self._table_file: Location | None = None

    def store_table(self, table: ImageTable) -> None:
        self.folder.save_record()  # First, for a note that explains the change.
        table.save(self.folder.image_table)
        self.table, self._table_file = table, self.folder.image_table

    @property
    def encoder(self) -> ChosenEncoder:
        return self.encoders[0]

    @property
    def second_view(self) -> ChosenEncoder | None:
        """The teacher's second encoder."""
        return next((x for x in self.encoders[1:] if x.is_view), None)

    @property
    def has_features(self) -> bool:
        """Whether the main encoder's features of every image are computed."""
        return self.encoder.settings.frozen or self.config.has_teacher

    @property
    def embedding_encoders(self) -> list[ChosenEncoder]:
        """All whose features are."""
        return [self.encoder] * self.has_features + [x for x in self.encoders[1:] if x.settings.frozen]

    @property
    def data(self) -> RunData:
        folders = {x.id: cache_names.entry_folder(x, self.prepared) for x in self.embedding_encoders}
        folders = {PIXELS: self.prepared.folder} | folders
        return RunData(
            entries={
                name: locations.for_workers(folder, self.folder.path) for name, folder in folders.items()
            },
            weights={x.id: self.folder.weights(x.id) for x in self.encoders if x.weights},
            widths={x.id: x.features for x in self.embedding_encoders},
            table=self._table_file,
            cache=self.config.data.cache,
        )

    def pixels(self, images: ImageTable) -> Split:
        """From this machine's cache."""
        return self.prepared.everything().take(images.prepared_rows_N, images.labels_N)

    def upload(self, folder: Path, input: str) -> None:
        """With a run on S3, copy an entry of this machine's cache there, once."""
        if isinstance(entry := self.data.entries[input], CloudPath) and not is_complete(entry):
            self.terminal.say(f"Uploading the prepared data to {entry}")
            with self.terminal.progress("Uploading", None):
                publish(folder, entry)

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        """Time a step, and record that it has finished."""
        started = time.perf_counter()
        yield
        self.folder.record.finished_steps.setdefault(name, round(time.perf_counter() - started, 1))
        self.folder.save_record()

    def do(self, job: Job[Result], work: str, on_cpus: bool = False) -> Result:
        """One small job. `work` names it for the user, as in "fitting the teacher"."""
        return self.do_all([job], work, self.executor.on_cpus() if on_cpus else None)[0]

    def do_all(
        self, jobs: Sequence[Job[Result]], work: str, executor: Executor | None = None
    ) -> list[Result]:
        """Their results, in their order."""
        results = {}
        with self.terminal.progress(work.capitalize(), len(jobs) if len(jobs) > 1 else None) as advance:
            for position, result in (
                self.as_done(jobs, len(jobs), work, executor or self.executor) if jobs else ()
            ):
                results[position] = result
                advance(1)
        return [results[position] for position in range(len(jobs))]

    def as_done(
        self, jobs: Iterable[Job[Result]], count: int, work: str, executor: Executor | None = None
    ) -> Iterator[tuple[int, Result]]:
        """`Executor.map`, by default for bulk work, with a failure explained to the user."""
        try:
            yield from (executor or self.bulk_executor).map(jobs, count)
        except JobError as error:
            print(error)  # To the run's log.
            raise RunError(
                f"{work} failed ({root_cause(error)}). Details are in {self.folder.log}."
            ) from error
