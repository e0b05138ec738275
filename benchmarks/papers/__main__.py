"""python -m benchmarks.papers NAME... [--json]"""

import json
import time
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer

from benchmarks.fashion_mnist import DEBIAN_FOLDER
from benchmarks.papers.study import Bench
from coteach.core.errors import InputError
from coteach.core.terminal import aligned
from orchestrator.cli.common import exit_statuses

NAMES = ("toy-regression", "two-temperature", "information-sorting", "bias-variance", "cifar")


def main(
    names: Annotated[list[str], typer.Argument(help=", ".join(NAMES))],
    as_json: Annotated[bool, typer.Option("--json")] = False,
    data: Annotated[Path, typer.Option(help="Where Fashion-MNIST's four idx files are.")] = DEBIAN_FOLDER,
    folder: Annotated[Path, typer.Option(help="For the figures, and cifar's runs.")] = Path(
        "~/coteach/papers"
    ),
    seeds: Annotated[int, typer.Option(min=1, help="Not for cifar, which has one.")] = 3,
    effort: Annotated[float, typer.Option(min=0, help="Share of the training. Not for cifar.")] = 1,
    cifar10: Annotated[Path | None, typer.Option(help="With clean labels, as --train takes it.")] = None,
    cifar100: Annotated[Path | None, typer.Option(help="Likewise.")] = None,
    only: Annotated[str, typer.Option(help="Run only cifar's cells whose name matches this pattern.")] = "",
    on_cpu: Annotated[bool, typer.Option("--on-cpu", help="Run cifar though there is no GPU.")] = False,
    settings: Annotated[list[str] | None, typer.Option("--set", help="KEY=VALUE, for cifar's runs.")] = None,
) -> None:
    """Measure the papers' effects, and print them beside the published figures."""
    bench = Bench(
        folder.expanduser().absolute(), data, seeds, effort, cifar10, cifar100, only, on_cpu, settings or ()
    )
    results: dict[str, Any] = {}
    with exit_statuses():
        if unknown := set(names) - set(NAMES):
            raise InputError(f"There is no study {min(unknown)!r}. Choose from {', '.join(NAMES)}.")
        if set(names) - {"toy-regression", "cifar"} and not list(data.glob("train-images-idx3-ubyte*")):
            raise InputError(f"{data} has no Fashion-MNIST. Install dataset-fashion-mnist, or give --data.")
        bench.folder.mkdir(parents=True, exist_ok=True)
        for name in dict.fromkeys(names):
            started = time.perf_counter()
            outcome = import_module(f"benchmarks.papers.{name.replace('-', '_')}").run(bench)
            results[name] = outcome.figures | {"seconds": round(time.perf_counter() - started, 1)}
            if outcome.plot:
                outcome.plot.savefig(file := bench.folder / f"{name}.png", dpi=110)
                results[name]["figure"] = str(file)
            if not as_json:
                print(f"\n{name}\n{aligned(outcome.table)}\n{outcome.note}")
                print(
                    f"It took {results[name]['seconds']:.0f} s."
                    + (f" Figure: {file}" if outcome.plot else "")
                )
    if as_json:
        print(json.dumps(results, indent=1))


if __name__ == "__main__":
    typer.run(main)
