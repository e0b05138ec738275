"""Entry points for Ray: the two runners of a trial, and the tasks that use trained networks.

Each imports what it needs when it is called: torch and Tune take seconds to load, the driver needs no
torch, and a task needs no Tune.

A runner takes Tune's config, `{"trial": TrialSpec as JSON, "resources": of one worker, "workers": count}`.
It reports `STARTED` with its host and process id, an `EpochResult` after each epoch, and perhaps one of the
reasons below for ending early. An error with no reason before it means that a worker was lost.
"""

import math
import os
import socket
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from trainables.cache import fetch
from trainables.metrics import Metric
from trainables.noise import Beliefs, Verdict, judge
from trainables.sampling import fold_rows
from trainables.shards import PreparedData, SplitName
from trainables.specs import Answers, Architecture, EnsembleSpec, Predictions, SelectionRule, TrialSpec
from trainables.storage import Location, is_storage_fault

if TYPE_CHECKING:
    import torch
    from ray.train.torch import TorchTrainer

SCORE = "best_val_accuracy"
STARTED = "started"
DIVERGED, FAILED, STORAGE_FAULT = "diverged", "failed", "storage_fault"
# A Ray Train worker waits when the driver is this far behind, which bounds what a crash can lose.
MOST_RESULTS_UNRECORDED = 1

Rows = Literal["train", "val"] | tuple[int, int]
"""A split, or fold I of so many of train. The unlabelled images follow train's, and are in no fold."""


def _claim_device(resources: dict[str, float]) -> "torch.device":
    from trainables.devices import claim

    return claim(int(resources["CPU"]), on_gpu=bool(resources.get("GPU")))


def _train(
    config: dict[str, Any],
    report: Callable[[dict[str, Any]], None],
    turn: AbstractContextManager[None] | None = None,
) -> None:
    from trainables.loop import DivergedError, TrainingLoop
    from trainables.team import Team
    from trainables.trial import run_trial

    spec = TrialSpec.model_validate_json(config["trial"])
    team = Team.of_this_process(_claim_device(config["resources"]))
    tell = report if team.leads else lambda result: None
    try:
        tell({STARTED: (socket.gethostname(), os.getpid())})
        loop = TrainingLoop(spec, team.device)
        loop.fast_step.prepare()
        with turn or nullcontext():
            run_trial(loop, lambda result: report(result.model_dump()))
    except DivergedError as error:
        # Not raised: the actor is sound, and can take the next trial.
        tell({DIVERGED: str(error), SCORE: math.nan})
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).strip().partition(os.linesep)[0]}"
        if is_storage_fault(error):
            report({STORAGE_FAULT: f"{error}, on {socket.gethostname()}"})
        elif team.size == 1:  # In a team, an error may only be the echo of a lost worker.
            report({FAILED: cause})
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
    results = Queue(MOST_RESULTS_UNRECORDED, actor_options={"num_cpus": 0})
    resources = config["resources"]
    # Ray would start a preempted trial again by itself, from the epoch in its first config.
    no_restarts = FailureConfig(max_preemption_failures=0)  # type: ignore[call-arg]
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(1) as thread:
        trainer = _lean_trainer()(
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

    from trainables.trial import head_start

    if share := config["resources"].get("GPU", 0):  # A worker also sees its team's GPUs on the same node.
        torch.cuda.set_device(get_device())
    turn = head_start(str(torch.cuda.get_device_properties(get_device()).uuid)) if 0 < share < 1 else None
    _train(config, report, turn)


def _lean_trainer() -> "type[TorchTrainer]":
    """`TorchTrainer` without the helper processes that a trial has no use for."""
    from ray.train.torch import TorchTrainer

    unused = {
        "DatasetsCallback",  # Batches come from the prepared shards, not from Ray Data.
        # It takes a process on the head, and needs the dashboard. The driver frees what a trial leaves.
        "PlacementGroupCleanerCallback",
    }

    class LeanTrainer(TorchTrainer):
        def _create_default_callbacks(self) -> list[Any]:
            return [c for c in super()._create_default_callbacks() if type(c).__name__ not in unused]  # type: ignore[misc]

    return LeanTrainer


def encode_rows(
    architecture: Architecture,
    weights: Location,
    data: Location,
    cache: Path | None,
    split: SplitName,
    rows: range,
    resources: dict[str, float],
) -> np.ndarray:
    """A frozen backbone's features of these rows."""
    from trainables.members import Encoder
    from trainables.prediction import encode

    images = PreparedData(fetch(data, cache)).split(split)
    return np.concatenate(
        list(encode(Encoder(architecture, weights), images, rows, _claim_device(resources)))
    )


def predict_split(
    ensemble: EnsembleSpec, data: Location, cache: Path | None, split: SplitName, resources: dict[str, float]
) -> Predictions:
    from trainables.prediction import load_ensemble, predict

    images = PreparedData(fetch(data, cache)).split(split)
    return predict(load_ensemble(ensemble), images, _claim_device(resources))


def classify_split(
    ensemble: EnsembleSpec, data: Location, cache: Path | None, split: SplitName, resources: dict[str, float]
) -> Answers:
    from trainables.prediction import classify, load_ensemble

    images = PreparedData(fetch(data, cache)).split(split)
    return classify(load_ensemble(ensemble), images, _claim_device(resources))


def predict_val(
    ensembles: list[EnsembleSpec], data: Location, cache: Path | None, resources: dict[str, float]
) -> np.ndarray:
    """Each ensemble's probabilities of every validation image."""
    from trainables.prediction import all_probabilities, load_ensemble

    val, device = PreparedData(fetch(data, cache)).split("val"), _claim_device(resources)
    return np.stack([all_probabilities(load_ensemble(ensemble), val, device) for ensemble in ensembles])


def form_beliefs(
    ensemble: EnsembleSpec,
    data: Location,
    cache: Path | None,
    labels: Location | None,
    about: Rows,
    resources: dict[str, float],
) -> Beliefs:
    from trainables.believing import Believer
    from trainables.prediction import all_probabilities, load_ensemble

    prepared, network, device = (
        PreparedData(fetch(data, cache)),
        load_ensemble(ensemble),
        _claim_device(resources),
    )
    believer = Believer(network, all_probabilities(network, prepared.split("val"), device), prepared, device)
    split = prepared.split("val") if about == "val" else prepared.to_relabel(labels)
    return believer.believe(
        split, np.arange(len(split)) if isinstance(about, str) else fold_rows(split.labels, *about)
    )


def judge_labels(
    beliefs: Beliefs, labels_N: np.ndarray, classes: int, resources: dict[str, float]
) -> Verdict:
    return judge(beliefs, labels_N, classes)


def fit_trusted_only(data: Location, cache: Path | None, resources: dict[str, float]) -> Predictions:
    from trainables.trusted_only import predict_from_trusted

    features = PreparedData(fetch(data, cache))
    return predict_from_trusted(features.split("val"), features.split("test"))


def score_kept_features(
    checkpoints: list[Location],
    data: Location,
    cache: Path | None,
    metric: Metric,
    resources: dict[str, float],
) -> list[tuple[str, np.ndarray]]:
    """Of each checkpoint's first member: its compression, and its validation score for every k."""
    from trainables.checkpoints import Checkpoint
    from trainables.diagnosis import scores_by_kept_features

    val, device = PreparedData(fetch(data, cache)).split("val"), _claim_device(resources)
    members = (Checkpoint.load(file).members()[0] for file in checkpoints)
    return [(m.spec.compression, scores_by_kept_features(m, val, metric, device)) for m in members]


def measure_kept_shares(
    pair: Location,
    data: Location,
    cache: Path | None,
    labels: Location | None,
    selection: tuple[int, int, float, SelectionRule],
    resources: dict[str, float],
) -> np.ndarray:
    from trainables.checkpoints import Checkpoint
    from trainables.diagnosis import kept_shares

    train = PreparedData(fetch(data, cache)).split("train").with_labels(labels)
    return kept_shares(Checkpoint.load(pair).members(), train, *selection, _claim_device(resources))


def export_program(
    ensemble: EnsembleSpec, stored_size: int, weights: Location | None, resources: dict[str, float]
) -> tuple[bytes, str]:
    """The ensemble as a `.pt2` archive, and the version of torch that wrote it."""
    import torch

    from trainables.export import export_ensemble
    from trainables.prediction import load_ensemble

    torch.set_num_threads(int(resources["CPU"]))
    return export_ensemble(load_ensemble(ensemble), stored_size, weights), str(torch.__version__)
