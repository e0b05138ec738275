"""Doing the work between sweeps as Ray tasks, since a cluster's driver may sit on a small node."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import ray

from cluster.nodes import node_resources
from cluster.sizing import Resources, TrialSize
from coteach.core.executor import Job, JobError, Result
from orchestrator.execution.waiting import SECONDS_BETWEEN_LOOKS, WaitMonitor


@dataclass(frozen=True)
class RayExecutor:
    """A job's worker is like a trial's, under the same limits. Ray repeats a job whose worker is lost."""

    size_for: Callable[[int], TrialSize]
    """For so many jobs, on the nodes that there are just then."""
    settings: Resources
    say: Callable[[str], None]
    size_on_cpus: Callable[[int], TrialSize] | None = None

    def on_cpus(self) -> "RayExecutor":
        return replace(self, size_for=self.size_on_cpus) if self.size_on_cpus and self.has_gpu else self

    @property
    def has_gpu(self) -> bool:
        return "GPU" in self.size_for(1).worker

    def workers_for(self, jobs: int) -> int:
        return self.size_for(jobs).at_once

    def map(self, jobs: Iterable[Job[Result]], count: int) -> Iterator[tuple[int, Result]]:
        try:
            yield from self._map(iter(jobs), count)
        except ray.exceptions.RayError as error:
            raise JobError(str(error)) from error

    def _map(self, remaining: Iterator[Job[Any]], count: int) -> Iterator[tuple[int, Any]]:
        def announce_and_do(job: Job[Any], resources: dict[str, float]) -> Iterator[Any]:
            yield None  # Without its dashboard, Ray does not tell a waiting task from a running one.
            yield job(resources)

        size = self.size_for(count)
        others = {name: amount for name, amount in size.worker.items() if name not in ("CPU", "GPU")}
        # Given here, not in `options`, a GPU makes Ray end the process after the task, freeing its memory.
        remote = ray.remote(num_cpus=size.worker["CPU"], num_gpus=size.worker.get("GPU", 0), resources=others)
        task: Any = remote(announce_and_do)
        watch, since, asked = WaitMonitor(self.settings, size, self.say), time.monotonic(), 0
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
