"""What a sweep itself costs a trial, and the driver's memory, as the number of trials grows. Linux only.

    python -m benchmarks.overhead [--trials 50 --trials 500] [--epochs 2] [--runner actor]

Stage one runs on the demo's digits, one trial at a time, with epochs of a single step. A trial's overhead
is the time from the end of the trial before it to its own end, less the seconds of its epochs.
"""

import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Annotated

import numpy as np
import psutil
import typer

from benchmarks.faults import command, finished_steps
from coteach.runs.ledger import Ledger


def measure(trials: int, epochs: int, runner: str) -> str:
    settings = {"stage_one.trials": trials, "stage_one.epochs": epochs, "resources.runner": runner}
    settings |= {"training.max_steps_per_epoch": 1, "stage_one.early_stopping.enabled": False}
    settings |= {"stage_two.trials": 1, "stage_two.epochs": 1, "relabel.rounds": 0, "audit.folds": 0}
    with tempfile.TemporaryDirectory() as scratch:
        out, memory = Path(scratch, "run"), 0
        driver = psutil.Popen(
            command(out, f"sqlite:///{scratch}/mlflow.db", **settings),
            stdout=subprocess.DEVNULL,
            env=os.environ | {"HOME": scratch},
        )
        cpu_seconds = []
        while driver.poll() is None:
            if finished_steps(out)[-1:] == ["baseline"]:
                memory = max(memory, driver.memory_info().rss)
                cpu_seconds.append(sum(driver.cpu_times()[:2]))
            time.sleep(0.5)
        if driver.returncode:
            raise typer.Exit(driver.returncode)
        records = Ledger(out / "ledger").trials("stage_one")
        stored = sum(file.stat().st_size for file in (out / "trials").rglob("*.*"))
    ends = [record.epochs[-1].ended_at for record in records]
    overheads = np.diff(ends) - [sum(result.seconds for result in record.epochs) for record in records[1:]]
    return (
        f"{len(records):6}  {overheads.mean():9.3f}  {overheads[-20:].mean():10.3f}  "
        f"{np.ptp(cpu_seconds) / trials:18.3f}  {memory / 1e6:10.0f}  {stored / 1e6:15.1f}"
    )


def main(
    trials: Annotated[list[int], typer.Option()] = [50, 500],  # noqa: B006
    epochs: int = 2,
    runner: str = "actor",
) -> None:
    print("trials  s a trial  in last 20  driver CPU s a trial  driver MB  checkpoints MB")
    for count in trials:
        print(measure(count, epochs, runner), flush=True)


if __name__ == "__main__":
    typer.run(main)
