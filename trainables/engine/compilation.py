"""Compiling the backbone, and when that pays. Inductor's cache on disk serves all trials of a node."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from coteach.networks.private_torch import allow_any_batch_size

# For PreAct ResNet-18 in a prototype on an H200: what compiling took, and saved of a captured step.
SECONDS_TO_COMPILE, SHARE_SAVED = 25, 0.15
# An estimate. A new process must still trace the network before it finds the kernels in the cache.
SECONDS_TO_LOAD = 10


def repays(seconds_left: float, trials: int) -> bool:
    """Whether a trial with this much training ahead gains, if so many share the first compilation."""
    return SHARE_SAVED * seconds_left > SECONDS_TO_LOAD + SECONDS_TO_COMPILE / trials


def compiled(backbone: nn.Module, any_batch_size: bool) -> Callable[[Tensor], Tensor]:
    """Co-teaching's batch depends on the forget rate, so one set of kernels must suit any."""
    features = torch.compile(_features, dynamic=False)

    def run(images_BCHW: Tensor) -> Tensor:
        if any_batch_size:
            allow_any_batch_size(images_BCHW)
        return features(backbone, images_BCHW)

    return run


def _features(backbone: nn.Module, images_BCHW: Tensor) -> Tensor:
    return backbone(images_BCHW)
