"""Every private name of PyTorch that coteach uses. A minor release may rename them, so torch is capped."""

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm


def cpu_has_bfloat16() -> bool:
    return torch.cpu._is_avx512_bf16_supported()


def allow_any_batch_size(batch: Tensor) -> None:
    """Ask `torch.compile` for kernels that suit any length of this tensor's first dimension."""
    from torch import _dynamo  # It takes seconds to import.

    _dynamo.maybe_mark_dynamic(batch, 0)


def is_batch_norm(module: nn.Module) -> bool:
    return isinstance(module, _BatchNorm)
