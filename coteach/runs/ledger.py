"""The source of truth about trials: one versioned JSON file each, rewritten as the trial goes on."""

import json
import time
from collections.abc import Iterable
from fnmatch import fnmatch
from typing import Any, Literal

from pydantic import BaseModel, Field

from coteach.core.files import RUN_AGAIN, Stored
from coteach.core.settings import Spec
from coteach.core.storage import Location, files_in
from coteach.quality.metrics import Metric, score
from coteach.quality.types import Labels
from coteach.runs.steps import FINAL_REFIT, LINEAR, TEACHER

FORMAT = 1

TrialState = Literal["running", "finished", "stopped", "diverged", "failed"]


class EpochResult(Spec):
    epoch: int = Field(description="Counted from 1.")
    train_loss: float
    val_accuracy: float
    val_balanced_accuracy: float | None = Field(default=None, description="If that is the run's metric.")
    val_macro_f1: float | None = Field(default=None, description="If that is the run's metric.")
    best_val_accuracy: float = Field(description="The best `score` of this epoch and all earlier ones.")
    soft_accuracy: float | None = Field(
        default=None, description="On the validation labels and the withheld ones together, if any are."
    )
    learning_rate: float = Field(description="At the epoch's last step.")
    kept_features: tuple[int, ...] = Field(description="k* of each member.")
    seconds: float = Field(description="The time of training and validation.")
    training_seconds: float = Field(default=0, description="The time of the steps alone, which come first.")
    system: dict[str, float] = Field(default={}, description="The leading worker's load, by MLflow's names.")
    ended_at: float = Field(default_factory=time.time, description="Unix time.")

    @property
    def score(self) -> float:
        """In the run's metric."""
        return next(
            x for x in (self.val_macro_f1, self.val_balanced_accuracy, self.val_accuracy) if x is not None
        )

    @property
    def objective(self) -> float:
        """What a search maximises. A few dozen trusted images alone cannot rank trials."""
        return self.score if self.soft_accuracy is None else self.soft_accuracy

    @property
    def standing(self) -> float:
        """What early stopping compares."""
        return self.best_val_accuracy if self.soft_accuracy is None else self.soft_accuracy


def val_scores(predicted_N: Labels, labels_N: Labels, metric: Metric) -> dict[str, Any]:
    """Those fields of an `EpochResult` that a run with this metric fills."""
    names: tuple[Metric, ...] = "accuracy", metric
    return {f"val_{name}": score(predicted_N, labels_N, name) for name in names}


class Start(BaseModel):
    host: str
    process: int = Field(description="The process id of the leading worker.")
    after_epoch: int


class TrialRecord(Stored):
    remedy = RUN_AGAIN

    format: int = FORMAT
    id: str
    step: str
    number: int = Field(description="The order in which the step's trials were suggested, from 0.")
    params: dict[str, Any] = Field(
        description="As Optuna suggested them. Empty while a lost record waits for new ones."
    )
    seed: int
    parents: dict[str, str] = Field(default={}, description="The trials and checkpoints it started from.")
    warm_start: str | None = Field(default=None, description="The trial of an earlier run that it continues.")
    generation: int = Field(default=0, description="The run's, when this trial began.")
    tolerance: float = Field(default=0, description="A later epoch this close to the best score replaces it.")
    planned_epochs: int | None = None
    state: TrialState = "running"
    attempts: list[Start] = Field(default=[], description="More than one if it was interrupted.")
    epochs: list[EpochResult] = Field(default=[])
    stop_after: int | None = Field(default=None, description="The epoch at which early stopping ended it.")
    shortened_to: int | None = Field(default=None, description="The epochs that the time budget left it.")
    batch_size: int | None = Field(default=None, description="If it was halved to fit the GPU's memory.")
    checkpoint: str | None = Field(
        default=None, description="The file of the best epoch's weights, while it is kept."
    )
    val_probabilities: str | None = Field(
        default=None, description="The file of the best epoch's validation probabilities, while it is kept."
    )
    error: str | None = None

    @property
    def best(self) -> EpochResult:
        """The first epoch with the best objective, or the last one within `tolerance` of it."""
        top = max(self.epochs, key=lambda result: result.objective)
        return next((r for r in reversed(self.epochs) if r.objective > top.objective - self.tolerance), top)

    @property
    def shown_params(self) -> dict[str, Any]:
        """With an encoder as its name and image size. All of its settings would fill a line."""
        if "encoder" not in self.params:
            return self.params
        encoder = json.loads(self.params["encoder"])
        short = "@".join(str(encoder[key]) for key in ("name", "image_size") if encoder.get(key))
        return self.params | {"encoder": short}

    @property
    def is_fitted(self) -> bool:
        """The teacher and the linear baseline are solved for in one go. No sweep can train them further."""
        return self.step in (TEACHER, LINEAR)

    @property
    def has_learnt_val(self) -> bool:
        """Its epochs' scores are then of images that it trains on, so they are no validation scores."""
        return self.step == FINAL_REFIT

    @property
    def members(self) -> int:
        return len(self.best.kept_features)


def trial_id(step: str, number: int) -> str:
    return f"{step}-{number:03d}"


def checkpoint_file(folder: Location, epoch: int) -> Location:
    return folder / f"epoch-{epoch:04d}.safetensors"


def val_probabilities_file(folder: Location, epoch: int) -> Location:
    return folder / f"epoch-{epoch:04d}.npy"


def ranked(records: Iterable[TrialRecord]) -> list[TrialRecord]:
    """Usable trials, best first. One that diverged or failed never ranks, however well it began."""
    usable = [record for record in records if record.state in ("finished", "stopped")]
    if any(record.best.soft_accuracy is None for record in usable):
        return sorted(usable, key=lambda record: (-record.best.score, record.number))
    return sorted(usable, key=lambda record: (-record.best.objective, record.number))


class Ledger:
    """Paths in the records are relative to the run's folder, so that the folder can be moved."""

    def __init__(self, folder: Location) -> None:
        self.folder = folder

    def save(self, record: TrialRecord) -> None:
        record.save(self._file(record))

    def remove(self, record: TrialRecord) -> None:
        self._file(record).unlink()

    def trials(self, step: str) -> list[TrialRecord]:
        files = [file for file in files_in(self.folder) if fnmatch(file.name, f"{step}-*.json")]
        return sorted(map(TrialRecord.read, files), key=lambda record: record.number)

    def _file(self, record: TrialRecord) -> Location:
        return self.folder / f"{record.id}.json"
