"""Would early stopping have thrown away the winners of stage one?

    python -m benchmarks.early_stopping RUN_FOLDER...

Takes runs made with `--set stage_one.early_stopping.enabled=false`, and replays their full curves
through Ray's ASHA. Trials arrive in many random orders, since ASHA is kind to the early ones.
"""

from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import typer
from ray.tune.schedulers import ASHAScheduler

from coteach.runs.ledger import Ledger
from orchestrator.config.schema import EarlyStopping
from orchestrator.sweep.hooks import asha_settings
from trainables.ray_adapter import SCORE

GRACES = (0.05, 0.1, 0.25, 0.5, 0.75)
ORDERS = 200


def replay(curves: np.ndarray, settings: EarlyStopping) -> np.ndarray:
    """How many epochs each trial gets. `curves` is [trials, epochs] of the best accuracy so far."""
    trials, epochs = curves.shape
    scheduler: Any = ASHAScheduler(**asha_settings(settings, epochs))
    granted = np.full(trials, epochs)
    for number, curve in enumerate(curves):
        trial = SimpleNamespace(trial_id=number)
        scheduler.on_trial_add(None, trial)
        for epoch, score in enumerate(curve[:-1], 1):
            if scheduler.on_trial_result(None, trial, {"epoch": epoch, SCORE: score}) == scheduler.STOP:
                granted[number] = epoch
                break
    return granted


def main(folders: list[Path]) -> None:
    runs = []
    for folder in folders:
        records = Ledger(folder / "ledger").trials("stage_one")
        if not records or any(record.state == "stopped" for record in records):
            raise typer.BadParameter(f"{folder} is not a run whose stage-one trials all ran to the end.")
        finished = [record for record in records if record.state == "finished"]
        runs.append(np.array([[result.best_val_accuracy for result in r.epochs] for r in finished]))

    print("grace  epochs spent  winner survives  points lost: best  mean of top 3")
    for grace in GRACES:
        random, rows = np.random.default_rng(0), []
        for curves in (random.permutation(run) for run in runs for _ in range(ORDERS)):
            granted = replay(curves, EarlyStopping(grace=grace))
            reached = curves[np.arange(len(curves)), granted - 1]
            lost = 100 * (np.sort(curves[:, -1]) - np.sort(reached))[-3:]
            rows.append([granted.sum() / curves.size, lost[-1] == 0, lost[-1], lost.mean()])
        spent, survives, best, top = np.mean(rows, 0)
        print(f"{grace:5.2f}  {spent:12.0%}  {survives:15.0%}  {best:17.2f}  {top:13.2f}")


if __name__ == "__main__":
    typer.run(main)
