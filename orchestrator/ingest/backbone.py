"""Settling the backbone, its weights and the image sizes, before any image is decoded."""

import hashlib
from dataclasses import dataclass

from orchestrator.config import Config
from orchestrator.errors import InputError, root_cause
from orchestrator.ingest.sizes import Sides, Sizes
from stored_data.shards import Manifest
from trainables.networks.backbones import BUILT_IN, BackboneError, is_factory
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
    """A digest of the file that holds a factory, so that an edited network is a new one."""
    features: int | None = None
    """How many the backbone gives, if it is pretrained."""

    @property
    def fingerprint(self) -> str | None:
        return _digest(self.weights) if self.weights else None

    def architecture(self, manifest: Manifest) -> Architecture:
        return Architecture(
            backbone=self.name,
            classes=len(manifest.classes),
            crop_size=self.sizes.crop,
            input_size=self.sizes.input,
            mean=[255 * value for value in self.mean] if self.mean else manifest.mean,
            std=[255 * value for value in self.std] if self.std else manifest.std,
            frozen_features=self.frozen_features,
        )


def has_old_timm_name(name: str) -> bool:
    if name in BUILT_IN or is_factory(name) or name.startswith("torchvision/"):
        return False
    from trainables.networks.backbones.libraries import current_timm_name

    return current_timm_name(name) != name.removeprefix("timm/")


def choose_network(config: Config, sides: Sides, knows_old_names: bool = True) -> Network:
    """Unless it `knows_old_names`, a timm model under one is fed as under reading rules 1."""
    backbone, data = config.backbone, config.data
    of_the_data = min(sides.typical, data.max_image_size)
    if backbone.name in ALWAYS_FIT and not backbone.is_pretrained:
        sizes = Sizes.for_input(data.image_size or of_the_data, sides)
        return Network(backbone.name, sizes, mean=backbone.mean, std=backbone.std)

    from trainables.networks.backbones.libraries import Habits, factory_source, habits_of
    from trainables.networks.inspection import inspect_backbone, takes_size

    size = data.image_size
    try:
        habits = (
            Habits(224)
            if not knows_old_names and has_old_timm_name(backbone.name)
            else habits_of(backbone.name)
        )
        if not size and habits.size and (backbone.is_pretrained or habits.fixed_size):
            size = habits.size
        elif not size:
            # From scratch, enlarging the images would only cost time.
            smaller = min(sides.typical, habits.size) if habits.size else of_the_data
            options = smaller, max(smaller, SMALLEST_USUAL_SIDE), habits.size or smaller
            size = next(
                (side for side in options[bool(habits.size) :] if takes_size(backbone.name, side)), None
            )
            size = size or options[-1]
        features, weights = inspect_backbone(backbone.name, size, backbone.is_pretrained, backbone.weights)
        code = _digest(factory_source(backbone.name)) if is_factory(backbone.name) else None
    except Exception as error:  # A library, a hub or the user's own code can fail in any way.
        cause = error if isinstance(error, BackboneError) else f"{type(error).__name__}: {root_cause(error)}"
        where = f" at {size} x {size} pixels" if size else ""
        raise InputError(f"Cannot use the backbone {backbone.name}{where}: {cause}") from None
    return Network(
        backbone.name,
        Sizes.for_input(size, sides),
        frozen_features=features if backbone.frozen else None,
        weights=weights,
        mean=backbone.mean or (habits.mean if weights else None),
        std=backbone.std or (habits.std if weights else None),
        code=code,
        features=features if weights else None,
    )


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]
