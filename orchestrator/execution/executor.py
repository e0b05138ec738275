"""The interface through which work between sweeps is done, and doing that work in this process."""

import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

Job = Callable[[dict[str, float]], Any]
"""It is called with the resources that it may use: `CPU`, and perhaps `GPU`. It must survive pickling."""


class JobError(RuntimeError):
    """A job raised, or its worker was lost too often. The text holds the traceback."""


class Executor(Protocol):
    @property
    def has_gpu(self) -> bool: ...

    def map(self, jobs: Iterable[Job], count: int) -> Iterator[tuple[int, Any]]:
        """Each job's position and result, as it ends. Jobs are taken only as there is room for them."""


@dataclass(frozen=True)
class LocalExecutor:
    """One job after another, in this process. That saves starting a worker and importing torch for each."""

    resources: dict[str, float]

    @property
    def has_gpu(self) -> bool:
        return "GPU" in self.resources

    def map(self, jobs: Iterable[Job], count: int) -> Iterator[tuple[int, Any]]:
        for position, job in enumerate(jobs):
            try:
                result = job(self.resources)
            except Exception as error:
                raise JobError(traceback.format_exc()) from error
            finally:
                _release_device()
            yield position, result


def _release_device() -> None:
    """The next sweep's trials need the GPU's memory, and the driver's own arithmetic its denormal numbers."""
    if torch := sys.modules.get("torch"):
        torch.set_flush_denormal(False)
        torch.cuda.empty_cache()
