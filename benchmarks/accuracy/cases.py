"""The benchmark's cases, and running the pipeline on one."""

import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from benchmarks.accuracy.datasets import write_cifar_subset, write_fashion
from benchmarks.accuracy.finished import FinishedRun

FROZEN = ("--backbone", "timm/resnet18.a1_in1k", "--frozen")


@dataclass(frozen=True)
class Case:
    data: Literal["fashion", "long-tail", "cifar-subset", "cifar"]
    noise: tuple[str, float] | None = None
    """Synthetic, in the true labels: its kind and rate."""
    column: str = "true_label"
    options: tuple[str, ...] = ("--preset", "quick")

    @property
    def ceiling(self) -> "Case":
        return replace(self, noise=None, column="true_label")

    @property
    def is_cifar(self) -> bool:
        return self.data.startswith("cifar")

    @property
    def name(self) -> str:
        labels = "{}-{}".format(*self.noise) if self.noise else self.column
        return f"{self.data}-{labels}"


CASES = {
    "symmetric": Case("fashion", ("symmetric", 0.4)),
    "pairs": Case("fashion", ("class_map", 0.4)),
    "redrawn": Case("fashion", ("redrawn", 0.8)),
    "long-tail": Case("long-tail", ("instance", 0.3)),
    "long-tail-clean": Case("long-tail"),
    "cifar-frozen": Case("cifar-subset", column="label", options=("--preset", "quick", *FROZEN)),
    "cifar-gpu": Case("cifar", column="label", options=("--preset", "balanced")),
    "cifar-redrawn-gpu": Case("cifar", ("redrawn", 0.8), options=("--preset", "balanced")),
}


@dataclass(frozen=True)
class Workshop:
    """Keeps the data and the runs in `folder`, so that the same command goes on where it stopped."""

    folder: Path
    fashion: Path
    cifar: Path | None = None
    options: Sequence[str] = ()
    """For every run."""

    def data(self, case: Case, seed: int) -> Path:
        if case.data == "cifar" and self.cifar:
            return self.cifar
        folder = self.folder / "data" / (case.data if case.data == "cifar-subset" else f"{case.data}-{seed}")
        if not folder.exists():
            draft = folder.with_name("draft")
            if case.data == "cifar-subset" and self.cifar:
                write_cifar_subset(self.cifar, draft)
            else:
                write_fashion(self.fashion, draft, seed, long_tail=case.data == "long-tail")
            draft.rename(folder)
        return folder

    def run(self, case: Case, seed: int) -> FinishedRun:
        noise = (
            [f"--set=noise.kind={case.noise[0]}", f"--set=noise.rate={case.noise[1]}"] if case.noise else []
        )
        return self.run_on(self.data(case, seed), case.name, seed, [*case.options, *noise], case.column)

    def run_on(
        self, data: Path, name: str, seed: int, of_case: Sequence[str], column: str = "label"
    ) -> FinishedRun:
        out = self.folder / "runs" / f"{name}-{seed}"
        if not (out / "summary.json").exists():
            settings = {
                **{f"data.{split}": data / f"{split}.parquet" for split in ("train", "val", "test")},
                "data.label_column": column,
                "data.trusted_label_column": "label",
                "data.cache": self.folder / "prepared",
                "tracking_uri": f"sqlite:///{self.folder / 'mlflow.db'}",
                "name": name,
                "out": out,
                "seed": seed,
            }
            options = [f"--set={key}={value}" for key, value in settings.items()]
            command = [sys.executable, "-m", "orchestrator.pipeline", *of_case, *options, *self.options]
            subprocess.run(command, stdout=sys.stderr, check=True)
        return FinishedRun(out)
