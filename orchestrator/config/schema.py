"""Every setting of a run."""

import math
import os
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count, takewhile
from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PrivateAttr,
    field_validator,
    model_validator,
)

from cluster.sizing import Resources
from coteach.core.errors import InputError
from coteach.core.storage import Location
from coteach.core.values import DataLocation, LocalPath, Seconds, disk_or_s3
from coteach.core.values import absolute as absolute
from coteach.networks.backbones import BUILT_IN, is_encoder_folder
from coteach.quality.metrics import Metric
from coteach.quality.types import CalibrationKind
from search_spaces.ranges import as_choices
from search_spaces.stages import StageOneSpace, StageTwoSpace
from trainables.specs import Augmentation, Distortion, Schedule, SelectionRule, Share, Spec, Speed, Training

FORMAT = 3
MODEL_NAME = r"\w([\w .-]{0,62}\w)?"


class Data(Spec):
    """With no `train`, the run uses the built-in demo."""

    train: DataLocation | None = Field(default=None, description="Images with unreliable labels.")
    val: DataLocation | None = Field(default=None, description="Trusted images, for every choice.")
    test: DataLocation | None = Field(default=None, description="Trusted images, scored once at the end.")
    label_column: str | None = Field(default=None, description="The training table's column of labels.")
    trusted_label_column: str | None = Field(
        default=None, description="The val and test tables' column of labels."
    )
    image_column: str | None = Field(default=None, description="The tables' column of images.")
    annotator_column: str | None = Field(
        default=None, description="The training table's column of annotators."
    )
    encoding: str | None = Field(
        default=None,
        description="Of the text tables. By default UTF-8, UTF-16 or Windows-1252, whichever fits.",
    )
    sheet: str | None = Field(default=None, description="The sheet to read, where a spreadsheet has several.")
    corrections: Annotated[tuple[DataLocation, ...], BeforeValidator(as_choices)] = Field(
        default=(), description="Files of reviewed labels, applied to train in this order."
    )
    image_root: DataLocation | None = Field(default=None, description="Where tables' relative paths start.")
    holdout_share: float = Field(
        default=0.1, gt=0, le=0.5, description="The share of train that is held out, if there is no val."
    )
    trust_holdout: bool = Field(
        default=False,
        description="Take the held-out labels as right, as they are when the only noise is synthetic.",
    )
    images_per_class: int | None = Field(default=None, ge=1, description="Use a balanced subset of train.")
    image_size: int | None = Field(default=None, ge=4, le=1024, description="Side that the backbone sees.")
    fit: Literal["auto", "crop", "pad", "squash"] = Field(
        default="auto",
        description="How a picture becomes a square. auto squashes where a crop would lose much.",
    )
    grey_range: tuple[float, float] | None = Field(
        default=None,
        description="The values of black and of white in grey of more than 8 bits. By default, measured.",
    )
    max_image_size: int = Field(
        default=64, ge=4, le=1024, description="Caps the default for a backbone with no size of its own."
    )
    max_skipped_share: float = Field(
        default=0.05, ge=0, le=1, description="The share of a split that may be unreadable."
    )
    max_classes: int = Field(default=5000, ge=2, description="More are refused, as a sign of a wrong column.")
    ray_from: int = Field(default=100_000, ge=1, description="This many images are decoded on the cluster.")
    cache: LocalPath | None = Field(
        default=None,
        description="Where prepared data is kept. By default, `prepared` in `~/coteach` or in "
        "`COTEACH_STORAGE`.",
    )

    @property
    def paths(self) -> list[str]:
        """Of all that the user gave."""
        return [path for path in (self.train, self.val, self.test, *self.corrections) if path]

    @field_validator("encoding")
    @classmethod
    def _is_an_encoding(cls, name: str | None) -> str | None:
        try:
            "".encode(name or "utf-8")
        except LookupError:
            raise ValueError("must be an encoding such as utf-8, utf-16le, cp1251 or shift_jis") from None
        return name

    @field_validator("grey_range")
    @classmethod
    def _rises(cls, levels: tuple[float, float] | None) -> tuple[float, float] | None:
        if levels and levels[0] >= levels[1]:
            raise ValueError("black must be below white, as in [0, 4095]")
        return levels

    @model_validator(mode="after")
    def _has_train(self) -> Self:
        if self.train is None and (self.val or self.test):
            raise ValueError("--val and --test need --train")
        return self


Scale = Annotated[float, Field(gt=0, le=1)]


class Backbone(Spec):
    """`backbone: NAME` is short for `backbone: {name: NAME}`."""

    name: str = Field(
        default="small_cnn",
        min_length=1,
        description="Built in, `timm/NAME`, `torchvision/NAME`, `module:function`, or a Hugging Face "
        "encoder's name or folder.",
    )
    revision: str | None = Field(
        default=None,
        description="The commit of a model from the Hugging Face hub. A run's config records it.",
    )
    pretrained: bool = Field(
        default=False, description="Start from the library's, or the factory's, weights."
    )
    weights: LocalPath | None = Field(
        default=None, description="Start from the weights in this file instead."
    )
    frozen: bool = Field(default=False, description="Train only a small head. Implies pretrained.")
    fast_features: bool = Field(
        default=True, description="Compute a pretrained backbone's features in 8 or 16 bits, and not in 32."
    )
    mean: tuple[Share, Share, Share] | None = Field(
        default=None, description="The mean of R, G and B, from 0 to 1."
    )
    std: tuple[Scale, Scale, Scale] | None = Field(
        default=None, description="The standard deviation of R, G and B, from 0 to 1."
    )

    @property
    def is_pretrained(self) -> bool:
        return self.pretrained or self.frozen or self.weights is not None

    @property
    def is_fine_tuned(self) -> bool:
        return self.is_pretrained and not self.frozen

    @field_validator("name")
    @classmethod
    def _folder_is_absolute(cls, name: str) -> str:
        is_folder = name not in BUILT_IN and is_encoder_folder(folder := absolute(name))
        return os.path.normpath(folder) if is_folder else name

    @model_validator(mode="after")
    def _has_its_weights(self) -> Self:
        if self.weights and not self.weights.is_file():
            raise ValueError(f"there is no file {self.weights}")
        if self.name in BUILT_IN and self.is_pretrained and not self.weights:
            raise ValueError(
                f"{self.name} has no pretrained weights. "
                "Try --backbone timm/resnet18.a1_in1k, or --set backbone.pretrained=false"
            )
        return self


class Baseline(Spec):
    """Plain cross-entropy, with stage one's network, augmentation, epochs and schedule."""

    learning_rate: float = Field(default=0.1, gt=0, description="The first trial's peak learning rate.")
    trials: int = Field(
        default=3,
        ge=1,
        description="The others take a third of that rate, three times it, a ninth, and so on.",
    )
    linear: bool = Field(default=True, description="On frozen features, also tune a logistic regression.")


class Inspection(Spec):
    """What is wrong with the images themselves. Their labels are the audit's concern."""

    copies: bool = Field(
        default=True,
        description="Group near copies and the images of one scene. "
        "Take copies of val and test images out of train.",
    )
    outliers: bool = Field(
        default=True, description="With a pretrained backbone, keep images of no class out of training."
    )


class Teacher(Spec):
    """With a pretrained backbone: it pre-cleans the labels, audits them, and competes for the final model."""

    enabled: bool = Field(default=True, description="False leaves the teacher out.")
    folds: int = Field(default=5, ge=2, description="Parts of the validation split, to score the teacher on.")


class EarlyStopping(Spec):
    """ASHA, on each trial's best validation accuracy so far."""

    enabled: bool = Field(default=True, description="Stop weak trials early, by ASHA.")
    grace: float = Field(default=0.5, gt=0, le=1, description="Share of the epochs that every trial gets.")
    reduction_factor: float = Field(default=2, gt=1, description="One trial in this many passes a rung.")

    def first_rung(self, epochs: int) -> int:
        return math.ceil(round(self.grace * epochs, 6))

    def rungs(self, epochs: int) -> list[int]:
        """The epochs after which a trial may be stopped."""
        rungs = (math.ceil(self.first_rung(epochs) * self.reduction_factor**number) for number in count())
        return list(takewhile(lambda rung: rung < epochs, rungs)) if self.enabled else []


class StageOne(Spec):
    trials: int = Field(default=8, ge=1, description="Settings to try.")
    epochs: int = Field(default=40, ge=1, description="The epochs of each trial, and of the baseline.")
    subset: int | None = Field(
        default=None, ge=2, description="Search on this many images, then train the best settings on all."
    )
    schedule: Schedule = Schedule(warmup=0.1)
    warmup_steps: int = Field(
        default=0,
        ge=0,
        description="A warm-up that comes before those epochs, rounded up to whole ones. It replaces "
        "`schedule.warmup`.",
    )
    early_stopping: EarlyStopping = EarlyStopping()
    follow_data: bool = Field(
        default=True, description="Narrow the default ranges, and choose the first trials, to suit the data."
    )
    warm_up_t1: bool = Field(default=True, description="Begin each trial with t1 = 1. Many classes need it.")
    space: StageOneSpace = StageOneSpace()


class StageTwo(Spec):
    trials: int = Field(default=4, ge=1, description="Pairs and settings to try.")
    epochs: int = Field(default=8, ge=1, description="The epochs of each trial.")
    schedule: Schedule = Schedule()
    early_stopping: EarlyStopping = EarlyStopping(enabled=False)
    pair_from_top: int = Field(default=3, ge=2, description="How many stage-one trials may be paired.")
    selection: SelectionRule = Field(default="by_class", description="Where small losses are compared.")
    centre_on_noise: bool = Field(default=True, description="Search forget rates near the estimated noise.")
    give_up: bool = Field(
        default=True,
        description="End the search if its first trials do not clearly beat their starting pair.",
    )
    space: StageTwoSpace = StageTwoSpace()


class Relabel(Spec):
    rounds: int = Field(default=1, ge=0, description="The most rounds.")
    persist: bool = Field(
        default=False, description="Spend the time budget: run every round, and lengthen the last."
    )
    trials: int = Field(default=2, ge=1, description="Networks that a round trains.")
    epochs: int = Field(default=40, ge=1, description="The epochs of each trial.")
    learning_rate: float = Field(default=0.1, gt=0, description="The peak learning rate.")
    schedule: Schedule = Schedule(warmup=0.1)
    mixup_alpha: Annotated[tuple[NonNegativeFloat, ...], Field(min_length=1), BeforeValidator(as_choices)] = (
        Field(default=(0.4, 0), description="The trials take these in turn.")
    )
    distortion: Distortion = Distortion()
    refresh: Share = Field(default=0.4, description="Weight of a network's own beliefs after each epoch.")
    # While the learning rate is high, a network knows less than its teacher.
    refresh_from: Share = Field(default=0.5, description="Share of the epochs that come before any refresh.")


class Audit(Spec):
    """With no teacher. Its networks have stage one's schedule, and the compression of its best trial."""

    folds: int = Field(default=4, ge=0, description="0 asks the final model, which trained on the labels.")
    epochs: int = Field(default=10, ge=1, description="The epochs of each fold's network.")

    @field_validator("folds")
    @classmethod
    def _leaves_images_to_train_on(cls, folds: int) -> int:
        if folds == 1:
            raise ValueError("must be 0, or at least 2")
        return folds


def is_model_uri(source: str) -> bool:
    return source.startswith(("models:/", "runs:/"))


class PreCleaning(Spec):
    """Another model's predictions, which replace the given labels in stages one and two."""

    source: (
        Annotated[str, BeforeValidator(lambda text: text if is_model_uri(str(text)) else disk_or_s3(text))]
        | None
    ) = Field(default=None, description="A table of ids and classes, or an MLflow model.")
    id_column: str | None = Field(
        default=None, description="That table's column of image ids. By default, a usual name."
    )
    label_column: str | None = Field(
        default=None, description="That table's column of classes. By default, a usual name."
    )


class Noise(Spec):
    """Spoils the training labels on purpose, for experiments."""

    kind: Literal["symmetric", "redrawn", "class_map", "instance"] | None = Field(
        default=None, description="How labels are changed."
    )
    rate: Share = Field(default=0, description="The share of the labels that is changed.")
    # Pairs, since class names cannot be parts of dotted keys.
    class_map: Annotated[
        tuple[tuple[str, str], ...], BeforeValidator(lambda x: list(x.items()) if isinstance(x, dict) else x)
    ] = Field(default=(), description="From true to given class. By default, each class to the next.")
    seed: int | None = Field(default=None, ge=0, description="The seed of the noise. By default, the run's.")

    @model_validator(mode="after")
    def _has_an_effect(self) -> Self:
        if not self.kind and self.rate:
            raise ValueError("a rate needs a kind: symmetric, redrawn, class_map or instance")
        if self.class_map and self.kind != "class_map":
            raise ValueError("a class map needs the kind class_map")
        return self

    def numbered_map(self, classes: Sequence[str]) -> dict[int, int]:
        if unknown := [name for pair in self.class_map for name in pair if name not in classes]:
            raise InputError(f"noise.class_map names {unknown[0]!r}, which is no class of the train data.")
        named = {classes.index(true): classes.index(given) for true, given in self.class_map}
        return named or {number: (number + 1) % len(classes) for number in range(len(classes))}


class Ensemble(Spec):
    max_members: int = Field(default=6, ge=2, description="Networks in the final model. A pair counts two.")
    calibration: CalibrationKind = Field(
        default="matrix", description="The freest kind of calibration that may be used, if it helps."
    )
    flip: bool = Field(
        default=True,
        description="Average over mirror images, if that helps and `augmentation.flip` is on. It doubles "
        "the cost of a prediction.",
    )
    average_ties: bool = Field(
        default=True, description="Average the trials that a small validation split cannot tell apart."
    )
    refit_epochs: int = Field(
        default=5, ge=0, description="The chosen relabel networks then train on with the trusted images too."
    )


@dataclass(frozen=True)
class Command:
    """What a command said beside its settings. Two configs with the same settings are equal all the same."""

    for_photographs: "Config | None" = field(default=None, compare=False)
    named_keys: frozenset[str] = field(default=frozenset(), compare=False)
    """Those that the user set. A run's saved config sets every key, and names only `format`."""


class Config(Spec):
    format: int = Field(default=FORMAT, description="Version of the config's layout.")
    preset: str = Field(default="quick", description="Where the settings that you left out came from.")
    name: str | None = Field(
        default=None,
        description="Names the registered model and the MLflow experiment. By default, from the training "
        "data's path.",
    )
    out: Annotated[Location, BeforeValidator(disk_or_s3)] | None = Field(
        default=None,
        description="The run's folder, on a disk or on S3. By default, one for this name, data and config"
        " under `COTEACH_STORAGE`, else `~/coteach/runs`.",
    )
    tracking_uri: str | None = Field(
        default=None,
        description="A database or a server. By default `MLFLOW_TRACKING_URI`, else SQLite in `~/coteach`.",
    )
    experiment: str | None = Field(
        default=None,
        min_length=1,
        description="The MLflow experiment. By default `name`. Databricks needs a path: `/Shared/pets`.",
    )
    seed: int = Field(
        default=0,
        ge=0,
        lt=2**32,
        description="Seeds the search and each trial. The order in which parallel trials finish can still"
        " change what Optuna tries.",
    )
    time_budget: Seconds | None = Field(
        default=None, description="For this command, from its start: `90s`, `30m` or `1h30m`."
    )
    metric: Metric = Field(
        default="accuracy",
        description="What every choice maximises. Balanced accuracy suits a trusted set with rare classes"
        " that matter as much as common ones.",
    )
    data: Data = Data()
    noise: Noise = Noise()
    pre_cleaning: PreCleaning = PreCleaning()
    backbone: Backbone = Backbone()
    augmentation: Augmentation = Augmentation()
    training: Training = Training()
    speed: Speed = Speed()
    baseline: Baseline = Baseline()
    inspection: Inspection = Inspection()
    teacher: Teacher = Teacher()
    stage_one: StageOne = StageOne()
    stage_two: StageTwo = StageTwo()
    relabel: Relabel = Relabel()
    ensemble: Ensemble = Ensemble()
    audit: Audit = Audit()
    resources: Resources = Resources()
    _command: Command = PrivateAttr(Command())

    @property
    def for_photographs(self) -> "Config | None":
        """If the command named no backbone and no preset: what it means if the images are photographs."""
        config = self._command.for_photographs
        return config and config.model_copy(update={"out": self.out})

    @property
    def named_keys(self) -> frozenset[str]:
        return self._command.named_keys

    def with_command(
        self, for_photographs: "Config | None", named_keys: frozenset[str] = frozenset()
    ) -> Self:
        copy = self.model_copy()
        copy._command = Command(
            for_photographs and for_photographs.with_command(None, named_keys), named_keys
        )
        return copy

    @property
    def has_teacher(self) -> bool:
        return self.teacher.enabled and self.backbone.is_pretrained

    @property
    def spends_budget(self) -> bool:
        return self.relabel.persist and bool(self.time_budget)

    @property
    def audit_folds(self) -> int:
        """The networks that the audit trains. A teacher needs none."""
        return 0 if self.has_teacher else self.audit.folds

    @model_validator(mode="after")
    def _keeps_corrections(self) -> Self:
        if self.noise.kind and self.data.corrections:
            raise ValueError("noise.kind would spoil the labels again after --corrections. Use one of them")
        return self

    @field_validator("format")
    @classmethod
    def _is_known(cls, format: int) -> int:
        if not 1 <= format <= FORMAT:
            raise ValueError(f"this release of coteach reads formats 1 to {FORMAT}")
        return FORMAT

    @field_validator("name")
    @classmethod
    def _fits_a_model_uri_and_a_folder(cls, name: str | None) -> str | None:
        letters = "".join(
            "a" if unicodedata.category(x).startswith("M") else x for x in name or ""
        )  # Accents.
        if name is not None and not re.fullmatch(MODEL_NAME, letters):
            raise ValueError("use up to 64 letters, digits and _, with spaces, dots or hyphens between")
        return name
