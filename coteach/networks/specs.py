"""Plain descriptions of encoders, losses, members and ensembles. Importing them loads no torch."""

import os
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from coteach.core.settings import Share, Spec
from coteach.core.storage import Location
from coteach.core.values import LocalPath, absolute
from coteach.data.run_data import PIXELS, WITH_LAYERS
from coteach.networks.backbones import BUILT_IN, Channels, is_encoder_folder
from coteach.quality.types import Correction

Scale = Annotated[float, Field(gt=0, le=1)]
Precision = Literal["float32", "16 bits", "8 bits"]
"""In which an encoder computed its features."""
Compression = Literal["nested", "dropout", "none"]
Trainable = Literal["all", "last_blocks", "adapters", "head"]
"""What learns, if the encoder is not frozen. With `head`, the encoder still sees augmented images."""

MAIN_ENCODER = "backbone"
"""The id of the encoder that `--backbone` names. The audit uses it, and so do trials that choose no other."""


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


class EncoderSettings(Backbone):
    """An encoder as a user asks for it."""

    image_size: int | None = Field(
        default=None, ge=4, le=1024, description="By default, the backbone's usual."
    )


class PooledLayer(Spec):
    """Features from one hidden layer of a backbone: its class token, or a statistic over its positions."""

    layer: int = Field(description="Counted from 1.")
    pooling: Literal["class token", "mean", "deviation"]
    width: int


class EncoderSpec(Spec):
    """An encoder as it is built: a backbone, and what turns a stored image into its input."""

    id: str = Field(default=MAIN_ENCODER, description="Names its weights and its features within a run.")
    backbone: str
    crop_size: int = Field(ge=1, description="Side of the square that is cut from a stored image.")
    input_size: int = Field(ge=1, description="Side to which that square is resized for the backbone.")
    mean: Channels = Field(description="The mean of each channel, on a scale of 0 to 255.")
    std: Channels
    frozen_features: int | None = Field(
        default=None, description="Set if it is frozen: members are then heads on this many features."
    )
    blueprint: str | None = Field(default=None, repr=False, description="Builds a Hugging Face encoder.")
    stages: int | None = Field(default=None, description="Of a timm network, keep only so many, and no head.")
    layers: tuple[PooledLayer, ...] = Field(
        default=(), description="A frozen encoder gives these too, after its usual features."
    )
    averages_turns: bool = Field(
        default=False, description="Its features are the mean over an image's four quarter turns."
    )

    @property
    def input(self) -> str:
        """The name of what its members are given: pixels, or its cached features."""
        return self.id + WITH_LAYERS * bool(self.layers) if self.frozen_features else PIXELS

    @property
    def widths(self) -> list[int]:
        """Of each part of a frozen encoder's output. Any other's input is one part: its pixels."""
        return [self.frozen_features or 3 * self.input_size**2, *(layer.width for layer in self.layers)]

    @property
    def images_a_batch(self) -> int:
        """For running the backbone without gradients."""
        return max(16, 256 * 32**2 // max(32, self.input_size, self.crop_size) ** 2) // self.passes

    @property
    def passes(self) -> int:
        """How many images the backbone sees for each that the encoder is given."""
        return 4 if self.averages_turns else 1


class LossSpec(Spec):
    """The two-temperature loss, which by default is cross-entropy, or a user's own."""

    t1: float = Field(default=1, gt=0)
    t2: float = Field(default=1, ge=1)
    function: str | None = Field(
        default=None,
        pattern=r"^[\w.]+:[\w.]+$",
        description="`module:function`. It takes logits and soft targets, and returns each image's loss.",
    )
    params: dict[str, float] = Field(default={}, description="That function's keyword arguments.")


class Fitted(Spec):
    """A classifier of a pretrained backbone's features that is solved for, and not trained by epochs."""

    features: int = Field(ge=1)
    landmarks: int = Field(default=0, ge=0, description="Of a teacher's kernel. A linear model has none.")
    views: tuple[EncoderSpec, ...] = Field(
        default=(), description="If it takes a blend of views, the encoder of each, or the pixels' size."
    )


class MemberSpec(Spec):
    """One network. The defaults are plain cross-entropy with no compression."""

    encoder: EncoderSpec
    classes: int = Field(ge=2)
    trainable: Trainable = "all"
    compression: Compression = "none"
    sigma: float = Field(default=50, gt=0, description="Width of Nested Dropout's distribution of k.")
    p: float = Field(default=0.5, ge=0, lt=1, description="Dropout's rate.")
    loss: LossSpec = LossSpec()
    fitted: Fitted | None = None
    learnt_any_turn: bool = Field(default=False, description="It trained on images turned by any angle.")


class EnsembleSpec(Spec):
    """The calibrated mean of checkpoints, each of which is the calibrated mean of its members."""

    checkpoints: dict[Location, float] = Field(description="With the calibration temperature of each.")
    weights: tuple[float, ...] | None = Field(default=None, description="Theirs in the mean. They sum to 1.")
    temperature: float = Field(default=1, gt=0)
    correction: Correction | None = None
    flip: bool = Field(default=False, description="Each checkpoint also sees the mirror image.")
    turns: bool = Field(default=False, description="A member that learnt any turn sees four quarter turns.")

    def for_beliefs(self) -> Self:
        """To predict every training image: without the costly turns, and to be calibrated afresh."""
        return self.model_copy(update={"correction": None, "turns": False})
