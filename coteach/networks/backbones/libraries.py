"""Any backbone by name, with its classifier taken off.

small_cnn, preact_resnet18, vgg19_bn    built in
timm/NAME, or NAME alone                from timm
torchvision/NAME                        from torchvision
package.module:function                 a user's factory
OWNER/MODEL, or a folder                from Hugging Face, by way of its blueprint
"""

import difflib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from coteach.core.user_code import users_function
from coteach.networks.backbones import BUILT_IN, BackboneError, is_factory
from coteach.networks.backbones import Preprocessing as Preprocessing
from coteach.networks.backbones.built_in import VGG19, PreActResNet18, SmallCNN

TORCHVISION = "torchvision/"


def preprocessing_of(name: str) -> Preprocessing:
    """How the named network is usually fed. An unknown name is refused."""
    if name in BUILT_IN or is_factory(name):
        return Preprocessing()
    if name.startswith(TORCHVISION):
        from torchvision import models

        name = name.removeprefix(TORCHVISION)
        if name not in (known := models.list_models(models)):
            raise _unknown("torchvision", name, known)
        feeding = models.get_model_weights(name).DEFAULT.transforms()
        if name in ("googlenet", "inception_v3"):  # What their `transform_input`, which is left off, undoes.
            return Preprocessing(feeding.crop_size[0], (0.5, 0.5, 0.5), (0.5, 0.5, 0.5))
        return Preprocessing(
            feeding.crop_size[0], feeding.mean, feeding.std, fixed_size=name.startswith("vit_")
        )

    import timm

    name = current_timm_name(name)
    if not timm.is_model(name):
        raise _unknown("timm", name, [*BUILT_IN, *timm.list_models()])
    try:
        found = timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError:
        raise _unknown("timm", name, timm.list_pretrained()) from None
    return Preprocessing(found.input_size[-1], found.mean, found.std, found.fixed_input_size)  # type: ignore[arg-type]


def current_timm_name(name: str) -> str:
    """timm builds a model by an old name, such as `xception`, but knows its input only by the new one."""
    import timm

    architecture, dot, tag = name.removeprefix("timm/").partition(".")
    current = timm.models.get_deprecated_models().get(architecture) or architecture
    return current if "." in current else f"{current}{dot}{tag}"


def _unknown(library: str, name: str, known: Sequence[str]) -> BackboneError:
    close = difflib.get_close_matches(name, known)
    return BackboneError(
        f"{library} has no such model" + (f". Close names: {', '.join(close)}" if close else "")
    )


def build_backbone(name: str, size: int, download: bool = False, blueprint: str | None = None) -> nn.Module:
    """A network for images of this side. `download` fetches the library's own pretrained weights."""
    if blueprint:
        from coteach.networks.backbones.hugging_face import ImageEncoder

        return ExternalBackbone(ImageEncoder.from_blueprint(blueprint))
    match name:
        case "small_cnn":
            return SmallCNN(size)
        case "preact_resnet18":
            return PreActResNet18()
        case "vgg19_bn":
            return VGG19(size)
    if is_factory(name):
        return ExternalBackbone(_from_factory(name), channels_last=False)
    if name.startswith(TORCHVISION):
        return ExternalBackbone(*_from_torchvision(name.removeprefix(TORCHVISION), size, download))
    return ExternalBackbone(*_from_timm(name.removeprefix("timm/"), size, download))


class ExternalBackbone(nn.Module):
    """Somebody else's network. If it gives feature maps, they are averaged."""

    def __init__(self, network: nn.Module, removed: Sequence[str] = (), channels_last: bool = True) -> None:
        """`removed` names the classifier's modules. Code that uses `view` fails on channels-last tensors."""
        super().__init__()
        self.network, self.removed, self.channels_last = network, tuple(removed), channels_last

    def forward(self, images_BCHW: Tensor) -> Tensor:
        output = self.network(images_BCHW if self.channels_last else images_BCHW.contiguous())
        if not isinstance(output, Tensor) or output.dim() not in (2, 4):
            found = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
            raise BackboneError(f"it must return a tensor [images, features] or maps, but returns {found}")
        return output.mean((2, 3)) if output.dim() == 4 else output

    @property
    def gives_hidden_layers(self) -> bool:
        return hasattr(self.network, "forward_intermediates") and hasattr(self.network, "forward_head")

    def with_hidden_layers(self, images_BCHW: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
        """Its features, and the output of each block or stage, by timm's interface."""
        network: Any = self.network
        last, hidden = network.forward_intermediates(images_BCHW)
        output = network.forward_head(last)
        return output.mean((2, 3)) if output.dim() == 4 else output, hidden


def _from_timm(name: str, size: int, download: bool) -> tuple[nn.Module, Sequence[str]]:
    import timm

    preprocessing = preprocessing_of(name)
    resized = {"img_size": size} if preprocessing.fixed_size and size != preprocessing.size else {}
    network = timm.create_model(name, pretrained=download, num_classes=0, **resized)  # type: ignore[arg-type]
    classifier = network.pretrained_cfg.get("classifier") or ()  # type: ignore[operator, union-attr]
    return network, [classifier] if isinstance(classifier, str) else classifier


def _from_torchvision(name: str, size: int, download: bool) -> tuple[nn.Module, Sequence[str]]:
    from torchvision import models

    has_side_heads = name in ("googlenet", "inception_v3")
    options: dict[str, int] = {"transform_input": False, "init_weights": False} if has_side_heads else {}
    if name.startswith("vit_"):  # Without weights it would be built for 224, whatever theirs is.
        options["image_size"] = size
    network = models.get_model(name, weights="DEFAULT" if download else None, **options)
    if name.startswith("squeezenet"):  # Its classifier is a convolution.
        network.classifier = nn.AdaptiveAvgPool2d(1)
        return network, ["classifier"]
    head = [key for key, module in network.named_modules() if isinstance(module, nn.Linear)][-1]
    network.set_submodule(head, nn.Identity())
    side_heads = [key for key in ("aux1", "aux2", "AuxLogits") if hasattr(network, key)]
    for key in side_heads:
        setattr(network, key, None)
        network.aux_logits = False
    return network, [head, *side_heads]


def _from_factory(path: str) -> nn.Module:
    network = users_function(path)()
    if not isinstance(network, nn.Module):
        raise BackboneError(f"it must return a torch.nn.Module, but returns {type(network).__name__}")
    return network


@torch.no_grad()
def count_features(backbone: nn.Module, size: int) -> int:
    features = backbone.eval()(torch.zeros(1, 3, size, size)).shape[1]
    backbone.train()
    return features
