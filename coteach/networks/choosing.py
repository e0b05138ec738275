"""Settling the backbone, its weights and the image sizes, before any image is decoded."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from coteach.core.errors import InputError, root_cause
from coteach.data.decoding import CENTRE_CROP, Framing
from coteach.data.prepared import Manifest
from coteach.data.sizes import ImageStatistics, Sizes
from coteach.networks.backbones import (
    BUILT_IN,
    WIDTH_ON_FROZEN_FEATURES,
    WIDTHS,
    BackboneError,
    Preprocessing,
    is_encoder_folder,
    is_factory,
    is_hugging_face,
)
from coteach.networks.encoder_cache import try_encoder
from coteach.networks.hub import encoder_folder
from orchestrator.config.schema import Config, Data
from trainables.specs import Architecture, Channels

# These fit any size, and need no trying out. That saves the driver from loading torch.
ALWAYS_FIT = ("small_cnn", "preact_resnet18")
# Most networks halve the side five times.
SMALLEST_USUAL_SIDE = 32


@dataclass(frozen=True)
class Network:
    name: str
    sizes: Sizes
    frozen_features: int | None = None
    weights: bytes | None = None
    """A safetensors file, if it is pretrained."""
    mean: Channels | None = None
    """On a scale of 0 to 1. None to use the data's own."""
    std: Channels | None = None
    code: str | None = None
    """A digest of a blueprint or a factory's file, so that an edited network is a new one."""
    features: int | None = None
    """How many the backbone gives, if it was built to find out."""
    framing: Framing = CENTRE_CROP
    blueprint: str | None = None
    revision: str | None = None
    """The commit of a model from the Hugging Face hub."""

    @cached_property
    def fingerprint(self) -> str | None:
        return _digest(self.weights) if self.weights else None

    @property
    def width(self) -> int:
        """Of the layer that a member compresses."""
        return WIDTH_ON_FROZEN_FEATURES if self.frozen_features else self.features or WIDTHS[self.name]

    def architecture(self, manifest: Manifest) -> Architecture:
        return Architecture(
            backbone=self.name,
            classes=len(manifest.classes),
            crop_size=self.sizes.crop,
            input_size=self.sizes.input,
            mean=[255 * value for value in self.mean] if self.mean else manifest.mean,
            std=[255 * value for value in self.std] if self.std else manifest.std,
            frozen_features=self.frozen_features,
            blueprint=self.blueprint,
        )

    def describe(self) -> str:
        state = "frozen" if self.frozen_features else "pretrained" if self.weights else "from scratch"
        whole = {"pad": " Whole pictures are padded.", "squash": " Whole pictures are squashed."}
        side = self.sizes.input
        return f"Backbone: {self.name}, {state}, at {side} x {side} pixels.{whole.get(self.framing.fit, '')}"


def has_old_timm_name(name: str) -> bool:
    if name in BUILT_IN or is_factory(name) or name.startswith("torchvision/") or is_hugging_face(name):
        return False
    from coteach.networks.backbones.libraries import current_timm_name

    return current_timm_name(name) != name.removeprefix("timm/")


def choose_network(
    config: Config,
    sides: ImageStatistics,
    knows_old_names: bool = True,
    *,
    must_export: bool = True,
    cache: Path | None = None,
    say: Callable[[str], None] = print,
) -> Network:
    """Unless it `knows_old_names`, a timm model under one is fed as under reading rules 1."""
    backbone, data = config.backbone, config.data
    if backbone.name in ALWAYS_FIT and not backbone.is_pretrained:
        return _network(
            config, sides, data.image_size or min(sides.typical, data.max_image_size), Preprocessing()
        )
    if is_hugging_face(backbone.name):
        with_weights = backbone.is_pretrained and not backbone.weights
        folder = encoder_folder(backbone.name, backbone.revision, with_weights, say)
        with _refusing(backbone.name, data.image_size):
            tried, weights = try_encoder(folder, backbone, data.image_size, must_export, cache)
        size = data.image_size or tried.preprocessing.size or 0
        network = _network(config, sides, size, tried.preprocessing, tried.features, weights)
        revision = None if is_encoder_folder(backbone.name) else folder.name
        code = _digest(tried.blueprint.encode())
        return replace(network, blueprint=tried.blueprint, code=code, revision=revision)

    from coteach.networks.backbones.libraries import factory_source, preprocessing_of
    from coteach.networks.trying_out import inspect_backbone

    with _refusing(backbone.name, data.image_size):
        is_as_first_read = not knows_old_names and has_old_timm_name(backbone.name)
        preprocessing = Preprocessing(224) if is_as_first_read else preprocessing_of(backbone.name)
        size = data.image_size or _default_size(config, sides, preprocessing)
    with _refusing(backbone.name, size):
        features, weights, _ = inspect_backbone(
            backbone.name, size, backbone.is_pretrained, backbone.weights, must_export
        )
        source = _digest(factory_source(backbone.name)) if is_factory(backbone.name) else None
    return replace(_network(config, sides, size, preprocessing, features, weights), code=source)


def frame(
    data: Data, sides: ImageStatistics, size: int, preprocessing: Preprocessing
) -> tuple[Sizes, Framing]:
    fit: str = data.fit
    if fit == "auto":
        fit = "squash" if sides.lose_much_by_cropping else preprocessing.fit
    return Sizes.for_input(size, sides, preprocessing.margin, fit != "crop"), Framing(
        fit, preprocessing.resampling, data.grey_range or sides.grey_range
    )


def _network(
    config: Config,
    sides: ImageStatistics,
    size: int,
    preprocessing: Preprocessing,
    features: int | None = None,
    weights: bytes | None = None,
) -> Network:
    backbone, (sizes, framing) = config.backbone, frame(config.data, sides, size, preprocessing)
    return Network(
        backbone.name,
        sizes,
        frozen_features=features if backbone.frozen else None,
        weights=weights,
        mean=backbone.mean or (preprocessing.mean if weights else None),
        std=backbone.std or (preprocessing.std if weights else None),
        features=features,
        framing=framing,
    )


def _default_size(config: Config, sides: ImageStatistics, preprocessing: Preprocessing) -> int:
    from coteach.networks.trying_out import takes_size

    if preprocessing.size and (config.backbone.is_pretrained or preprocessing.fixed_size):
        return preprocessing.size
    # From scratch, enlarging the images would only cost time.
    smaller = min(sides.typical, preprocessing.size or config.data.max_image_size)
    options = smaller, max(smaller, SMALLEST_USUAL_SIDE), preprocessing.size or smaller
    fitting = (side for side in options[bool(preprocessing.size) :] if takes_size(config.backbone.name, side))
    return next(fitting, options[-1])


@contextmanager
def _refusing(name: str, size: int | None) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # A library, a hub or the user's own code can fail in any way.
        cause = error if isinstance(error, BackboneError) else f"{type(error).__name__}: {root_cause(error)}"
        where = f" at {size} x {size} pixels" if size else ""
        raise InputError(f"Cannot use the backbone {name}{where}: {cause}") from None


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]
