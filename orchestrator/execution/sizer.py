"""The size of the work that Ray is given, and which executors do it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from cluster.address import may_autoscale
from cluster.nodes import node_resources
from cluster.sizing import MAX_CPUS_PER_WORKER, Node, ResourceError, Resources, TrialSize, size_trials
from coteach.core.errors import InputError
from coteach.core.executor import Executor, LocalExecutor
from orchestrator.config.schema import Config
from orchestrator.execution.ray_executor import RayExecutor


@dataclass(frozen=True)
class Sizer:
    """Sizes work for today's nodes. If those that it needs have left, it waits for them to come back."""

    resources: Resources
    first_nodes: Sequence[Node]
    """The cluster as it was when this command started."""

    def trials(self, count: int) -> TrialSize:
        return self._size(self.resources, count, is_search=True)

    def tasks(self, count: int) -> TrialSize:
        return self._size(self.resources.model_copy(update={"workers_per_trial": 1}), count, is_search=False)

    def cpu_tasks(self, count: int) -> TrialSize:
        wanted = {"workers_per_trial": 1, "gpus_per_worker": 0, "cpus_per_worker": None}
        return self._size(self.resources.model_copy(update=wanted), count, is_search=False)

    def _size(self, wanted: Resources, count: int, is_search: bool) -> TrialSize:
        at_first = size_or_refuse(wanted, self.first_nodes, count, is_search)
        with suppress(ResourceError):
            now = size_trials(wanted, node_resources(), count, is_search)
            if "GPU" in now.worker or "GPU" not in at_first.worker:
                return now
        return at_first


def choose_executors(sizer: Sizer, is_joined: bool, say: Callable[[str], None]) -> tuple[Executor, Executor]:
    """The executors for small jobs and for bulk work. One machine uses Ray only if it is large."""
    on_ray = RayExecutor(sizer.tasks, sizer.resources, say, sizer.cpu_tasks)
    # A GPU in exclusive mode takes one process at a time, and the driver would never let go of it.
    if is_joined or sizer.resources.gpus_per_worker == 1:
        return on_ray, on_ray
    (machine,) = sizer.first_nodes
    threads = sizer.resources.cpus_per_worker or min(machine["CPU"], MAX_CPUS_PER_WORKER)
    local = LocalExecutor(threads, on_ray.has_gpu)
    holds_several = machine.get("GPU", 0) > 1 if local.has_gpu else machine["CPU"] >= 2 * threads
    return local, on_ray if holds_several else local


def resources_of(config: Config) -> Resources:
    """With `autoscaling` worked out."""
    if config.resources.autoscaling is not None:
        return config.resources
    return config.resources.model_copy(update={"autoscaling": may_autoscale()})


def size_or_refuse(wanted: Resources, nodes: Sequence[Node], count: int, is_search: bool = True) -> TrialSize:
    try:
        return size_trials(wanted, nodes, count, is_search)
    except ResourceError as error:
        raise InputError(str(error)) from None
