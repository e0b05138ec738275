"""Entry points for Ray: the two runners of a trial.

Each imports what it needs when it is called: torch takes seconds to load, and the driver needs none.

A runner takes Tune's config, `{"trial": TrialSpec as JSON, "resources": of one worker, "group": a name}`.
It reports `STARTED` with its host and process id, its epochs by `as_message`, and perhaps one of the
reasons below for ending early. An error with no reason before it means that a worker was lost.
"""

import math
import os
import socket
import tempfile
from collections.abc import Callable, Sequence
from queue import Queue
from typing import Any

from pydantic import TypeAdapter

from cluster.private_api import lean_torch_trainer
from coteach.core.storage import is_storage_fault
from coteach.runs.ledger import EpochResult
from trainables.specs import TrialSpec

SCORE = "standing"
STARTED, EPOCHS = "started", "epochs"
DIVERGED, FAILED, STORAGE_FAULT = "diverged", "failed", "storage_fault"
OUT_OF_MEMORY = "out_of_memory"
"""Beside `FAILED`."""
# A Ray Train worker waits when the driver is this far behind, which bounds what a crash can lose.
MAX_RESULTS_UNRECORDED = 1
_RESULTS = TypeAdapter(Sequence[EpochResult])


def as_message(results: Sequence[EpochResult]) -> dict[str, Any]:
    """Tune sees the last epoch's number and score. It copies a message many times, so the rest is text."""
    last = results[-1]
    return {"epoch": last.epoch, SCORE: last.standing, EPOCHS: _RESULTS.dump_json(results).decode()}


def epochs_in(message: dict[str, Any]) -> Sequence[EpochResult]:
    return _RESULTS.validate_json(message[EPOCHS]) if EPOCHS in message else []


def _train(config: dict[str, Any], report: Callable[[dict[str, Any]], None]) -> None:
    import torch

    from coteach.networks.devices import claim
    from trainables.engine.loop import DivergedError, TrainingLoop
    from trainables.engine.process_group import ProcessGroup
    from trainables.engine.trial import run_trial

    spec = TrialSpec.model_validate_json(config["trial"])
    group = ProcessGroup.of_this_process(claim(config["resources"], tf32=True))
    share = config["resources"].get("GPU", 0)
    tell = report if group.leads else lambda result: None
    try:
        tell({STARTED: (socket.gethostname(), os.getpid())})
        loop = TrainingLoop(spec, group.device, gpu_share=share or 1)
        loop.fast_step.prepare()
        run_trial(loop, lambda *results: report(as_message(results)))
    except DivergedError as error:
        # Not raised: the actor is sound, and can take the next trial.
        tell({DIVERGED: str(error), SCORE: math.nan})
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).strip().partition(os.linesep)[0]}"
        if is_storage_fault(error):
            report({STORAGE_FAULT: f"{error}, on {socket.gethostname()}"})
        elif isinstance(error, torch.OutOfMemoryError):
            report({FAILED: cause, OUT_OF_MEMORY: cause})
        elif group.size == 1:  # With several workers, an error may only be the echo of a lost worker.
            report({FAILED: cause})
        raise


def run_in_actor(config: dict[str, Any]) -> None:
    """Train inside Tune's own actor, which the next trial reuses."""
    from ray import tune

    _train(config, tune.report)


def run_on_train_workers(config: dict[str, Any]) -> None:
    """Hand the trial to the `TrainWorkers` that the config names, and pass their results on to Tune."""
    import ray
    from ray import tune

    workers = ray.get_actor(config["group"])
    ray.get(workers.begin.remote(config))
    for message in iter(lambda: ray.get(workers.next_message.remote()), None):
        tune.report(message)


class TrainWorkers:
    """One run of Ray Train, whose workers take one trial after another. Starting them takes many seconds.

    It is a Ray actor with a thread for each call that waits. Its workers end when it is killed.
    """

    def __init__(self, resources: dict[str, float], count: int) -> None:
        self._resources = resources
        self._trials: list[Queue[dict[str, Any]]] = [Queue() for _ in range(count)]
        self._messages: Queue[dict[str, Any] | Exception | None] = Queue(MAX_RESULTS_UNRECORDED)

    def fit(self, this_actor: Any) -> None:
        """Returns only if a worker fails or is lost."""
        from ray.train import FailureConfig, RunConfig, ScalingConfig

        # Ray would start preempted workers again by itself, and they would know nothing of their trial.
        no_restarts = FailureConfig(max_preemption_failures=0)  # type: ignore[call-arg]
        scaling = ScalingConfig(
            num_workers=len(self._trials),
            use_gpu="GPU" in self._resources,
            resources_per_worker=self._resources,
        )
        try:
            with tempfile.TemporaryDirectory() as scratch:
                lean_torch_trainer()(
                    lambda: _take_trials(this_actor),
                    scaling_config=scaling,
                    run_config=RunConfig(name="trials", storage_path=scratch, failure_config=no_restarts),
                ).fit()
        except Exception as error:
            self._messages.put(error)

    def begin(self, config: dict[str, Any]) -> None:
        for trials in self._trials:
            trials.put(config)

    def next_trial(self, rank: int) -> dict[str, Any]:
        return self._trials[rank].get()

    def report(self, message: dict[str, Any] | None) -> None:
        self._messages.put(message)

    def next_message(self) -> dict[str, Any] | None:
        """None when the trial has ended."""
        if isinstance(message := self._messages.get(), Exception):
            raise message
        return message


def _take_trials(group: Any) -> None:
    import ray
    import torch
    from ray.train import get_context
    from ray.train.torch import get_device

    def report(message: dict[str, Any] | None) -> None:
        ray.get(group.report.remote(message))

    rank = get_context().get_world_rank()
    while config := ray.get(group.next_trial.remote(rank)):
        # A worker also sees the GPUs of its trial's other workers on the same node.
        if "GPU" in config["resources"]:
            torch.cuda.set_device(get_device())
        _train(config, report)
        if rank == 0:
            report(None)
