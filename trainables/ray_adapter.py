"""Entry points for Ray: the two runners of a trial, and the tasks that use trained networks.

Each imports what it needs when it is called: torch and Tune take seconds to load, the driver needs no
torch, and a task needs no Tune.

A runner takes Tune's config, `{"trial": TrialSpec as JSON, "resources": those of one worker}`. It reports
an `EpochResult` after each epoch, or `DIVERGED` with the reason.
"""

import math
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainables.shards import PreparedData, Split, SplitName, write_shard
from trainables.specs import Architecture, EnsembleSpec, Predictions, TrialSpec

if TYPE_CHECKING:
    import torch
    from ray.train.torch import TorchTrainer

SCORE = "best_val_accuracy"
DIVERGED = "diverged"


def _claim_device(resources: dict[str, float]) -> "torch.device":
    import torch

    torch.set_num_threads(int(resources["CPU"]))
    # Weights that a mask hides decay to denormal numbers, which some CPUs multiply many times slower.
    torch.set_flush_denormal(True)
    return torch.device("cuda" if resources.get("GPU") else "cpu")


def _train(config: dict[str, Any], report: Callable[[dict[str, Any]], None]) -> None:
    from trainables.loop import DivergedError, TrainingLoop

    spec = TrialSpec.model_validate_json(config["trial"])
    try:
        for result in TrainingLoop(spec, _claim_device(config["resources"])):
            report(result.model_dump())
            if spec.stop_file.exists():
                return
    except DivergedError as error:
        # Reported, not raised: the actor is sound, and can take the next trial.
        report({DIVERGED: str(error), SCORE: math.nan})


def run_in_actor(config: dict[str, Any]) -> None:
    """Train inside Tune's own actor, which the next trial reuses."""
    from ray import tune

    _train(config, tune.report)


def run_on_train_worker(config: dict[str, Any]) -> None:
    """Train on a Ray Train worker, and pass its results on to Tune."""
    from ray import tune
    from ray.train import RunConfig, ScalingConfig
    from ray.util.queue import Queue

    # Ray's TuneReportCallback does not order its results before the end of the trial. Here one thread
    # reports every result, and only then returns.
    results = Queue(actor_options={"num_cpus": 0})
    resources = config["resources"]
    folder = TrialSpec.model_validate_json(config["trial"]).folder
    with tempfile.TemporaryDirectory(dir=folder) as scratch, ThreadPoolExecutor(1) as thread:
        trainer = _lean_trainer()(
            lambda: _train(config, results.put),
            scaling_config=ScalingConfig(
                num_workers=1, use_gpu="GPU" in resources, resources_per_worker=resources
            ),
            run_config=RunConfig(name=folder.name, storage_path=scratch),
        )
        fitting = thread.submit(trainer.fit)
        fitting.add_done_callback(lambda _: results.put(None))
        for result in iter(results.get, None):
            tune.report(result)
    results.shutdown()
    fitting.result()


def _lean_trainer() -> "type[TorchTrainer]":
    """`TorchTrainer` without the helper processes that a trial has no use for."""
    from ray.experimental.internal_kv import _internal_kv_exists
    from ray.train.torch import TorchTrainer

    unused = {"DatasetsCallback"}  # Batches come from the prepared shards, not from Ray Data.
    if not _internal_kv_exists("dashboard", namespace="dashboard"):
        # It can do nothing without the dashboard, and waits for one for 12 s at the end of every trial.
        unused.add("PlacementGroupCleanerCallback")

    class LeanTrainer(TorchTrainer):
        def _create_default_callbacks(self) -> list[Any]:
            return [c for c in super()._create_default_callbacks() if type(c).__name__ not in unused]  # type: ignore[misc]

    return LeanTrainer


def write_features(
    architecture: Architecture,
    weights: Path,
    split: Path,
    rows: range,
    shard: Path,
    resources: dict[str, float],
) -> int:
    """Write a frozen backbone's features of these rows as one shard. Returns how many there are."""
    from trainables.members import Encoder
    from trainables.prediction import encode

    write_shard(shard, encode(Encoder(architecture, weights), Split(split), rows, _claim_device(resources)))
    return len(rows)


def predict_split(
    ensemble: EnsembleSpec, data: Path, split: SplitName, resources: dict[str, float]
) -> Predictions:
    from trainables.prediction import load_ensemble, predict

    return predict(load_ensemble(ensemble), PreparedData(data).split(split), _claim_device(resources))


def export_program(ensemble: EnsembleSpec, stored_size: int, weights: Path | None) -> tuple[bytes, str]:
    """The ensemble as a `.pt2` archive, and the version of torch that wrote it."""
    import torch

    from trainables.export import export_ensemble
    from trainables.prediction import load_ensemble

    return export_ensemble(load_ensemble(ensemble), stored_size, weights), str(torch.__version__)
