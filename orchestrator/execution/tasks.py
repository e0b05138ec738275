"""Handing a step's jobs to the run's executor, and what the user is told if work fails."""

import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from coteach.audit.workspace import Workspace
from coteach.core.errors import RunError, root_cause
from coteach.core.executor import Job as Job
from coteach.core.executor import JobError


def results_of(run: Workspace, jobs: Sequence[Job], work: str, on_cpus: bool = False) -> list[Any]:
    """The results of a few small jobs, in their order. `work` names them for the user."""
    with run.terminal.progress(work.capitalize(), None), explaining_failure(run, work):
        results = dict((run.executor.on_cpus() if on_cpus else run.executor).map(jobs, len(jobs)))
    return [results[position] for position in range(len(jobs))]


def on_workers(run: Workspace, jobs: Iterable[Job], count: int | None = None) -> Iterator[tuple[int, Any]]:
    """`Executor.map`, for work on every image. Given their `count`, the jobs are made only as needed."""
    if count is None:
        count = len(jobs := list(jobs))
    return run.bulk_executor.map(jobs, count)


@contextmanager
def explaining_failure(run: Workspace, work: str) -> Iterator[None]:
    try:
        yield
    except JobError as error:
        print(error)  # To the run's log.
        raise RunError(f"{work} failed ({root_cause(error)}). Details are in {run.folder.log}.") from error


@contextmanager
def without_failing(run: Workspace, part: str, loss: str) -> Iterator[None]:
    """A fault in the report would recur in every resume, and keep a run with a model from ever finishing."""
    run.folder.state.notes.pop(part, None)
    try:
        yield
    except OSError:  # Once the storage is mended, a resume loses nothing.
        raise
    except Exception as error:
        run.folder.check_claim()
        traceback.print_exc()
        run.folder.state.notes[part] = f"{loss}: {root_cause(error)}. The run's log has the details."
