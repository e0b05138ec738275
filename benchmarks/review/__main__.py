"""`python -m benchmarks.review COMMAND`. Each prints its figures as JSON."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


def _show(figures: dict[str, Any]) -> None:
    print(json.dumps(figures, indent=1, default=float))


@app.command()
def orders(
    cifar100n: Path,
    reviews: int = 1000,
    draw: int = 0,
    order: Annotated[list[str] | None, typer.Option()] = None,
) -> None:
    """What so many reviews bring in each order. The teacher is fitted again after every hundred."""
    from benchmarks.accuracy.embeddings import EMBEDDING_CASES
    from benchmarks.review.orders import ORDERS, measure_order

    problem = EMBEDDING_CASES["cifar100n-5"].problem(cifar100n, draw)
    _show({name: measure_order(problem, name, reviews) for name in order or ORDERS})


@app.command()
def estimates(cifar100n: Path, cifar10n: Path) -> None:
    """The noise rate's interval after 100 random reviews, and the workers' error rates."""
    from benchmarks.review.estimates import measure_intervals, measure_workers

    _show({"intervals": measure_intervals(cifar100n, cifar10n), "workers": measure_workers(cifar100n)})


@app.command()
def votes(data: Path, out: Path) -> None:
    """An audit of DATA/votes.csv, beside the majority and CROWDLAB. OUT is `photographs audit`'s."""
    from benchmarks.review.votes import measure_votes

    _show(measure_votes(data, out))


@app.command()
def latency(images: int = 100_000, classes: int = 1000, decisions: int = 100) -> None:
    """From a key to the next picture, in Chromium, on generated data while the teacher is being fitted."""
    from benchmarks.review.latency import measure_latency

    _show(measure_latency(images, classes, decisions))


if __name__ == "__main__":
    app()
