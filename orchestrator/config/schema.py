"""The settings of a run: those of an audit, and those of training."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import count, takewhile
from operator import getitem
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PrivateAttr,
    field_validator,
)

from cluster.sizing import Resources
from coteach.auditing.settings import AuditSettings
from coteach.core.errors import InputError
from coteach.core.executor import LocalExecutor
from coteach.core.mlflow_uris import is_model_uri
from coteach.core.settings import Share, Spec, as_choices, nest, validated
from coteach.core.values import DataLocation, Seconds, disk_or_cloud
from coteach.core.values import absolute as absolute
from coteach.data.classes import some
from coteach.quality.types import CalibrationKind
from search_spaces.stages import StageOneSpace, StageTwoSpace
from trainables.specs import Distortion, Schedule, SelectionRule, Speed, Training, TrialSettings


def _setting_fields(stage: str, *sections: str) -> AfterValidator:
    """Refuses a space's further dimensions unless they set a trial's fields in these sections."""

    def convert(key: str, value: Any) -> Any:
        # Under this name any weights may be asked for. Whole encoders are checked before the images are read.
        layers = [{"encoder": {"name": "timm/any"}}, nest(key, value)]
        typed = reduce(
            getitem,
            key.split("."),
            validated(TrialSettings, layers, f"{stage}.space.").model_dump(mode="json"),
        )
        if key.partition(".")[0] not in sections:
            raise ValueError(f"{key} cannot be searched here, as this stage continues stage one's networks")
        if key in ("loss.t1", "loss.t2"):
            raise ValueError(f"write {key.removeprefix('loss.')} in place of {key}")
        return {name: typed[name] for name in value} if isinstance(value, dict) else typed

    return AfterValidator(lambda space: space.with_types(convert))


class Baseline(Spec):
    """Plain cross-entropy, with stage one's network, augmentation, epochs and schedule."""

    learning_rate: float = Field(default=0.1, gt=0, description="The first trial's peak learning rate.")
    trials: int = Field(
        default=3,
        ge=1,
        description="The others take a third of that rate, three times it, a ninth, and so on.",
    )
    linear: bool = Field(default=True, description="On frozen features, also tune a logistic regression.")


class TeacherSettings(Spec):
    """With a pretrained backbone: it pre-cleans the labels, audits them, and competes for the final model."""

    enabled: bool = Field(default=True, description="False leaves the teacher out.")
    folds: int = Field(default=5, ge=2, description="Parts of the validation split, to score the teacher on.")
    withheld_share: float = Field(
        default=0,
        ge=0,
        le=0.5,
        description="The sweeps leave out this share of the training images, up to about 2,000. Their labels "
        "help to decide which networks join the teacher, and the run ends after stage one if none does.",
    )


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
    further_epochs: int = Field(
        default=0, ge=0, description="The finalists train on for so many more, and so does the baseline."
    )
    finalists: int = Field(default=2, ge=1, description="How many of the best trials get `further_epochs`.")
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
    space: Annotated[StageOneSpace, _setting_fields("stage_one", *TrialSettings.model_fields)] = (
        StageOneSpace()
    )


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
    space: Annotated[StageTwoSpace, _setting_fields("stage_two", "schedule", "training", "augmentation")] = (
        StageTwoSpace()
    )


class Relabel(Spec):
    rounds: int = Field(default=1, ge=0, description="The most rounds.")
    persist: bool = Field(
        default=False, description="Spend the time budget: run every round, and lengthen the last."
    )
    trials: int = Field(default=2, ge=1, description="Networks that a round trains.")
    epochs: int = Field(default=40, ge=1, description="The epochs of each trial.")
    min_share_per_epoch: Share = Field(
        default=0, description="Of the training images. It outranks `training.max_steps_per_epoch`."
    )
    learning_rate: float = Field(default=0.1, gt=0, description="The peak learning rate.")
    schedule: Schedule = Schedule(warmup=0.1)
    mixup_alpha: Annotated[tuple[NonNegativeFloat, ...], Field(min_length=1), BeforeValidator(as_choices)] = (
        Field(default=(0.4, 0), description="The trials take these in turn.")
    )
    distortion: Distortion = Distortion()
    refresh: Share = Field(default=0.4, description="Weight of a network's own beliefs after each epoch.")
    # While the learning rate is high, a network knows less than the ensemble that gave its targets.
    refresh_from: Share = Field(default=0.5, description="Share of the epochs that come before any refresh.")

    def steps_an_epoch(self, training: Training, images: int) -> int:
        least = math.ceil(self.min_share_per_epoch * images / training.batch_size)
        return max(least, training.steps_an_epoch(images))


class AuditFolds(Spec):
    """Networks like stage one's best judge the labels: with no teacher, or if withheld labels favour them."""

    folds: int = Field(default=4, ge=0, description="0 asks the final model, which trained on the labels.")
    epochs: int = Field(default=10, ge=1, description="The epochs of each fold's network.")

    @field_validator("folds")
    @classmethod
    def _leaves_images_to_train_on(cls, folds: int) -> int:
        if folds == 1:
            raise ValueError("must be 0, or at least 2")
        return folds


class PreCleaning(Spec):
    """Another model's predictions, which replace the given labels in stages one and two."""

    source: (
        Annotated[str, BeforeValidator(lambda text: text if is_model_uri(str(text)) else disk_or_cloud(text))]
        | None
    ) = Field(default=None, description="A table of ids and classes, or an MLflow model.")
    id_column: str | None = Field(
        default=None, description="That table's column of image ids. By default, a usual name."
    )
    label_column: str | None = Field(
        default=None, description="That table's column of classes. By default, a usual name."
    )


def _as_pairs(weights: Any) -> Any:
    """YAML reads a class called 7 as a number."""
    return [(str(name), weight) for name, weight in weights.items()] if isinstance(weights, dict) else weights


class WarmStart(Spec):
    """`--from`: an earlier run lends its settings, its reviews, its search's history and its networks."""

    source: DataLocation | None = Field(default=None, description="That run's folder.")
    epoch_share: float = Field(
        default=0.25,
        gt=0,
        le=1,
        description="A network from there trains for this share of its step's epochs.",
    )


class EnsembleSettings(Spec):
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
    # Pairs, since class names cannot be parts of dotted keys.
    class_weights: (
        Literal["balanced"] | Annotated[tuple[tuple[str, PositiveFloat], ...], BeforeValidator(_as_pairs)]
    ) = Field(
        default=(),
        description="How much missing each class costs, as in `{melanoma: 5}`. Others cost 1. `balanced` "
        "weighs each by one over its training images.",
    )

    def weights_of(self, classes: Sequence[str], counts_C: np.ndarray) -> np.ndarray | None:
        if self.class_weights == "balanced":
            return counts_C.mean() / counts_C.clip(min=1)
        if unknown := [name for name, _ in self.class_weights if name not in classes]:
            raise InputError(f"ensemble.class_weights names {unknown[0]!r}. The classes are {some(classes)}.")
        weights = dict(self.class_weights)
        return np.array([weights.get(name, 1.0) for name in classes]) if weights else None


@dataclass(frozen=True)
class Command:
    """What a command said beside its settings. Two configs with the same settings are equal all the same."""

    for_photographs: "Config | None" = field(default=None, compare=False)
    """If it named no backbone and no preset: its config if the images are photographs."""
    without_encoder_search: "Config | None" = field(default=None, compare=False)
    """If its sweeps search encoders by default: its config without that, which an older run may have."""
    given_keys: frozenset[str] | None = field(default=None, compare=False)
    """The dotted keys that the user set."""
    chosen_keys: frozenset[str] = field(default=frozenset(), compare=False)
    """The same, less those that come only from a run's saved config, which sets every key."""
    may_extend: bool = field(default=True, compare=False)
    """False in a grid, whose cells may differ in nothing but their trials."""

    @property
    def wants_teacher(self) -> bool:
        return "teacher.enabled" in self.chosen_keys


class Config(AuditSettings):
    tracking_uri: str | None = Field(
        default=None,
        description="A database or a server. By default `MLFLOW_TRACKING_URI`, else SQLite in `~/coteach`.",
    )
    experiment: str | None = Field(
        default=None,
        min_length=1,
        description="The MLflow experiment. By default `name`. Databricks needs a path: `/Shared/pets`.",
    )
    time_budget: Seconds | None = Field(
        default=None, description="For this command, from its start: `90s`, `30m` or `1h30m`."
    )
    pre_cleaning: PreCleaning = PreCleaning()
    warm_start: WarmStart = WarmStart()
    training: Training = Training()
    speed: Speed = Speed()
    baseline: Baseline = Baseline()
    teacher: TeacherSettings = TeacherSettings()
    stage_one: StageOne = StageOne()
    stage_two: StageTwo = StageTwo()
    relabel: Relabel = Relabel()
    ensemble: EnsembleSettings = EnsembleSettings()
    audit: AuditFolds = AuditFolds()
    resources: Resources = Resources()
    _command: Command = PrivateAttr(Command())

    @property
    def command(self) -> Command:
        return self._command

    def without_extending(self) -> Self:
        """Nor do the configs that it may give way to."""
        command, others = self.command, (self.command.for_photographs, self.command.without_encoder_search)
        other, heads = (config and config.without_extending() for config in others)
        return self.with_command(
            replace(command, for_photographs=other, without_encoder_search=heads, may_extend=False)
        )

    def with_command(self, command: Command) -> Self:
        copy = self.model_copy()
        copy._command = command
        return copy

    def changed(self, values: Mapping[str, Any]) -> Self:
        """As if the command had set these too."""
        other, heads, given = (
            self.command.for_photographs,
            self.command.without_encoder_search,
            self.command.given_keys,
        )
        keys = None if given is None else given.union(values)
        other, heads = other and other.changed(values), heads and heads.changed(values)
        command = replace(self.command, for_photographs=other, without_encoder_search=heads, given_keys=keys)
        return super().changed(values).with_command(command)

    @property
    def uses_unlabelled(self) -> bool:
        return bool(self.relabel.rounds)

    @property
    def local_executor(self) -> LocalExecutor:
        return LocalExecutor(
            self.resources.cpus_per_worker, False if self.resources.gpus_per_worker == 0 else None
        )

    @property
    def has_teacher(self) -> bool:
        return self.teacher.enabled and self.backbone.is_pretrained

    @property
    def withholds_labels(self) -> bool:
        return self.has_teacher and bool(self.teacher.withheld_share)

    @property
    def spends_budget(self) -> bool:
        return self.relabel.persist and bool(self.time_budget)

    @property
    def audit_folds(self) -> int:
        """The networks that the audit trains at the end. A teacher needs none."""
        return 0 if self.has_teacher else self.audit.folds

    @property
    def folds_beside_teacher(self) -> bool:
        """Whether networks judge the labels too, once withheld labels have shown that they add to it."""
        return self.withholds_labels and bool(self.audit.folds)
