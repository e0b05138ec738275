"""How networks sit and compute on a device."""

from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

import torch
from torch import nn

from cluster.private_api import cpu_has_bfloat16
from coteach.networks.backbones.libraries import ExternalBackbone

Module = TypeVar("Module", bound=nn.Module)


def claim(threads: int, on_gpu: bool, tf32: bool = True) -> torch.device:
    """Set this process up for the resources that it was given.

    TF32 keeps ten bits of a product's factors. That suits training, but not the teacher's kernel, whose
    similarities are nearly collinear, nor predictions that a CPU must reproduce.
    """
    torch.set_num_threads(threads)
    # Weights that a mask hides decay to denormal numbers, which some CPUs multiply many times slower.
    torch.set_flush_denormal(True)
    torch.backends.cudnn.benchmark = True  # Shapes are static, so each search for a kernel is made once.
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = on_gpu and tf32
    return torch.device("cuda", torch.cuda.current_device()) if on_gpu else torch.device("cpu")


def place(network: Module, device: torch.device) -> Module:
    """Move a network to the device, channels last like the stored images."""
    as_given = any(
        isinstance(module, ExternalBackbone) and not module.channels_last for module in network.modules()
    )
    for tensor in network.to(device).parameters():
        if tensor.dim() == 4 and not as_given:
            tensor.data = tensor.data.contiguous(memory_format=torch.channels_last)
    return network


def half_type(device: torch.device) -> torch.dtype | None:
    """The 16-bit type that the hardware computes in, if any. Emulated bfloat16 is slow and has crashed."""
    if device.type == "cpu":
        return torch.bfloat16 if cpu_has_bfloat16() else None
    if torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.bfloat16
    has_tensor_cores = torch.cuda.get_device_capability(device) >= (7, 0)
    return torch.float16 if has_tensor_cores else None


def mixed_precision(device: torch.device, half: torch.dtype | None) -> AbstractContextManager[object]:
    # A CUDA graph cannot hold the cache of cast weights.
    return torch.autocast(device.type, half, cache_enabled=False) if half else nullcontext()
