"""Stage two: the Co-teaching step of Algorithm 1 in "Compressing Features for Learning with Noisy Labels"."""

import numpy as np
import torch
from torch import Tensor

from coteach.networks.members import Member
from coteach.networks.private_torch import is_batch_norm
from trainables.methods.two_streams import side_by_side
from trainables.specs import SelectionRule

SHRINKAGE = 4


class CoTeachingStep:
    """Each network trains on the images that the other finds easiest. Batch normalisation is frozen."""

    def __init__(
        self,
        first: Member,
        second: Member,
        forget_rate: float,
        rule: SelectionRule = "overall",
        sizes_C: Tensor | None = None,
    ) -> None:
        """`sizes_C` are the classes' `relative_sizes`."""
        if first.spec.encoder.input != second.spec.encoder.input:
            raise ValueError("Co-teaching needs two networks that take the same input.")
        self.members = (first, second)
        self.forget_rate, self.rule, self._sizes_C = forget_rate, rule, sizes_C
        self._batch_norms = [m for net in self.members for m in net.modules() if is_batch_norm(m)]
        for layer in self._batch_norms:
            layer.requires_grad_(False)

    def __call__(self, images_BHWC: Tensor, targets_BC: Tensor) -> Tensor:
        first, second = self.members

        # 1. Split the shuffled mini-batch into two equal halves.
        images_1, images_2 = images_BHWC.chunk(2)
        targets_1, targets_2 = targets_BC.chunk(2)

        # 2. Each network keeps the small-loss share of its own half.
        kept_by_first, kept_by_second = side_by_side(
            lambda: select_small_loss(first, images_1, targets_1, self.forget_rate, self.rule, self._sizes_C),
            lambda: select_small_loss(
                second, images_2, targets_2, self.forget_rate, self.rule, self._sizes_C
            ),
        )

        # 3. Each network trains, with its random mask on, on what the other kept.
        first.train()
        second.train()
        for layer in self._batch_norms:
            layer.eval()
        loss_of_first, loss_of_second = side_by_side(
            lambda: first.loss(images_2[kept_by_second], targets_2[kept_by_second]).mean(),
            lambda: second.loss(images_1[kept_by_first], targets_1[kept_by_first]).mean(),
        )
        return loss_of_first + loss_of_second


def kept_count(images: int, forget_rate: float) -> int:
    """The (1 − λ) share, rounded down, and at least one."""
    # The first rounding keeps (1 − 0.9) × 20 = 1.9999999999999996 at two.
    return max(1, int(round((1 - forget_rate) * images, 6)))


@torch.no_grad()
def select_small_loss(
    member: Member,
    images_BHWC: Tensor,
    targets_BC: Tensor,
    forget_rate: float,
    rule: SelectionRule = "overall",
    sizes_C: Tensor | None = None,
) -> Tensor:
    """Rows with the smallest loss, judged without random masking: Nested Dropout uses k*."""
    losses_B = member.eval().loss(images_BHWC, targets_BC)
    labels_B, classes = targets_BC.argmax(1), targets_BC.shape[1]
    keys_B = losses_B if rule == "overall" else ranks_by_class(losses_B, labels_B, classes, sizes_C)
    return keys_B.topk(kept_count(len(losses_B), forget_rate), largest=False).indices


def relative_sizes(labels_N: np.ndarray, classes: int, device: torch.device) -> Tensor:
    """[C]: each class's size as a share of the mean size, and at most one."""
    sizes_C = np.bincount(labels_N[labels_N >= 0], minlength=classes)
    return torch.tensor((sizes_C / (sizes_C.mean() or 1)).clip(max=1), dtype=torch.float32, device=device)


def ranks_by_class(losses_B: Tensor, labels_B: Tensor, classes: int, sizes_C: Tensor | None = None) -> Tensor:
    """The share of its class that has a smaller loss than each image, so that all classes forget alike.

    A few classmates say little, and none say nothing. So the share is shrunk toward the image's place in the
    whole batch, by a pseudo-count that is larger the fewer images a class can expect. A rare class has
    large losses for being rare, so its images' places in the whole batch count far less.
    """
    count = len(losses_B)
    ranks_B = losses_B.argsort().argsort()
    is_classmate_BB = labels_B[:, None] == labels_B
    easier_B = (is_classmate_BB & (ranks_B < ranks_B[:, None])).sum(1)
    pseudo_count = SHRINKAGE * classes / count * (1 if sizes_C is None else sizes_C[labels_B] ** 2)
    return (easier_B + pseudo_count * ranks_B / count) / (is_classmate_BB.sum(1) + pseudo_count)
