"""The compression paper's Tables I and II, by the `paper-cifar*` presets. Each cell takes hours on a GPU."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from benchmarks.papers.study import Bench, Outcome
from cluster.session import has_gpu
from coteach.core.terminal import Terminal
from coteach.runs.summary import Summary
from orchestrator.config.loading import load_config, parse_assignment
from orchestrator.pipeline import run_pipeline

ASYMMETRIC = {"truck": "automobile", "bird": "airplane", "deer": "horse", "cat": "dog", "dog": "cat"}
TABLE_1 = (
    *((data, noise) for data in ("cifar10", "cifar100") for noise in ("20", "50", "80", "90")),
    ("cifar10", "asym40"),
)
TABLE_2 = tuple((data, noise) for data in ("cifar10", "cifar100") for noise in ("20", "50", "80"))
PUBLISHED = {
    "cross-entropy": (86.8, 79.4, 62.9, 42.7, 62.0, 46.7, 19.9, 10.1, 85.0),
    "nested": (95.3, 91.9, 78.8, 55.0, 77.5, 66.7, 43.0, 14.2, 93.0),
    "dropout": (95.0, 90.2, 78.8, 56.0, 76.7, 67.0, 44.1, 18.4, 92.9),
    "nested-pre-cleaned": (96.0, 94.9, 93.5, 78.3, 78.3, 76.0, 63.6, 36.1, 94.2),
    "dropout-pre-cleaned": (96.1, 95.0, 93.4, 78.0, 79.5, 76.8, 63.2, 37.4, 93.8),
    "nested-resnet18-scratch": (91.7, 86.9, 53.4, 69.0, 60.6, 28.0),
    "nested-resnet18-pretrained": (92.9, 87.8, 72.2, 71.4, 63.3, 36.4),
    "dropout-resnet18-scratch": (91.9, 86.6, 59.0, 72.4, 62.4, 33.2),
    "dropout-resnet18-pretrained": (91.9, 89.7, 77.9, 74.2, 65.0, 39.8),
}


@dataclass(frozen=True)
class Cell:
    method: str
    data: str
    noise: str
    published: float

    @property
    def name(self) -> str:
        return f"{self.data}-{self.noise}-{self.method}"

    @property
    def labels(self) -> dict[str, Any]:
        """The paper's symmetric noise can only be `redrawn`: 90% moved to other classes leaves no signal."""
        if self.noise == "asym40":
            return {"noise.kind": "class_map", "noise.rate": 0.4, "noise.class_map": ASYMMETRIC}
        return {"noise.kind": "redrawn", "noise.rate": int(self.noise) / 100}

    @property
    def recipe(self) -> dict[str, Any]:
        preset = f"paper-{self.data}" + "-dropout" * self.method.startswith("dropout")
        resnet = {
            "backbone.name": "timm/resnet18.tv_in1k",
            "backbone.pretrained": "pretrained" in self.method,
        }
        return {"preset": preset} | (resnet if "resnet18" in self.method else {})


def cells() -> Iterator[Cell]:
    for method, scores in PUBLISHED.items():
        for column, score in zip(TABLE_2 if "resnet18" in method else TABLE_1, scores, strict=True):
            yield Cell(method, *column, round(score / 100, 3))


def measure(bench: Bench, cell: Cell) -> float | None:
    def train(name: str, settings: dict[str, Any]) -> Summary:
        places = {
            "data.train": getattr(bench, cell.data),
            "data.cache": bench.folder / "prepared",
            "tracking_uri": f"sqlite:///{bench.folder / 'mlflow.db'}",
            "name": (name := f"{cell.data}-{cell.noise}-{name}"),
            "out": bench.folder / "runs" / name,
        }
        overrides = [*(settings | places | cell.labels).items(), *map(parse_assignment, bench.settings)]
        return run_pipeline(load_config(None, overrides), Terminal(stderr=True))

    if cell.method == "cross-entropy":
        return train("nested", cell.recipe).results["baseline"].test_accuracy
    settings = cell.recipe
    if cell.method.endswith("pre-cleaned"):  # The same seed gives it the same hold-out and the same noise.
        settings["pre_cleaning.source"] = train(
            "cleaner", {"preset": "balanced", "data.trust_holdout": True}
        ).model.uri
    return train(cell.method, settings).results["stage_two"].test_accuracy


def run(bench: Bench) -> Outcome:
    can_run, figures = bench.on_cpu or has_gpu(), dict[str, dict[str, Any]]()
    table = [["", "Measured", "Published"]]
    for cell in cells():
        obstacles = {
            "no GPU": not can_run,
            f"no --{cell.data}": not getattr(bench, cell.data),
            "not selected": not re.search(bench.only, cell.name),
        }
        reason = next((reason for reason, holds in obstacles.items() if holds), None)
        score = None if reason else measure(bench, cell)
        figures[cell.name] = {"measured": score, "published": cell.published, "not_run": reason}
        shown = f"not run: {reason}" if reason else "no score" if score is None else f"{score:.1%}"
        table.append([cell.name, shown, f"{cell.published:.1%}"])
    note = "The paper pre-cleans with DivideMix. Here the `balanced` preset's model does."
    changed = (
        f" These runs are not the recipes: they set {' '.join(bench.settings)}." if bench.settings else ""
    )
    return Outcome({"cells": figures, "settings": list(bench.settings)}, table, note + changed)
