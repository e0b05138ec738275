"""How networks sit and compute on a device."""

from contextlib import AbstractContextManager
from typing import TypeVar

import torch
from torch import nn

from trainables.backbones.libraries import Foreign

Module = TypeVar("Module", bound=nn.Module)


def place(network: Module, device: torch.device) -> Module:
    """Move a network to the device, channels last like the stored images."""
    as_given = any(isinstance(module, Foreign) and not module.channels_last for module in network.modules())
    for tensor in network.to(device).parameters():
        if tensor.dim() == 4 and not as_given:
            tensor.data = tensor.data.contiguous(memory_format=torch.channels_last)
    return network


def mixed_precision(device: torch.device) -> AbstractContextManager[object]:
    """bfloat16 on GPUs that have it. CPUs stay in float32: emulated bfloat16 is slow and has crashed."""
    enabled = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.autocast("cuda" if enabled else "cpu", torch.bfloat16, enabled, cache_enabled=False)
