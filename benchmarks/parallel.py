"""Training several small networks at once, without Ray."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import joblib
import torch

from coteach.networks.devices import claim

T = TypeVar("T")


def device() -> torch.device:
    return claim({"CPU": 1, "GPU": torch.cuda.is_available()}, tf32=True)


def in_parallel(jobs: Iterable[Callable[[], T]]) -> list[T]:
    """One on each core, or one at a time on a GPU."""
    return joblib.Parallel(1 if torch.cuda.is_available() else -1)(joblib.delayed(job)() for job in jobs)
