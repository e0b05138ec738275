"""The settings that say which images are read, and how."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from coteach.core.errors import InputError
from coteach.core.settings import Share, Spec, as_choices
from coteach.core.values import DataLocation, LocalPath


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
    group_column: str | None = Field(
        default=None, description="The tables' column of images that belong together, such as a patient's."
    )
    class_level: int | None = Field(
        default=None,
        ge=1,
        description="In class folders, how many levels down the classes are. By default, 1.",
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
        description="How a picture becomes a square. auto squashes it for a teacher that chooses its views, "
        "or where a crop would lose much.",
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


class Noise(Spec):
    """Changes training labels on purpose, for experiments."""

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


ANY_TURN = 180.0
"""In degrees either way, for images that have no upright."""


class Augmentation(Spec):
    shift: float = Field(default=0.125, ge=0, le=0.5, description="Largest shift, as a share of the side.")
    flip: bool = Field(default=True, description="Mirror half of the images left to right.")
    zoom: float = Field(default=0, ge=0, le=0.5, description="Largest change of scale, as a share.")
    turn: float = Field(default=0, ge=0, le=ANY_TURN, description="Largest rotation, in degrees.")
    follow_data: bool = Field(
        default=False,
        description="Mirror, and turn by any angle, only where that keeps the class. It takes a pretrained "
        "backbone to tell, and never overrules a `flip` or `turn` that you set.",
    )
