"""Ray tasks for the heavy work outside trials, since the driver may sit on a small node."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import ray

from orchestrator.errors import RunError, root_cause
from orchestrator.run import Run


def on_workers(run: Run, function: Callable[..., Any], tasks: int) -> Callable[..., Any]:
    """Starts `function(*arguments, resources)` with the resources of a trial's worker."""
    worker = run.size_trials(tasks).worker
    others = {name: amount for name, amount in worker.items() if name not in ("CPU", "GPU")}
    task = ray.remote(function).options(
        num_cpus=worker["CPU"], num_gpus=worker.get("GPU", 0), resources=others
    )
    return lambda *arguments: task.remote(*arguments, worker)


@contextmanager
def explaining_failure(run: Run, work: str) -> Iterator[None]:
    try:
        yield
    except ray.exceptions.RayError as error:
        print(error)  # To the run's log.
        raise RunError(f"{work} failed ({root_cause(error)}). Details are in {run.folder.log}.") from error
