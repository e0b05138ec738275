"""How large a trial is, and how many run at once."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self

from pydantic import BaseModel, Field, model_validator

Node = Mapping[str, float]

# One small network cannot keep a GPU busy, so two trials share it.
DEFAULT_GPU_SHARE = 0.5
# Small networks get no faster with more threads.
MAX_CPUS_PER_WORKER = 8
# What Ray itself asks of an `accelerator_type:` resource, which only marks the node.
ACCELERATOR_MARK = 0.001


class ResourceError(ValueError):
    """No node can hold a trial."""


class Resources(BaseModel, extra="forbid", frozen=True, allow_inf_nan=False):
    """What is left unset is worked out from the cluster."""

    runner: Literal["auto", "train", "actor"] = Field(
        default="auto",
        description="Ray Train workers (`auto` on GPUs, and with several workers), or reused Tune actors,"
        " which start far sooner.",
    )
    workers_per_trial: int = Field(
        default=1, ge=1, description="More share each batch by DDP, and take a whole GPU each."
    )
    cpus_per_worker: int | None = Field(
        default=None, ge=1, description="By default 1 with a GPU, else an even share, up to 8."
    )
    gpus_per_worker: float | None = Field(
        default=None,
        ge=0,
        le=1,
        description="By default 0.5, so that two trials share a GPU, or 1 if there are "
        "enough for all at once. 0 trains on CPUs.",
    )
    accelerator_type: str | None = Field(default=None, description="Ray's name, such as A100.")
    max_gpus: int | None = Field(default=None, ge=1, description="Most GPUs in use at once.")
    max_concurrent_trials: int | None = Field(
        default=None,
        ge=1,
        description="By default a third of the trials, and at least 2. Never more than fit when the step "
        "starts, unless the cluster autoscales.",
    )
    autoscaling: bool | None = Field(
        default=None,
        description="Whether trials may ask for nodes that are not there yet. By default, on under "
        "KubeRay and Ray's VM launcher.",
    )
    max_wait_minutes: float = Field(
        default=60,
        gt=0,
        description="The run stops, and can be continued, if nothing runs and no trial can start for so "
        "long.",
    )

    @model_validator(mode="after")
    def _suit_several_workers(self) -> Self:
        if self.workers_per_trial == 1:
            return self
        if self.runner == "actor":
            raise ValueError("several workers a trial need the runner train")
        if self.gpus_per_worker not in (None, 0, 1):
            raise ValueError("two workers of one trial cannot share a GPU, so gpus_per_worker must be 1 or 0")
        if self.max_gpus and self.gpus_per_worker != 0 and self.max_gpus < self.workers_per_trial:
            raise ValueError("max_gpus is less than the workers of one trial, which take a GPU each")
        return self

    @property
    def names_a_gpu(self) -> bool:
        return bool(self.accelerator_type if self.gpus_per_worker is None else self.gpus_per_worker)


@dataclass(frozen=True)
class TrialSize:
    runner: Literal["train", "actor"]
    worker: dict[str, float]
    at_once: int
    workers: int = 1

    def fits(self, nodes: Sequence[Node]) -> bool:
        return _room(self.worker, nodes) >= self.workers

    def beside(self, nodes: Sequence[Node]) -> str:
        """What a trial needs, and what there is."""
        times = f"{self.workers} x " if self.workers > 1 else ""
        kinds = Counter(map(_describe, nodes))
        have = "; ".join(kind + f" ({count} nodes)" * (count > 1) for kind, count in sorted(kinds.items()))
        return f"It needs {times}{_describe(self.worker)}, and the nodes have: {have}."


def size_trials(wanted: Resources, nodes: Sequence[Node], trials: int, is_search: bool = True) -> TrialSize:
    """Never more trials at once than fit, unless an autoscaler needs waiting ones to see the demand."""
    workers, gpus = wanted.workers_per_trial, wanted.gpus_per_worker
    if gpus is None:
        use_gpu = wanted.names_a_gpu or any(node.get("GPU") for node in nodes)
        gpus = 0 if not use_gpu else DEFAULT_GPU_SHARE if workers == 1 else 1
    runner = wanted.runner if wanted.runner != "auto" else "train" if gpus or workers > 1 else "actor"

    worker: dict[str, float] = {"CPU": wanted.cpus_per_worker or 1}
    if gpus:
        worker["GPU"] = gpus
        if wanted.accelerator_type:
            worker[f"accelerator_type:{wanted.accelerator_type}"] = ACCELERATOR_MARK

    def room_for(worker: Node) -> int:
        room = trials * workers if wanted.autoscaling else _room(worker, nodes)
        if gpus and wanted.max_gpus:
            room = min(room, wanted.max_gpus * _how_many(worker["GPU"], 1))
        return room // workers

    if not room_for(worker):
        raise ResourceError(
            f"The cluster cannot hold a trial. {TrialSize(runner, worker, 0, workers).beside(nodes)} "
            "Change the resources.* settings, or set resources.autoscaling if other nodes will come."
        )
    # A sweep that is started all at once is a random search, so by default it runs in about three waves.
    wave = max(2, math.ceil(trials / 3)) if is_search else trials
    at_once = min(room_for(worker), trials, wanted.max_concurrent_trials or wave)
    # Unless there are two trials for every GPU, Ray would pack some GPUs, and leave the others idle.
    if gpus and not wanted.gpus_per_worker and at_once * gpus < (whole := room_for(worker | {"GPU": 1})):
        worker["GPU"], at_once = 1, min(at_once, whole)
    if not gpus and not wanted.cpus_per_worker:
        sizes = range(1, MAX_CPUS_PER_WORKER + 1)
        worker["CPU"] = max((n for n in sizes if _room({"CPU": n}, nodes) >= at_once * workers), default=1)
    return TrialSize(runner, worker, at_once, workers)


def _room(worker: Node, nodes: Sequence[Node]) -> int:
    return sum(min(_how_many(need, node.get(name, 0)) for name, need in worker.items()) for node in nodes)


def _how_many(need: float, have: float) -> int:
    """A fraction cannot straddle two devices: 0.4 of a GPU fits four times into two GPUs, not five."""
    return int(have) * int(round(1 / need, 6)) if need < 1 else int(have // need)


def _describe(resources: Node) -> str:
    parts = [f"{resources[name]:g} {name}" for name in ("CPU", "GPU") if name in resources]
    parts += [name for name in resources if name.startswith("accelerator_type:")]
    return ", ".join(parts) or "nothing"
