"""python -m benchmarks.trial_start [--trials 5]

What a trial on Ray Train workers costs before it trains: the demo's baseline, one tiny trial after another.
"""

import tempfile
import time
from pathlib import Path

import typer

from benchmarks.open_run import open_run
from coteach.runs.steps import BASELINE
from orchestrator.steps.baseline import train_baseline

SETTINGS = {
    "resources": {"runner": "train", "max_concurrent_trials": 1},
    "baseline.learning_rate": 0.01,
    "stage_one.epochs": 1,
}


def main(trials: int = 5) -> None:
    settings = SETTINGS | {"baseline.trials": trials}
    with tempfile.TemporaryDirectory() as scratch, open_run(Path(scratch), settings) as run:
        free_at = time.time()
        train_baseline(run)
        records = run.ledger.trials(BASELINE)
    for record in records:
        (epoch,) = record.epochs
        print(f"{record.id} began to train after {epoch.ended_at - epoch.seconds - free_at:.1f} s")
        free_at = epoch.ended_at


if __name__ == "__main__":
    typer.run(main)
