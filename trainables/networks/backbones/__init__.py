"""Networks that turn a batch of normalised images into one feature vector an image.

`built_in` has our own, `libraries` those of timm, torchvision and users, and `inspection` tries one
out before a run. This file imports none of them, so that the names can be read without loading torch.
"""

BUILT_IN = ("small_cnn", "preact_resnet18", "vgg19_bn")


class BackboneError(ValueError):
    """The backbone or its weights cannot be used."""


def is_factory(name: str) -> bool:
    """Whether a backbone is named as `package.module:function`."""
    return ":" in name
