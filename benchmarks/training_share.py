"""The share of a sweep's wall time that is spent in training steps."""

import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from coteach.runs.folder import RECORD_FILE
from coteach.runs.ledger import Ledger
from coteach.runs.record import RunRecord

CORES = 2


def covered(spans: Iterable[tuple[float, float]]) -> float:
    """The time that lies in at least one of these spans."""
    total, reached = 0.0, float("-inf")
    for start, end in sorted(spans):
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total


def measure_sweep(
    data: Path, scratch: Path, settings: dict[str, Any], on_gpu: bool, more_options: Sequence[str] = ()
) -> dict[str, Any]:
    """Stage one of a whole run with the default runner, on one GPU or with a trial on each of two cores."""
    on_cores = {"gpus_per_worker": 0, "cpus_per_worker": 1, "max_concurrent_trials": CORES}
    settings = settings | {f"resources.{k}": v for k, v in ({"max_gpus": 1} if on_gpu else on_cores).items()}
    settings |= {"stage_one.early_stopping.enabled": False, "stage_two.trials": 1, "stage_two.epochs": 1}
    settings |= {"relabel.rounds": 0, "audit.folds": 0}
    settings |= {"data.cache": scratch / "cache", "tracking_uri": f"sqlite:///{scratch}/mlflow.db"}
    out = scratch / "run"
    options = ["--train", str(data / "train"), "--val", str(data / "val"), "--out", str(out)]
    options += [
        "--preset",
        "balanced" if on_gpu else "quick",
        *(f"--set={k}={v}" for k, v in settings.items()),
        *more_options,
    ]
    subprocess.run([sys.executable, "-m", "orchestrator.pipeline", *options], stdout=sys.stderr, check=True)

    wall = RunRecord.read(out / RECORD_FILE).finished_steps["stage_one"]
    records = Ledger(out / "ledger").trials("stage_one")
    epochs = [epoch for record in records for epoch in record.epochs]
    spans = [(e.ended_at - e.seconds, e.ended_at - e.seconds + e.training_seconds) for e in epochs]
    training = covered(spans) if on_gpu else sum(e.training_seconds for e in epochs) / CORES
    return {
        "trials": len(records),
        "seconds": wall,
        "seconds_a_trial": sum(epoch.seconds for epoch in epochs) / len(records),
        "training_share": training / wall,
    }
