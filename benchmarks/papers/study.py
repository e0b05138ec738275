"""What every study is given, and what it gives back."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure


@dataclass(frozen=True)
class Bench:
    folder: Path
    """For figures, and for runs that a later command continues."""
    fashion: Path
    seeds: int = 3
    effort: float = 1
    """The share of the steps, epochs and images to use."""
    cifar10: Path | None = None
    cifar100: Path | None = None
    only: str = ""
    on_cpu: bool = False
    settings: Sequence[str] = ()

    def scaled(self, count: int, least: int = 1) -> int:
        return max(least, round(self.effort * count))


@dataclass(frozen=True)
class Outcome:
    figures: dict[str, Any]
    """For `--json`."""
    table: list[list[str]]
    """Its first row is the header."""
    note: str
    plot: Figure | None = None
