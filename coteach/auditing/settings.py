"""The settings that an audit reads. A run's config adds those of training."""

import re
import unicodedata
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from coteach.core.executor import LocalExecutor
from coteach.core.settings import Spec, validated
from coteach.core.storage import Location
from coteach.core.values import disk_or_cloud
from coteach.data.settings import Augmentation, Data, Noise
from coteach.networks.hub import DEFAULT_SECOND_ENCODER, REVISIONS
from coteach.networks.specs import Backbone, EncoderSettings
from coteach.quality.metrics import Metric
from coteach.runs.record import CONFIG_FORMAT

MODEL_NAME = r"\w([\w .-]{0,62}\w)?"


class InspectionSettings(Spec):
    """What is wrong with the images themselves. Their labels are the audit's concern."""

    copies: bool = Field(
        default=True,
        description="Group near copies and the images of one scene. "
        "Take copies of val and test images out of train.",
    )
    outliers: bool = Field(
        default=True, description="With a pretrained backbone, keep images of no class out of training."
    )


class ViewSettings(Spec):
    """A view is a set of features that the teacher may use. The given labels choose among them."""

    enabled: bool = Field(
        default=True,
        description="With a pretrained backbone, the teacher may also use its hidden layers and the pixels, "
        "and no border is cut from a picture. False gives it only the last layer.",
    )
    encoder: str | None = Field(
        default=None,
        description="A second pretrained backbone, as one more view. The default backbone comes with "
        f"`{DEFAULT_SECOND_ENCODER}`.",
    )
    image_size: int = Field(default=112, ge=4, le=1024, description="The side that the second one sees.")


class AuditSettings(Spec):
    format: int = Field(default=CONFIG_FORMAT, description="Version of the config's layout.")
    preset: str = Field(default="quick", description="Where the settings that you left out came from.")
    name: str | None = Field(
        default=None,
        description="Names the registered model and the MLflow experiment. By default, from the training "
        "data's path.",
    )
    out: Annotated[Location, BeforeValidator(disk_or_cloud)] | None = Field(
        default=None,
        description="The run's folder, on a disk or in a cloud. By default, one for this name, "
        "data and config"
        " under `COTEACH_STORAGE`, else `~/coteach/runs`.",
    )
    seed: int = Field(
        default=0,
        ge=0,
        lt=2**32,
        description="Seeds the search and each trial. The order in which parallel trials finish can still"
        " change what Optuna tries.",
    )
    metric: Metric = Field(
        default="accuracy",
        description="What every choice maximises. Balanced accuracy suits a trusted set with rare classes"
        " that matter as much as common ones.",
    )
    data: Data = Data()
    noise: Noise = Noise()
    backbone: Backbone = Backbone()
    augmentation: Augmentation = Augmentation()
    inspection: InspectionSettings = InspectionSettings()
    views: ViewSettings = ViewSettings()

    @property
    def main_encoder(self) -> EncoderSettings:
        return EncoderSettings.model_construct(**dict(self.backbone), image_size=self.data.image_size)

    @property
    def has_teacher(self) -> bool:
        return self.backbone.is_pretrained

    @property
    def chooses_views(self) -> bool:
        return self.views.enabled and self.has_teacher

    @property
    def second_encoder(self) -> EncoderSettings | None:
        if not (self.chooses_views and (name := self.views.encoder)):
            return None
        own = {"name": name, "revision": REVISIONS.get(name), "image_size": self.views.image_size}
        return validated(
            EncoderSettings, [own, {"frozen": True, "fast_features": self.backbone.fast_features}]
        )

    @property
    def uses_unlabelled(self) -> bool:
        return False

    @property
    def local_executor(self) -> LocalExecutor:
        return LocalExecutor()

    @model_validator(mode="after")
    def _keeps_corrections(self) -> Self:
        if self.noise.kind and self.data.corrections:
            raise ValueError("noise.kind would change the labels again after --corrections. Use one of them")
        return self

    @field_validator("format")
    @classmethod
    def _is_known(cls, format: int) -> int:
        if not 1 <= format <= CONFIG_FORMAT:
            raise ValueError(f"this release of coteach reads formats 1 to {CONFIG_FORMAT}")
        return CONFIG_FORMAT

    @field_validator("name")
    @classmethod
    def _fits_a_model_uri_and_a_folder(cls, name: str | None) -> str | None:
        # Accents.
        letters = "".join("a" if unicodedata.category(x).startswith("M") else x for x in name or "")
        if name is not None and not re.fullmatch(MODEL_NAME, letters):
            raise ValueError("use up to 64 letters, digits and _, with spaces, dots or hyphens between")
        return name
