"""Every setting of a run."""

import re
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from cluster.sizing import Resources
from search_spaces.stages import StageOneSpace, StageTwoSpace
from trainables.specs import Augmentation, Backbone, Schedule, Spec, Training

FORMAT = 1


def _is_local(value: Any) -> Any:
    if "://" in str(value):
        raise ValueError("must be a path on a local or mounted disk, not a URI")
    if value == "":
        raise ValueError("is empty")
    return value


LocalPath = Annotated[
    Path, BeforeValidator(_is_local), AfterValidator(lambda path: path.expanduser().absolute())
]


class Data(Spec):
    """With no `train`, the run uses the built-in demo."""

    train: LocalPath | None = Field(default=None, description="Images with unreliable labels.")
    val: LocalPath | None = Field(default=None, description="Trusted images, for every choice.")
    test: LocalPath | None = Field(default=None, description="Trusted images, scored once at the end.")
    label_column: str = Field(default="label", description="Of the training table.")
    image_size: int | None = Field(
        default=None, ge=4, description="Side that networks see. Unset: the images' own, up to the next key."
    )
    max_image_size: int = Field(default=64, ge=4)
    max_skipped_share: float = Field(default=0.05, ge=0, le=1, description="Of unreadable images a split.")
    cache: LocalPath | None = Field(default=None, description="Where prepared data is kept.")

    @model_validator(mode="after")
    def _has_both_splits(self) -> Self:
        if self.train is None and (self.val or self.test):
            raise ValueError("--val and --test need --train")
        if self.train and self.val is None:
            raise ValueError("--train needs --val: some images whose labels you trust")
        return self


class Baseline(Spec):
    """Plain cross-entropy, with stage one's network, augmentation, epochs and schedule."""

    learning_rate: float = Field(default=0.1, gt=0)


class EarlyStopping(Spec):
    """ASHA, on each trial's best validation accuracy so far."""

    enabled: bool = True
    grace: float = Field(default=0.5, gt=0, le=1, description="Share of the epochs that every trial gets.")
    reduction_factor: float = Field(default=2, gt=1, description="One trial in this many passes a rung.")


class StageOne(Spec):
    trials: int = Field(default=8, ge=1)
    epochs: int = Field(default=40, ge=1)
    schedule: Schedule = Schedule(warmup=0.1)
    early_stopping: EarlyStopping = EarlyStopping()
    space: StageOneSpace = StageOneSpace()


class StageTwo(Spec):
    trials: int = Field(default=4, ge=1)
    epochs: int = Field(default=8, ge=1)
    schedule: Schedule = Schedule()
    early_stopping: EarlyStopping = EarlyStopping(enabled=False)
    pair_from_top: int = Field(default=3, ge=2, description="How many stage-one trials may be paired.")
    space: StageTwoSpace = StageTwoSpace()


class Ensemble(Spec):
    max_members: int = Field(default=6, ge=2, description="Networks in the final model. A pair counts two.")


class Config(Spec):
    format: int = Field(default=FORMAT, description="Version of the config's layout.")
    preset: str = Field(default="quick", description="Where the settings that you left out came from.")
    name: str | None = Field(default=None, description="Of the MLflow experiment and the registered model.")
    out: LocalPath | None = Field(default=None, description="The run's folder.")
    tracking_uri: str | None = None
    seed: int = Field(default=0, ge=0, lt=2**32)
    data: Data = Data()
    backbone: Backbone = "small_cnn"
    augmentation: Augmentation = Augmentation()
    training: Training = Training()
    baseline: Baseline = Baseline()
    stage_one: StageOne = StageOne()
    stage_two: StageTwo = StageTwo()
    ensemble: Ensemble = Ensemble()
    resources: Resources = Resources()

    @field_validator("format")
    @classmethod
    def _is_known(cls, format: int) -> int:
        if format != FORMAT:
            raise ValueError(f"this release of coteach reads format {FORMAT}")
        return format

    @field_validator("name")
    @classmethod
    def _fits_a_model_uri_and_a_folder(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"\w([\w .-]{0,62}\w)?", name):
            raise ValueError("use up to 64 letters, digits and _, with spaces, dots or hyphens between")
        return name
