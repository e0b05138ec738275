"""The groups of Ray Train workers that a sweep keeps from one trial to the next."""

from dataclasses import dataclass
from typing import Any, Self
from uuid import uuid4

import ray

from cluster.nodes import free_marked, new_mark, on_the_head
from cluster.sizing import TrialSize
from trainables.ray_adapter import TrainWorkers

# The actors around a group only wait. Were they to reserve any CPU, even a fraction, they would keep a
# worker out, and enough of them would keep every worker out for ever.
MEMORY_TO_WAIT = 256 << 20


def place_to_wait(size: TrialSize) -> dict[str, float]:
    """Ray Train's controller runs beside its caller.

    Losing either would interrupt healthy workers elsewhere.
    """
    return on_the_head(2 * size.at_once * MEMORY_TO_WAIT)


@dataclass(frozen=True)
class WorkerGroup:
    name: str
    size: TrialSize
    actor: Any
    mark: dict[str, float]

    @classmethod
    def start(cls, size: TrialSize) -> Self:
        """Returns at once. The workers come when the cluster has room."""
        name, mark = f"train-workers-{uuid4().hex}", new_mark()
        threads = 2 * size.workers + 2  # Each worker asks and reports, beside `fit` and Tune's trial.
        kind: Any = ray.remote(TrainWorkers)
        options = kind.options(
            name=name,
            num_cpus=0,
            memory=MEMORY_TO_WAIT,
            max_concurrency=threads,
            resources=place_to_wait(size),
        )
        actor = options.remote(size.worker | mark, size.workers)
        actor.fit.remote(actor)
        return cls(name, size, actor, mark)

    def end(self) -> None:
        ray.kill(self.actor)
        free_marked(self.mark)


class WorkerGroups:
    """Attempts are known by Tune's ids."""

    def __init__(self, are_needed: bool) -> None:
        """Trials that train in Tune's own actors need none."""
        self._are_needed = are_needed
        self._busy: dict[str, WorkerGroup] = {}
        self._idle: list[WorkerGroup] = []

    def lend(self, tune_id: str, size: TrialSize) -> str | None:
        """The name of a group that is this attempt's until it is taken back."""
        if not self._are_needed:
            return None
        if any(group.size != size for group in self._idle):
            self.end_idle()
        group = self._busy[tune_id] = self._idle.pop() if self._idle else WorkerGroup.start(size)
        return group.name

    def take_back(self, tune_id: str, is_sound: bool) -> None:
        if (group := self._busy.pop(tune_id, None)) and is_sound:
            self._idle.append(group)
        elif group:
            group.end()

    def end_idle(self) -> None:
        while self._idle:
            self._idle.pop().end()

    def close(self) -> None:
        self._idle += self._busy.values()
        self._busy.clear()
        self.end_idle()
