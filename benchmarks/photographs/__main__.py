"""`python -m benchmarks.photographs COMMAND`. Each prints its figures as JSON."""

import json
from pathlib import Path
from typing import Any

import typer

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


def _show(figures: dict[str, Any]) -> None:
    print(json.dumps(figures, indent=1, default=float))


@app.command()
def audit(data: Path, out: Path, trusted: bool = True) -> None:
    """`coteach audit` beside cleanlab's Datalab. DATA holds train.csv, truth.csv, val/ and test/."""
    from benchmarks.photographs.findings import measure_findings

    _show(measure_findings(data, out, trusted))


@app.command()
def features(images: Path, count: int = 256, turns: int = 3) -> None:
    """The rate of `coteach.embed` and of a plain PyTorch loop, on the JPEG files below a folder."""
    from benchmarks.photographs.feature_speed import measure_feature_speed

    _show(measure_feature_speed(sorted(images.rglob("*.jpg"))[:count], turns))


@app.command()
def outliers(cifar100n: Path, cifar10n: Path) -> None:
    """Real images of no class, and false alarms on data that has none."""
    from benchmarks.photographs.outliers import measure_outliers

    _show(measure_outliers(cifar100n, cifar10n))


@app.command()
def copies(images: int = 1_000_000) -> None:
    """The time to group this many generated pictures, a hundredth of which are mirrored, noisy copies."""
    from benchmarks.photographs.many_copies import measure_grouping

    _show(measure_grouping(images))


if __name__ == "__main__":
    app()
