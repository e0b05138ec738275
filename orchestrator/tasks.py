"""Ray tasks for the heavy work outside trials, since the driver may sit on a small node."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import ray

from orchestrator.errors import RunError, root_cause
from orchestrator.run import Run


def on_workers(
    run: Run,
    function: Callable[..., Any],
    calls: Sequence[tuple[Any, ...]],
    on_result: Callable[[Any], None] = lambda result: None,
) -> list[Any]:
    """`function(*call, resources)` for each call, with the resources and the limits of trials."""
    size = run.size_trials(len(calls), is_search=False)
    others = {name: amount for name, amount in size.worker.items() if name not in ("CPU", "GPU")}
    # Given here, not in `options`, a GPU makes Ray end the process after the task, which frees its memory.
    task = ray.remote(num_cpus=size.worker["CPU"], num_gpus=size.worker.get("GPU", 0), resources=others)(
        function
    )
    started: list[ray.ObjectRef] = []
    running: list[ray.ObjectRef] = []
    while running or len(started) < len(calls):
        for call in calls[len(started) :][: size.at_once - len(running)]:
            started.append(task.remote(*call, size.worker))
            running.append(started[-1])
        (done,), running = ray.wait(running)
        on_result(ray.get(done))
    return ray.get(started)


@contextmanager
def explaining_failure(run: Run, work: str) -> Iterator[None]:
    try:
        yield
    except ray.exceptions.RayError as error:
        print(error)  # To the run's log.
        raise RunError(f"{work} failed ({root_cause(error)}). Details are in {run.folder.log}.") from error
