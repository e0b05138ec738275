"""Plain descriptions of what to train and of what came out."""

import math
import time
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, model_validator

from coteach.core.storage import Location
from coteach.quality.metrics import Metric
from coteach.quality.types import Correction

LIMIT_FILE = "limit"

Channels = tuple[float, float, float]
Share = Annotated[float, Field(ge=0, le=1)]
Precision = Literal["float32", "16 bits", "8 bits"]
"""In which a backbone computed its features."""

SelectionRule = Literal["overall", "by_class"]


class Spec(BaseModel, extra="forbid", frozen=True, allow_inf_nan=False):
    """Immutable, and checked on construction."""


class Architecture(Spec):
    """What two networks must have in common to be paired."""

    backbone: str
    classes: int = Field(ge=2)
    crop_size: int = Field(ge=1, description="Side of the square that is cut from a stored image.")
    input_size: int = Field(ge=1, description="Side to which that square is enlarged for the backbone.")
    mean: Channels = Field(description="The mean of each channel, on a scale of 0 to 255.")
    std: Channels
    frozen_features: int | None = Field(
        default=None, description="Set if the backbone is frozen: members are heads on this many features."
    )
    blueprint: str | None = Field(default=None, repr=False, description="Builds a Hugging Face encoder.")

    @property
    def images_a_batch(self) -> int:
        """For running the backbone without gradients."""
        return max(16, 256 * 32**2 // max(32, self.input_size) ** 2)


class Fitted(Spec):
    """A classifier of a pretrained backbone's features that is solved for, and not trained by epochs."""

    features: int = Field(ge=1)
    landmarks: int = Field(default=0, ge=0, description="Of a teacher's kernel. A linear model has none.")


class MemberSpec(Spec):
    """One network. The defaults are plain cross-entropy with no compression."""

    architecture: Architecture
    compression: Literal["none", "dropout", "nested"] = "none"
    sigma: float = Field(default=50, gt=0, description="Width of Nested Dropout's distribution of k.")
    p: float = Field(default=0.5, ge=0, lt=1, description="Dropout's rate.")
    t1: float = Field(default=1, gt=0)
    t2: float = Field(default=1, ge=1)
    fitted: Fitted | None = None


class Augmentation(Spec):
    shift: float = Field(default=0.125, ge=0, le=0.5, description="Largest shift, as a share of the side.")
    flip: bool = Field(default=True, description="Mirror half of the images left to right.")


class Schedule(Spec):
    """The course of the learning rate. Times are shares of the trial's steps."""

    kind: Literal["cosine", "step"] = Field(default="cosine", description="The learning rate's course.")
    warmup: float = Field(
        default=0, ge=0, lt=1, description="Length of the linear warm-up, as a share of the trial."
    )
    final: Share = Field(default=0, description="Cosine: the last rate, as a share of the peak.")
    milestones: tuple[Share, ...] = Field(
        default=(0.5, 0.75), description="Step: when the rate drops, as shares of the trial."
    )
    factor: float = Field(default=0.1, gt=0, le=1, description="Step: what each drop multiplies by.")


class Training(Spec):
    """Settings that every trial of a run shares."""

    batch_size: int = Field(
        default=128, ge=2, description="The images in one step, over all workers of a trial."
    )
    momentum: float = Field(default=0.9, ge=0, lt=1, description="SGD's momentum.")
    weight_decay: float = Field(default=5e-4, ge=0, description="SGD's weight decay.")
    backbone_rate: float = Field(
        default=1, gt=0, le=1, description="The backbone's learning rate, as a share of the head's."
    )
    min_steps_per_epoch: int = Field(default=10, ge=1, description="A small dataset repeats to fill these.")
    max_steps_per_epoch: int | None = Field(
        default=None,
        ge=1,
        description="Each epoch of a larger dataset is a new random subset. It outranks the minimum.",
    )

    def steps_an_epoch(self, images: int, batch_size: int | None = None) -> int:
        steps = max(math.ceil(images / (batch_size or self.batch_size)), self.min_steps_per_epoch)
        return min(steps, self.max_steps_per_epoch or steps)


class Speed(Spec):
    """How a step is run. These change its rounding at most, so a resumed run may change them."""

    capture: bool = Field(default=True, description="On a GPU, replay the step as a CUDA graph.")
    compile: Literal["auto"] | bool = Field(default="auto", description="auto: on a GPU, if it repays.")
    mixed_precision: bool = Field(default=True, description="16 bits, where the hardware has them.")
    report_seconds: float = Field(
        default=10, ge=0, description="Shorter epochs are saved together, so a crash can lose this much more."
    )


class Reporting(Spec):
    """When a trial saves its epochs and tells the driver of them. By default, after each."""

    seconds: float = Field(default=0, description="Epochs gather for so long.")
    at_once: tuple[int, ...] = Field(default=(), description="The driver decides after these epochs.")
    tolerance: float = Field(default=0, description="A later epoch this close to the best score replaces it.")


class Supervised(Spec):
    """Train one new network: the baseline and stage one."""

    member: MemberSpec
    mixup_alpha: float = Field(default=0, ge=0, description="0 turns Mixup off.")
    t1_warmup: Share = Field(
        default=0, description="Share of the steps in which t1 falls from 1 to its value."
    )
    weights: Location | None = Field(default=None, description="The backbone's, if it starts pretrained.")


class CoTeaching(Spec):
    """Fine-tune two trained networks on each other's picks: stage two."""

    checkpoints: tuple[Location, Location]
    forget_rate: float = Field(ge=0, lt=1)
    selection: SelectionRule = "overall"

    @model_validator(mode="after")
    def _are_two(self) -> Self:
        if self.checkpoints[0] == self.checkpoints[1]:
            raise ValueError("Co-teaching needs two different checkpoints")
        return self


class Distortion(Spec):
    """Augmentation on top of shifts and flips. It has no effect on a frozen backbone's features."""

    cutout: Share = Field(
        default=0, description="Side of a square that is blanked, as a share of the image's."
    )
    jitter: Share = Field(default=0, description="Largest change of brightness, contrast and saturation.")


class Relabelling(Supervised):
    """Train one network on the likely true classes of all training images, the unlabelled ones included."""

    teacher: Location = Field(description="A file of `Beliefs` about those images.")
    refresh: Share = Field(
        default=0, description="The weight of the network's own beliefs, after each epoch."
    )
    refresh_from: Share = Field(default=0, description="Share of the epochs that come before any refresh.")
    distortion: Distortion = Distortion()
    start: tuple[Location, int] | None = Field(default=None, description="A checkpoint, and a member of it.")
    left_out: tuple[int, int] | None = Field(default=None, description="Never see fold I of so many.")
    reviewed: Location | None = Field(
        default=None, description="A file of the rows whose labels are certain."
    )
    learns_val: bool = Field(
        default=False, description="Also train on the trusted split. Its score is then void."
    )


class TrialSpec(Spec):
    data: Location = Field(description="Folder of the prepared data, or of its features.")
    cache: Path | None = Field(default=None, description="Where a node keeps data that it fetched from S3.")
    folder: Location = Field(description="Where the trial writes.")
    method: Relabelling | Supervised | CoTeaching  # A subclass comes first, or JSON would lose its fields.
    labels: Location | None = Field(
        default=None, description="A file that replaces the train split's labels."
    )
    metric: Metric = "accuracy"
    seed: int
    epochs: int = Field(ge=1)
    epochs_done: int = Field(
        default=0, ge=0, description="Continue from this epoch's checkpoint in `folder`."
    )
    learning_rate: float = Field(gt=0)
    schedule: Schedule = Schedule()
    training: Training = Training()
    augmentation: Augmentation = Augmentation()
    subset: int | None = Field(default=None, ge=1, description="Train on about this many, always the same.")
    speed: Speed = Speed()
    reporting: Reporting = Reporting()
    trials: int = Field(default=1, ge=1, description="In its sweep. They share the cost of compiling.")

    @property
    def limit_file(self) -> Location:
        """Once it exists, the trial ends after the epoch whose number it holds, or else at once."""
        return self.folder / LIMIT_FILE


class EnsembleSpec(Spec):
    """The calibrated mean of checkpoints, each of which is the calibrated mean of its members."""

    checkpoints: dict[Location, float] = Field(description="With the calibration temperature of each.")
    temperature: float = Field(default=1, gt=0)
    correction: Correction | None = None
    flip: bool = Field(default=False, description="Each checkpoint also sees the mirror image.")


class EpochResult(Spec):
    epoch: int = Field(description="Counted from 1.")
    train_loss: float
    val_accuracy: float
    val_balanced_accuracy: float | None = Field(default=None, description="If that is the run's metric.")
    best_val_accuracy: float = Field(description="The best `score` of this epoch and all earlier ones.")
    learning_rate: float = Field(description="At the epoch's last step.")
    kept_features: tuple[int, ...] = Field(description="k* of each member.")
    seconds: float = Field(description="The time of training and validation.")
    training_seconds: float = Field(default=0, description="The time of the steps alone, which come first.")
    ended_at: float = Field(default_factory=time.time, description="Unix time.")

    @property
    def score(self) -> float:
        """In the run's metric."""
        return self.val_accuracy if self.val_balanced_accuracy is None else self.val_balanced_accuracy


class Answers(NamedTuple):
    labels: NDArray[np.int64]
    confidence: NDArray[np.float32]


def checkpoint_file(folder: Location, epoch: int) -> Location:
    return folder / f"epoch-{epoch:04d}.safetensors"


def val_probabilities_file(folder: Location, epoch: int) -> Location:
    return folder / f"epoch-{epoch:04d}.npy"
