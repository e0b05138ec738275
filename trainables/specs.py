"""Plain descriptions of what to train and of what came out."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from coteach.core.settings import Share, Spec
from coteach.core.storage import Location
from coteach.data.run_data import RunData
from coteach.data.settings import Augmentation
from coteach.networks.specs import Compression, EncoderSettings, LossSpec, MemberSpec, Trainable
from coteach.quality.metrics import Metric

LIMIT_FILE = "limit"

SelectionRule = Literal["overall", "by_class"]
LabelSource = Literal["cleaned", "agreed"]
"""After pre-cleaning, a trial learns every cleaned label, or only those that were not changed."""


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
    """The optimiser and the batches."""

    optimiser: Literal["sgd", "adamw"] = Field(
        default="sgd", description="AdamW suits pretrained networks, at about a hundredth of SGD's rates."
    )
    batch_size: int = Field(
        default=128, ge=2, description="The images in one step, over all workers of a trial."
    )
    momentum: float = Field(default=0.9, ge=0, lt=1, description="SGD's momentum, or AdamW's β₁.")
    weight_decay: float = Field(default=5e-4, ge=0, description="The optimiser's weight decay.")
    backbone_rate: Annotated[float, Field(gt=0, le=1)] | Literal["auto"] = Field(
        default=1.0,
        description="The backbone's learning rate, as a share of that of the head and of any adapters. "
        "auto: 1 with batch normalisation, and else 0.02, which transformers need.",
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
    best_so_far: float | None = Field(default=None, description="The best objective of earlier attempts.")


class TrialSettings(Spec):
    """All that a search can choose for a trial. A dimension of a search space names one by its dotted key."""

    encoder: EncoderSettings = EncoderSettings()
    trainable: Trainable = "all"
    labels: LabelSource = "cleaned"
    loss: LossSpec = LossSpec()
    compression: Compression = "none"
    sigma: float = 50
    p: float = 0.5
    mixup_alpha: float = 0
    learning_rate: float = 0.1
    schedule: Schedule = Schedule()
    training: Training = Training()
    augmentation: Augmentation = Augmentation()


class Supervised(Spec):
    """Train one network: the baseline and stage one."""

    member: MemberSpec
    mixup_alpha: float = Field(default=0, ge=0, description="0 turns Mixup off.")
    t1_warmup: Share = Field(
        default=0, description="Share of the steps in which t1 falls from 1 to its value."
    )
    start: tuple[Location, int] | None = Field(default=None, description="A checkpoint, and a member of it.")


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

    beliefs: Location = Field(
        description="A file of `Beliefs` about those images, for the first soft targets."
    )
    refresh: Share = Field(
        default=0, description="The weight of the network's own beliefs, after each epoch."
    )
    refresh_from: Share = Field(default=0, description="Share of the epochs that come before any refresh.")
    distortion: Distortion = Distortion()
    left_out: tuple[int, int] | None = Field(default=None, description="Never see fold I of so many.")
    learns_val: bool = Field(
        default=False, description="Also train on the trusted split. Its score is then void."
    )


class TrialSpec(Spec):
    data: RunData
    folder: Location = Field(description="Where the trial writes.")
    method: Relabelling | Supervised | CoTeaching  # A subclass comes first, or JSON would lose its fields.
    uses_pre_cleaned: bool = Field(default=False, description="Train on the table's training labels.")
    labels: LabelSource = "cleaned"
    withholds: bool = Field(default=False, description="Leave out the table's withheld images.")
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
