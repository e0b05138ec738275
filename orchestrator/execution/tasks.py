"""Ray tasks for the heavy work outside trials, since the driver may sit on a small node."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import ray

from cluster.nodes import node_resources
from orchestrator.errors import RunError, root_cause
from orchestrator.execution.run import Run
from orchestrator.execution.waiting import SECONDS_BETWEEN_LOOKS, Watch

Job = Callable[[dict[str, float]], Any]


def results_of(run: Run, jobs: Sequence[Job], work: str) -> list[Any]:
    """In the jobs' order. `work` names them for the user."""
    with run.terminal.progress(work.capitalize(), None), explaining_failure(run, work):
        results = dict(on_workers(run, jobs))
    return [results[position] for position in range(len(jobs))]


def on_workers(run: Run, jobs: Iterable[Job], count: int | None = None) -> Iterator[tuple[int, Any]]:
    """Call each job with its worker's resources, which are those of trials' workers, under the same limits.

    Yields each job's position and result as it ends. Ray repeats a job whose worker or node is lost.
    Given their `count`, the jobs are made only as workers come free.
    """

    def announce_and_do(job: Job, resources: dict[str, float]) -> Iterator[Any]:
        yield None  # Without its dashboard, Ray does not tell a waiting task from a running one.
        yield job(resources)

    if count is None:
        count = len(jobs := list(jobs))
    size, remaining = run.size_tasks(count), iter(jobs)
    others = {name: amount for name, amount in size.worker.items() if name not in ("CPU", "GPU")}
    # Given here, not in `options`, a GPU makes Ray end the process after the task, which frees its memory.
    remote = ray.remote(num_cpus=size.worker["CPU"], num_gpus=size.worker.get("GPU", 0), resources=others)
    task: Any = remote(announce_and_do)
    watch, since, asked = Watch(run, size), time.monotonic(), 0
    positions: dict[Any, int] = {}
    working: set[Any] = set()
    while positions or asked < count:
        while asked < count and len(positions) < size.at_once:
            positions[task.remote(next(remaining), size.worker)] = asked
            asked += 1
        ready: Any = ray.wait(list(positions), timeout=SECONDS_BETWEEN_LOOKS)[0]
        for stream in ready:
            result = ray.get(next(stream))
            if stream in working:
                working.remove(stream)
                yield positions.pop(stream), result
                since = time.monotonic()
            else:
                working.add(stream)
        is_working = bool(ready) or (bool(working) and size.fits(node_resources()))
        watch.look(None if is_working else "A task", since, is_working)


@contextmanager
def explaining_failure(run: Run, work: str) -> Iterator[None]:
    try:
        yield
    except ray.exceptions.RayError as error:
        print(error)  # To the run's log.
        raise RunError(f"{work} failed ({root_cause(error)}). Details are in {run.folder.log}.") from error
