"""What the parts share: their folders, their device, and running a command."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import torch

from coteach.networks.devices import claim

REPOSITORY = Path(__file__).parents[2]


class MissingError(Exception):
    """A part lacks its data or a package."""


@dataclass(frozen=True)
class Setting:
    folder: Path
    rehearses: bool
    cifar10n: Path | None = None
    photos: Path | None = None
    earlier_seconds: float = 0
    """What this part's earlier turns took."""
    encoder: Path | None = None

    def claim_device(self) -> torch.device:
        return claim({"CPU": torch.get_num_threads(), "GPU": not self.rehearses}, tf32=True)

    def coteach(self, *words: object, has_store: bool = True, **env: str) -> None:
        """The command, which need not be installed, with the benchmark's own MLflow store."""
        command = [sys.executable, "-c", "from orchestrator.cli import app; app()", *map(str, words)]
        command += ["--tracking-uri", f"sqlite:///{self.folder}/mlflow.db"] * has_store
        subprocess.run(command, env=os.environ | env, check=True)

    def run(self, name: str, *options: object) -> Path:
        """`coteach run` on Ray Train workers. Returns its folder."""
        resources = {"runner": "train"} | ({"gpus_per_worker": 0} if self.rehearses else {"max_gpus": 1})
        settings = [f"--set=resources.{key}={value}" for key, value in resources.items()]
        out = self.folder / name
        self.coteach("run", *options, *settings, f"--set=data.cache={self.folder}/prepared", "--out", out)
        return out
