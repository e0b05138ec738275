"""Entry points for Ray: the two runners of a trial.

Each imports what it needs when it is called: torch takes seconds to load, and the driver needs none.

A runner takes Tune's config, `{"trial": TrialSpec as JSON, "resources": of one worker, "workers": count}`.
It reports `STARTED` with its host and process id, its epochs by `as_message`, and perhaps one of the
reasons below for ending early. An error with no reason before it means that a worker was lost.
"""

import math
import os
import socket
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from pydantic import TypeAdapter

from cluster.private_api import lean_torch_trainer
from coteach.core.storage import is_storage_fault
from coteach.runs.ledger import EpochResult
from trainables.specs import TrialSpec

SCORE = "best_val_accuracy"
STARTED, EPOCHS = "started", "epochs"
DIVERGED, FAILED, STORAGE_FAULT = "diverged", "failed", "storage_fault"
OUT_OF_MEMORY = "out_of_memory"
"""Beside `FAILED`, if the trial had only a part of its GPU."""
# A Ray Train worker waits when the driver is this far behind, which bounds what a crash can lose.
MAX_RESULTS_UNRECORDED = 1
_RESULTS = TypeAdapter(Sequence[EpochResult])


def as_message(results: Sequence[EpochResult]) -> dict[str, Any]:
    """Tune sees the last epoch's number and score. It copies a message many times, so the rest is text."""
    last = results[-1]
    return {"epoch": last.epoch, SCORE: last.best_val_accuracy, EPOCHS: _RESULTS.dump_json(results).decode()}


def epochs_in(message: dict[str, Any]) -> Sequence[EpochResult]:
    return _RESULTS.validate_json(message[EPOCHS]) if EPOCHS in message else []


def _train(
    config: dict[str, Any],
    report: Callable[[dict[str, Any]], None],
    turn: AbstractContextManager[None] | None = None,
) -> None:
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
        with turn or nullcontext():
            run_trial(loop, lambda *results: report(as_message(results)))
    except DivergedError as error:
        # Not raised: the actor is sound, and can take the next trial.
        tell({DIVERGED: str(error), SCORE: math.nan})
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).strip().partition(os.linesep)[0]}"
        if is_storage_fault(error):
            report({STORAGE_FAULT: f"{error}, on {socket.gethostname()}"})
        elif group.size == 1:  # With several workers, an error may only be the echo of a lost worker.
            is_crowded = isinstance(error, torch.OutOfMemoryError) and 0 < share < 1
            report({FAILED: cause} | ({OUT_OF_MEMORY: cause} if is_crowded else {}))
        raise


def run_in_actor(config: dict[str, Any]) -> None:
    """Train inside Tune's own actor, which the next trial reuses."""
    from ray import tune

    _train(config, tune.report)


def run_on_train_worker(config: dict[str, Any]) -> None:
    """Train on Ray Train workers, and pass their results on to Tune."""
    from ray import tune
    from ray.train import FailureConfig, RunConfig, ScalingConfig
    from ray.util.queue import Queue

    # Ray's TuneReportCallback does not order its results before the end of the trial. Here one thread
    # reports every result, and only then returns.
    results = Queue(MAX_RESULTS_UNRECORDED, actor_options={"num_cpus": 0})
    resources = config["resources"]
    # Ray would start a preempted trial again by itself, from the epoch in its first config.
    no_restarts = FailureConfig(max_preemption_failures=0)  # type: ignore[call-arg]
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(1) as thread:
        trainer = lean_torch_trainer()(
            lambda: _train_on_worker(config, results.put),
            scaling_config=ScalingConfig(
                num_workers=config["workers"], use_gpu="GPU" in resources, resources_per_worker=resources
            ),
            run_config=RunConfig(name="trial", storage_path=scratch, failure_config=no_restarts),
        )
        fitting = thread.submit(trainer.fit)
        fitting.add_done_callback(lambda _: results.put(None))
        for result in iter(results.get, None):
            tune.report(result)
    results.shutdown()
    fitting.result()


def _train_on_worker(config: dict[str, Any], report: Callable[[dict[str, Any]], None]) -> None:
    import torch
    from ray.train.torch import get_device

    from trainables.engine.trial import head_start

    # A worker also sees the GPUs of its trial's other workers on the same node.
    if share := config["resources"].get("GPU", 0):
        torch.cuda.set_device(get_device())
    turn = head_start(str(torch.cuda.get_device_properties(get_device()).uuid)) if 0 < share < 1 else None
    _train(config, report, turn)
