"""Networks that turn a batch of normalised images into one feature vector an image.

`built_in` has our own, `libraries` those of timm, torchvision and users, and `hugging_face` those of
transformers. This file imports none of them, so that the names can be read without loading torch.
"""

from dataclasses import dataclass
from pathlib import Path

Channels = tuple[float, float, float]

BUILT_IN = ("small_cnn", "preact_resnet18", "vgg19_bn")
WIDTHS, WIDTH_ON_FROZEN_FEATURES = {"small_cnn": 128, "preact_resnet18": 512}, 256


class BackboneError(ValueError):
    """The backbone or its weights cannot be used."""


def is_factory(name: str) -> bool:
    """Whether a backbone is named as `package.module:function`."""
    return ":" in name


def is_encoder_folder(name: str | Path) -> bool:
    """Whether it is a folder that transformers has saved a model in."""
    config = Path(name, "config.json")
    return config.is_file() and b'"model_type"' in config.read_bytes()


def is_hugging_face(name: str) -> bool:
    """Whether a backbone is named as `OWNER/MODEL` of the hub, or by such a model's folder."""
    if name in BUILT_IN:
        return False
    is_of_the_hub = "/" in name and not is_factory(name) and not name.startswith(("timm/", "torchvision/"))
    return is_of_the_hub or is_encoder_folder(name)


@dataclass(frozen=True)
class Preprocessing:
    """How a network is usually fed. Mean and std are on a scale of 0 to 1, and default to ImageNet's."""

    size: int | None = None
    mean: Channels = (0.485, 0.456, 0.406)
    std: Channels = (0.229, 0.224, 0.225)
    fixed_size: bool = False
    margin: float = 8 / 7
    """A picture is scaled to this many times `size`, and its centre is taken."""
    fit: str = "crop"
    resampling: str = "bilinear"
