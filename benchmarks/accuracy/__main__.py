"""python -m benchmarks.accuracy [CASE...] [--seed N]... [--cifar10n DIR] [--cifar100n DIR] [--ablate]"""

import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from benchmarks.accuracy.ablations import ablate
from benchmarks.accuracy.cases import CASES, Case, Workshop
from benchmarks.accuracy.datasets import spare_fashion
from benchmarks.accuracy.embeddings import EMBEDDING_CASES, measure_audit, measure_cleanlab
from benchmarks.accuracy.frozen_runs import measure_run
from benchmarks.accuracy.rival import run_cleanlab
from benchmarks.fashion_mnist import DEBIAN_FOLDER
from coteach.core.files import write_atomically

Row = dict[str, float]


def measure(workshop: Workshop, case: Case, seed: int) -> Row:
    run, ceiling = workshop.run(case, seed), workshop.run(case.ceiling, seed)
    summary = run.summary
    results = summary.rivals | summary.results | {"ceiling": ceiling.summary.results["final"]}
    row = {name: x.test_accuracy for name, x in results.items() if x.test_accuracy is not None}
    if case != case.ceiling:
        row["gap_closed"] = (row["final"] - row["baseline"]) / (row["ceiling"] - row["baseline"])
    row |= {"true_noise": float(run.is_wrong.mean()), "estimated_noise": summary.noise_rate}
    row |= {f"audit_{name}": value for name, value in run.audit().items()}
    rival = _kept(run.folder.with_name(f"{run.folder.name}-tuned-cleanlab.json"), lambda: run_cleanlab(run))
    return row | {f"cleanlab_{name}": value for name, value in rival.items()} | {"seconds": summary.seconds}


def measure_embeddings(name: str, data: Path, draw: int, workshop: Workshop) -> Row:
    problem = EMBEDDING_CASES[name].problem(data, draw)
    if EMBEDDING_CASES[name].is_run:
        return measure_run(workshop, name, draw, problem)
    rival = _kept(workshop.folder / f"{name}-{draw}-cleanlab.json", lambda: measure_cleanlab(problem))
    return measure_audit(problem) | {f"cleanlab_{key}": value for key, value in rival.items()}


def measure_parts(workshop: Workshop, case: Case, seed: int) -> Row:
    run = workshop.run(case, seed)
    file = run.folder.with_name(f"{run.folder.name}-ablations.json")
    return _kept(file, lambda: ablate(run, spare_fashion(workshop.fashion, seed)))


def show(name: str, rows: dict[int, Row]) -> None:
    print(f"\n{name:48}" + "".join(f"{f'seed {seed}':>9}" for seed in rows) + f"{'mean':>9}")
    for key in dict.fromkeys(key for row in rows.values() for key in row):
        values, digits = [row.get(key, np.nan) for row in rows.values()], 0 if key == "seconds" else 3
        print(
            f"  {key:46}" + "".join(f"{value:9.{digits}f}" for value in [*values, np.mean(values)]),
            flush=True,
        )


def _kept(file: Path, work: Callable[[], Row]) -> Row:
    if not file.exists():
        write_atomically(file, json.dumps(work()).encode())
    return json.loads(file.read_bytes())


def main(
    cases: Annotated[
        list[str] | None,
        typer.Argument(help=f"Of {', '.join([*EMBEDDING_CASES, *CASES])}. By default, all for a CPU."),
    ] = None,
    seeds: Annotated[list[int], typer.Option("--seed")] = [0, 1, 2],  # noqa: B006
    folder: Annotated[
        Path | None, typer.Option(help="Keeps the runs, so that the command can go on later.")
    ] = None,
    data: Annotated[Path, typer.Option(help="Where Fashion-MNIST's four idx files are.")] = DEBIAN_FOLDER,
    cifar10n: Annotated[Path | None, typer.Option(help="Its train, val and test Parquet files.")] = None,
    cifar100n: Annotated[Path | None, typer.Option(help="The same, with `features.npz`.")] = None,
    parts: Annotated[bool, typer.Option("--ablate", help="Measure each part, on Fashion-MNIST.")] = False,
    settings: Annotated[list[str] | None, typer.Option("--set", help="KEY=VALUE, for every run.")] = None,
    as_json: Annotated[bool, typer.Option("--json")] = False,
) -> None:
    """Test accuracy by step, beside the ceiling and cleanlab, and how well wrong labels are found."""
    sources = {"cifar10n": cifar10n, "cifar100n": cifar100n}
    embedded = {
        name: source
        for name, case in EMBEDDING_CASES.items()
        if (source := sources[case.data]) and (source / "features.npz").exists() and not parts
    }
    usable = [
        *embedded,
        *(name for name, case in CASES.items() if not case.is_cifar or (cifar10n and not parts)),
    ]
    if unusable := set(cases or ()) - set(usable):
        raise typer.BadParameter(
            f"{min(unusable)}. Choose from {', '.join(usable)}. "
            "CIFAR needs --cifar10n or --cifar100n, and has no ablations."
        )
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        options = [f"--set={setting}" for setting in settings or ()]
        workshop = Workshop((folder or Path(scratch)).absolute(), data, cifar10n, options)
        for name in cases or [name for name in usable if not name.endswith("gpu")]:
            if name in embedded:
                draws = [seed for seed in seeds if seed < EMBEDDING_CASES[name].draws]
                results[name] = {n: measure_embeddings(name, embedded[name], n, workshop) for n in draws}
            else:
                measuring = measure_parts if parts else measure
                results[name] = {seed: measuring(workshop, CASES[name], seed) for seed in seeds}
            if not as_json:
                show(name, results[name])
    if as_json:
        print(json.dumps(results, indent=2))


if __name__ == "__main__":
    typer.run(main)
