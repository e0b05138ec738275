"""How large a trial is, and how many run at once."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, Field

Node = Mapping[str, float]

# Two small trials share a GPU, so that one starts while the other trains.
DEFAULT_GPU_SHARE = 0.5
# Small networks get no faster with more threads.
MOST_CPUS_A_WORKER = 8
# What Ray itself asks of an `accelerator_type:` resource, which only marks the node.
ACCELERATOR_MARK = 0.001


class ResourceError(ValueError):
    """No node can hold a trial."""


class Resources(BaseModel, extra="forbid", frozen=True, allow_inf_nan=False):
    """What is left unset is worked out from the cluster."""

    runner: Literal["auto", "train", "actor"] = Field(
        default="auto", description="Ray Train workers (auto: on GPUs) or reused Tune actors (on CPUs)."
    )
    cpus_per_worker: int | None = Field(default=None, ge=1)
    gpus_per_worker: float | None = Field(default=None, ge=0, le=1, description="0 trains on CPUs.")
    accelerator_type: str | None = Field(default=None, description="Ray's name, such as A100.")
    max_gpus: int | None = Field(default=None, ge=1, description="Most GPUs in use at once.")
    max_concurrent_trials: int | None = Field(default=None, ge=1)


@dataclass(frozen=True)
class TrialSize:
    runner: Literal["train", "actor"]
    worker: dict[str, float]
    at_once: int


def size_trials(wanted: Resources, nodes: Sequence[Node], trials: int, is_search: bool = True) -> TrialSize:
    """Never more trials at once than fit, so that none holds resources while it waits for others."""
    gpus = wanted.gpus_per_worker
    if gpus is None:
        use_gpu = wanted.accelerator_type or any(node.get("GPU") for node in nodes)
        gpus = DEFAULT_GPU_SHARE if use_gpu else 0

    worker: dict[str, float] = {"CPU": wanted.cpus_per_worker or 1}
    if gpus:
        worker["GPU"] = gpus
        if wanted.accelerator_type:
            worker[f"accelerator_type:{wanted.accelerator_type}"] = ACCELERATOR_MARK
    room = _room(worker, nodes)
    if not room:
        raise ResourceError(
            f"No node can hold a trial. It needs {_describe(worker)}, and the nodes have: "
            f"{'; '.join(sorted(set(map(_describe, nodes))))}. Change the resources.* settings."
        )
    if gpus and wanted.max_gpus:
        room = min(room, wanted.max_gpus * _how_many(gpus, 1))

    # A sweep that is started all at once is a random search, so by default it runs in about three waves.
    wave = max(2, math.ceil(trials / 3)) if is_search else trials
    at_once = min(room, trials, wanted.max_concurrent_trials or wave)
    # Ray would pack two trials on each GPU, and leave the other GPUs idle.
    whole = worker | {"GPU": 1}
    if (
        gpus
        and not wanted.gpus_per_worker
        and at_once <= min(_room(whole, nodes), wanted.max_gpus or math.inf)
    ):
        worker = whole
    if not gpus and not wanted.cpus_per_worker:
        sizes = range(1, MOST_CPUS_A_WORKER + 1)
        worker["CPU"] = max(cpus for cpus in sizes if _room({"CPU": cpus}, nodes) >= at_once)
    runner = wanted.runner if wanted.runner != "auto" else "train" if gpus else "actor"
    return TrialSize(runner, worker, at_once)


def _room(worker: Node, nodes: Sequence[Node]) -> int:
    return sum(min(_how_many(need, node.get(name, 0)) for name, need in worker.items()) for node in nodes)


def _how_many(need: float, have: float) -> int:
    """A fraction cannot straddle two devices: 0.4 of a GPU fits four times into two GPUs, not five."""
    return int(have) * int(round(1 / need, 6)) if need < 1 else int(have // need)


def _describe(resources: Node) -> str:
    parts = [f"{resources[name]:g} {name}" for name in ("CPU", "GPU") if name in resources]
    parts += [name for name in resources if name.startswith("accelerator_type:")]
    return ", ".join(parts) or "nothing"
