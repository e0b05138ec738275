"""Ray tasks for the heavy work outside trials, since the driver may sit on a small node."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import ray

from cluster.nodes import node_resources
from orchestrator.errors import RunError, root_cause
from orchestrator.run import Run
from orchestrator.waiting import SECONDS_BETWEEN_LOOKS, Watch


def on_workers(
    run: Run, function: Callable[..., Any], calls: Sequence[tuple[Any, ...]]
) -> Iterator[tuple[int, Any]]:
    """`function(*call, resources)` for each call, with the resources and the limits of trials' workers.

    Yields each call's position and result as it ends. Ray repeats a call whose worker or node is lost.
    """
    size = run.size_tasks(len(calls))
    others = {name: amount for name, amount in size.worker.items() if name not in ("CPU", "GPU")}
    # Given here, not in `options`, a GPU makes Ray end the process after the task, which frees its memory.
    task = ray.remote(num_cpus=size.worker["CPU"], num_gpus=size.worker.get("GPU", 0), resources=others)(
        function
    )
    watch, since, started = Watch(run, size), time.monotonic(), 0
    running: dict[ray.ObjectRef, int] = {}
    while running or started < len(calls):
        while started < len(calls) and len(running) < size.at_once:
            running[task.remote(*calls[started], size.worker)] = started
            started += 1
        done, _ = ray.wait(list(running), timeout=SECONDS_BETWEEN_LOOKS)
        if done:
            yield running.pop(done[0]), ray.get(done[0])
        else:
            watch.look(None if size.fits(node_resources()) else "A task", since, is_working=False)


@contextmanager
def explaining_failure(run: Run, work: str) -> Iterator[None]:
    try:
        yield
    except ray.exceptions.RayError as error:
        print(error)  # To the run's log.
        raise RunError(f"{work} failed ({root_cause(error)}). Details are in {run.folder.log}.") from error
