"""How networks sit and compute on a device."""

from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TypeVar

import torch
from torch import nn

from coteach.core.cuda import run_a_kernel
from coteach.core.errors import InputError
from coteach.core.executor import Allocation
from coteach.core.terminal import Terminal
from coteach.networks.backbones.libraries import ExternalBackbone
from coteach.networks.private_torch import cpu_has_bfloat16
from coteach.quality.kernel import Device

Module = TypeVar("Module", bound=nn.Module)


def claim(allocation: Allocation, tf32: bool = False) -> torch.device:
    """Set this process up for the resources that it was given.

    TF32 keeps ten bits of a product's factors. That suits training, but not the teacher's kernel, whose
    similarities are nearly collinear, nor predictions that a CPU must reproduce.
    """
    on_gpu = bool(allocation.get("GPU"))
    torch.set_num_threads(int(allocation["CPU"]))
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


def arrays_on(device: torch.device) -> Device:
    """Lend the device to `coteach.quality`, which knows no PyTorch."""
    return Device(
        partial(torch.tensor, device=device), lambda x: x.cpu().numpy(), torch.exp, torch.Tensor.double
    )


def choose_device(name: str | None) -> torch.device:
    """By default, a GPU if torch can use one."""
    if name:
        return _usable(name)
    if torch.cuda.is_available():
        try:
            return _usable("cuda")
        except InputError as error:
            Terminal(stderr=True).warn(f"Predicting on the CPU. {error}")
    return torch.device("cpu")


def _usable(name: str) -> torch.device:
    try:
        run_a_kernel(name)
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"Cannot use the device {name!r}: {str(error).splitlines()[0]}") from None
