"""The interface through which work between sweeps is done, and doing that work in this process."""

import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

from joblib import cpu_count

from cluster.gpus import why_cuda_fails
from cluster.sizing import Resources

Job = Callable[[dict[str, float]], Any]
"""It is called with the resources that it may use: `CPU`, and perhaps `GPU`. It must survive pickling."""


class JobError(RuntimeError):
    """A job raised, or its worker was lost too often. The text holds the traceback."""


class Executor(Protocol):
    @property
    def has_gpu(self) -> bool: ...

    def on_cpus(self) -> "Executor":
        """For jobs that would leave a GPU idle, and can use several cores."""

    def workers_for(self, jobs: int) -> int:
        """How many of so many jobs would run at once."""

    def map(self, jobs: Iterable[Job], count: int) -> Iterator[tuple[int, Any]]:
        """Each job's position and result, as it ends. Jobs are taken only as there is room for them."""


@dataclass(frozen=True)
class LocalExecutor:
    """One job after another, in this process. That saves starting a worker and importing torch for each."""

    resources: dict[str, float]

    @property
    def has_gpu(self) -> bool:
        return "GPU" in self.resources

    def on_cpus(self) -> Executor:
        return LocalExecutor({"CPU": self.resources["CPU"]})

    def workers_for(self, jobs: int) -> int:
        return 1

    def map(self, jobs: Iterable[Job], count: int) -> Iterator[tuple[int, Any]]:
        for position, job in enumerate(jobs):
            try:
                result = job(self.resources)
            except Exception as error:
                raise JobError(traceback.format_exc()) from error
            finally:
                _release_device()
            yield position, result


@dataclass(frozen=True)
class OwnMachine:
    """A `LocalExecutor` with all cores, and a GPU if there is one. Looking loads torch, so that waits."""

    settings: Resources
    uses_gpu: bool = True

    @cached_property
    def has_gpu(self) -> bool:
        return self.uses_gpu and self.settings.gpus_per_worker != 0 and not why_cuda_fails()

    def on_cpus(self) -> Executor:
        return OwnMachine(self.settings, uses_gpu=False)

    def workers_for(self, jobs: int) -> int:
        return 1

    def map(self, jobs: Iterable[Job], count: int) -> Iterator[tuple[int, Any]]:
        cores = self.settings.cpus_per_worker or cpu_count()
        return LocalExecutor({"CPU": cores} | ({"GPU": 1} if self.has_gpu else {})).map(jobs, count)


def _release_device() -> None:
    """The next sweep's trials need the GPU's memory, and the driver's own arithmetic its denormal numbers."""
    if torch := sys.modules.get("torch"):
        torch.set_flush_denormal(False)
        torch.cuda.empty_cache()
