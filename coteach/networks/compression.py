"""Masks between the features and the linear head. Suffixes: B or N images, K features, C classes."""

import torch
from torch import Tensor, nn

from coteach.networks.specs import MemberSpec

LOGITS_PER_CHUNK = 2**22


class NestedDropout(nn.Module):
    """Keeps the first k features, without rescaling.

    In training, each call draws one k in 1..K with probability ∝ exp(−k²/2σ²). In evaluation, k is
    `kept`, the paper's k*: a count, stored with the weights.
    """

    counts_K: Tensor
    cumulative_K: Tensor
    kept: Tensor
    generator: torch.Generator | None = None
    """The workers of a trial seed theirs alike, so that they draw the same k."""

    def __init__(self, features: int, sigma: float) -> None:
        super().__init__()
        counts_K = torch.arange(1, features + 1)
        cumulative_K = torch.softmax(-((counts_K.double() / sigma) ** 2) / 2, 0).cumsum(0).float()
        self.register_buffer("counts_K", counts_K, persistent=False)
        self.register_buffer("cumulative_K", cumulative_K, persistent=False)
        self.register_buffer("kept", torch.tensor(features))

    def forward(self, features_BK: Tensor) -> Tensor:
        k = self.kept
        if self.training:
            draw = torch.rand(1, device=features_BK.device, generator=self.generator)
            k = 1 + torch.searchsorted(self.cumulative_K, draw)
        return features_BK * (self.counts_K <= k)


def build_mask(spec: MemberSpec, features: int) -> nn.Module:
    match spec.compression:
        case "nested":
            return NestedDropout(features, spec.sigma)
        case "dropout":
            return nn.Dropout(spec.p)
        case "none":
            return nn.Identity()


@torch.no_grad()
def correct_by_kept_features(
    features_NK: Tensor, head: nn.Linear, labels_N: Tensor, weights_N: Tensor | None = None
) -> Tensor:
    """How many images are classified correctly with the first k features, for k = 1..K in one pass."""
    weight_KC = head.weight.T
    images_a_chunk = max(1, LOGITS_PER_CHUNK // weight_KC.numel())
    weights_N = torch.ones_like(labels_N) if weights_N is None else weights_N
    correct_K = weights_N.new_zeros(len(weight_KC))
    chunks = (tensor.split(images_a_chunk) for tensor in (features_NK, labels_N, weights_N))
    for features_BK, labels_B, weights_B in zip(*chunks, strict=True):
        logits_BKC = (features_BK[:, :, None] * weight_KC).cumsum(1) + head.bias
        correct_K += ((logits_BKC.argmax(2) == labels_B[:, None]) * weights_B[:, None]).sum(0)
    return correct_K


def best_kept_features(
    features_NK: Tensor, head: nn.Linear, labels_N: Tensor, weights_N: Tensor | None = None
) -> int:
    """k*: the count with the best accuracy, and the smallest one on ties."""
    return int(correct_by_kept_features(features_NK, head, labels_N, weights_N).argmax()) + 1
