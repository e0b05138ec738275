"""How much of an encoder learns: all of it, its last blocks, small adapters, or none of it."""

from collections.abc import Iterator

from torch import Tensor, nn

from coteach.networks.specs import Trainable

ADAPTER, ADAPTER_RANK = "adapter", 16
# Adapters need a lower rate than a whole convolutional network, and one search has one range for both.
ADAPTER_SCALE = 0.4
SHARE_OF_LAST_BLOCKS = 1 / 3


def set_trainable(backbone: nn.Module, trainable: Trainable) -> None:
    """No gradient is computed for the layers before the first that learns."""
    if trainable == "all":
        return
    backbone.requires_grad_(False)
    if trainable == "adapters":
        for layer in list(backbone.modules()):
            _add_adapter(layer)
    elif trainable == "last_blocks":
        blocks = list(_blocks(backbone)) or [backbone]
        first = next(blocks[-max(1, round(SHARE_OF_LAST_BLOCKS * len(blocks)))].parameters())
        parameters = list(backbone.parameters())
        for parameter in parameters[[x is first for x in parameters].index(True) :]:
            parameter.requires_grad_(True)


def own_parameters(backbone: nn.Module) -> Iterator[nn.Parameter]:
    """Those that are no adapter's."""
    return (x for name, x in backbone.named_parameters() if ADAPTER not in name.split("."))


def _blocks(module: nn.Module) -> Iterator[nn.Module]:
    """The parts with weights of its outermost sequences."""
    if isinstance(module, nn.Sequential | nn.ModuleList):
        yield from (part for part in module if any(x.dim() > 1 for x in part.parameters()))
    else:
        for part in module.children():
            yield from _blocks(part)


def _add_adapter(layer: nn.Module) -> None:
    """Low-rank adaptation (LoRA; Hu et al., 2021): a narrow detour around the layer, which starts at zero."""
    down: nn.Module
    up: nn.Linear | nn.Conv2d
    if type(layer) is nn.Linear:
        down = nn.Linear(layer.in_features, ADAPTER_RANK, bias=False)
        up = nn.Linear(ADAPTER_RANK, layer.out_features, bias=False)
    elif type(layer) is nn.Conv2d and layer.groups == 1:
        window = {name: getattr(layer, name) for name in ("kernel_size", "stride", "padding", "dilation")}
        down = nn.Conv2d(layer.in_channels, ADAPTER_RANK, bias=False, **window)
        up = nn.Conv2d(ADAPTER_RANK, layer.out_channels, 1, bias=False)
    else:
        return
    nn.init.zeros_(up.weight)
    layer.add_module(ADAPTER, nn.Sequential(down, up))
    layer.register_forward_hook(_with_detour)


def _with_detour(layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    return output + ADAPTER_SCALE * layer.get_submodule(ADAPTER)(inputs[0])
