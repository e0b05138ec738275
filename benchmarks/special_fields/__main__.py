"""python -m benchmarks.special_fields COMMAND SET... [--seeds 3] [--folder FOLDER]

Each SET is a folder as `sets.py` describes it. Every figure is printed for each seed, and then as a mean.
With the same --folder, features are computed once, and a stopped command goes on.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from sklearn.metrics import f1_score

from benchmarks.open_run import open_run
from benchmarks.special_fields import searching
from benchmarks.special_fields.cleanlab_rival import run_cleanlab
from benchmarks.special_fields.sets import data_settings, f1_of_flags, write_files, wrong_labels
from coteach.runs.summary import Summary

app = typer.Typer()
Sets = Annotated[list[Path], typer.Argument()]
Epochs = Annotated[int, typer.Option(help="Of the final network.")]
FOLDER, NETWORK = Path("special-fields"), "mobilenetv3_large_100.ra_in1k"


def _for_each(sets: list[Path], seeds: int, measure: Callable[[Path, int], dict[str, float]]) -> None:
    for data in sets:
        rows = []
        for seed in range(seeds):
            rows.append(measure(data, seed))
            print(
                f"{data.name}, seed {seed}:", *(f" {key} {x:.4g}" for key, x in rows[-1].items()), flush=True
            )
        means = {key: np.mean([row[key] for row in rows if key in row]) for key in rows[0]}
        print(f"{data.name}, mean:", *(f" {key} {x:.4g}" for key, x in means.items()), flush=True)


def _core_minutes() -> float:
    """The processor time of this process and its children."""
    return sum(os.times()[:4]) / 60


def _settings(data: Path, seed: int, folder: Path) -> dict[str, object]:
    return {**data_settings(data), "seed": seed, "data.cache": str(folder.absolute() / "cache")}


def _of_a_whole_run(data: Path, seed: int, folder: Path) -> dict[str, object]:
    """`run` and `search` share it, so that stage one is trained once."""
    out = folder.absolute() / f"{data.name}-{seed}"
    places = {"out": out, "tracking_uri": f"sqlite:///{out.parent}/mlflow.db", "name": out.name}
    return _settings(data, seed, folder) | {key: str(value) for key, value in places.items()}


@app.command()
def run(sets: Sets, seeds: int = 3, folder: Path = FOLDER) -> None:
    """coteach run with no options: each step's test accuracy, the F1 of its flags, and its time."""

    def measure(data: Path, seed: int) -> dict[str, float]:
        settings = _of_a_whole_run(data, seed, folder)
        out, options = Path(str(settings["out"])), [f"--set={key}={x}" for key, x in settings.items()]
        subprocess.run(
            [sys.executable, "-m", "orchestrator.pipeline", *options], check=True, stdout=sys.stderr
        )
        summary = Summary.read(out / "summary.json")
        scores = {step: 100 * x.test_accuracy for step, x in summary.results.items() if x.test_accuracy}
        return scores | {"F1": f1_of_flags(data, out / "label_issues.csv"), "minutes": summary.seconds / 60}

    _for_each(sets, seeds, measure)


@app.command()
def search(sets: Sets, seeds: int = 3, folder: Path = FOLDER) -> None:
    """Stage one's search, beside its first guess and random search. It reuses the stage one of `run`."""

    def measure(data: Path, seed: int) -> dict[str, float]:
        with open_run(folder.absolute(), _of_a_whole_run(data, seed, folder)) as run:
            return searching.compare_searches(run)

    _for_each(sets, seeds, measure)


@app.command()
def ablate(
    sets: Sets,
    seeds: int = 3,
    folder: Path = FOLDER,
    trial: Annotated[int, typer.Option(help="The first trial, from 0, whose encoder it trains.")] = 0,
    pre_cleaned: Annotated[bool, typer.Option(help="Otherwise it trains on the given labels.")] = True,
) -> None:
    """What compression, the two temperatures and Co-teaching each add."""

    def measure(data: Path, seed: int) -> dict[str, float]:
        out = folder.absolute() / f"{data.name}-ablation-{trial}-{pre_cleaned}-{seed}"
        with open_run(out, _settings(data, seed, folder)) as run:
            return searching.ablate(run, trial, pre_cleaned)

    _for_each(sets, seeds, measure)


@app.command()
def cleanlab(
    sets: Sets,
    seeds: int = 3,
    epochs: Epochs = 20,
    turn: Annotated[float, typer.Option(help="In degrees. 180 where images have no upright.")] = 10,
) -> None:
    """cleanlab over a fine-tuned timm network."""

    def measure(data: Path, seed: int) -> dict[str, float]:
        with tempfile.TemporaryDirectory() as scratch:
            write_files(data, Path(scratch))
            started = _core_minutes()
            accuracy, is_flagged_N = run_cleanlab(Path(scratch), epochs, seed, NETWORK, turn)
        f1 = f1_score(list(wrong_labels(data).values()), is_flagged_N)
        return {"accuracy": 100 * accuracy, "F1": f1, "core minutes": _core_minutes() - started}

    _for_each(sets, seeds, measure)


@app.command()
def autogluon(
    sets: Sets,
    python: Annotated[Path, typer.Option(help="Of an environment that has autogluon.multimodal.")],
    seeds: int = 3,
    epochs: Epochs = 20,
    rate: Annotated[float | None, typer.Option(help="In place of its preset's learning rates.")] = None,
) -> None:
    """AutoGluon's multimodal predictor."""

    def measure(data: Path, seed: int) -> dict[str, float]:
        with tempfile.TemporaryDirectory() as scratch:
            write_files(data, Path(scratch))
            started, script = _core_minutes(), Path(__file__).with_name("autogluon_rival.py")
            command = [str(x) for x in (python, script, scratch, epochs, seed, NETWORK, *[rate] * bool(rate))]
            output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        return {"accuracy": 100 * float(output.split()[-1]), "core minutes": _core_minutes() - started}

    _for_each(sets, seeds, measure)


if __name__ == "__main__":
    app()
