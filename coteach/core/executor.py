"""The interface through which work between sweeps is done, and doing that work in this process."""

import gc
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, TypeVar

from joblib import cpu_count

from coteach.core.cuda import why_cuda_fails

Result = TypeVar("Result")
Allocation = dict[str, float]
"""The resources that a job may use: `CPU`, and perhaps `GPU`."""
Job = Callable[[Allocation], Result]
"""It must survive pickling."""


class JobError(RuntimeError):
    """A job raised, or its worker was lost too often. The text holds the traceback."""


class Executor(Protocol):
    @property
    def has_gpu(self) -> bool: ...

    def on_cpus(self) -> "Executor":
        """For jobs that would leave a GPU idle, and can use several cores."""

    def workers_for(self, jobs: int) -> int:
        """How many of so many jobs would run at once."""

    def map(self, jobs: Iterable[Job[Result]], count: int) -> Iterator[tuple[int, Result]]:
        """Each job's position and result, as it ends. Jobs are taken only as there is room for them."""


@dataclass(frozen=True)
class LocalExecutor:
    """One job after another, in this process. That saves starting a worker and importing torch for each."""

    cpus: float | None = None
    """By default, all."""
    uses_gpu: bool | None = None
    """By default, if there is one. Looking loads torch, so that waits until it matters."""

    @cached_property
    def has_gpu(self) -> bool:
        return not why_cuda_fails() if self.uses_gpu is None else self.uses_gpu

    def on_cpus(self) -> Executor:
        return LocalExecutor(self.cpus, uses_gpu=False)

    def workers_for(self, jobs: int) -> int:
        return 1

    def map(self, jobs: Iterable[Job[Result]], count: int) -> Iterator[tuple[int, Result]]:
        for position, job in enumerate(jobs):
            try:
                result = job({"CPU": self.cpus or cpu_count()} | ({"GPU": 1} if self.has_gpu else {}))
            except Exception as error:
                raise JobError(traceback.format_exc()) from error
            finally:
                _release_device()
            yield position, result


def _release_device() -> None:
    """The next sweep's trials need the GPU's memory, and the driver's own arithmetic its denormal numbers."""
    if torch := sys.modules.get("torch"):
        torch.set_flush_denormal(False)
        if torch.cuda.is_initialized():
            gc.collect()  # A training loop refers to itself.
        torch.cuda.empty_cache()
