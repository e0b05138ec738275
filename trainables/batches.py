"""Training batches of one fixed shape: uint8 images and soft targets, on the device."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from trainables.shards import Split
from trainables.specs import Training

# Trials share a GPU, and activations need room too.
SHARE_OF_FREE_MEMORY = 0.25


def fits_on(device: torch.device, split: Split) -> bool:
    """Whether to copy a split to the device. On a CPU the shared memory map is better than a copy."""
    if device.type != "cuda":
        return False
    free_bytes, _ = torch.cuda.mem_get_info(device)
    return sum(shard.nbytes for shard in split.shards) <= SHARE_OF_FREE_MEMORY * free_bytes


class Batches:
    """Iterating gives one shuffled epoch. The last batch is filled from the next shuffle."""

    def __init__(
        self, split: Split, classes: int, training: Training, device: torch.device, *, resident: bool
    ) -> None:
        self.split, self.device = split, device
        # Even, so that Co-teaching can halve it, and two or more for batch normalisation.
        self.batch_size = max(2, min(training.batch_size, len(split)) // 2 * 2)
        steps = max(math.ceil(len(split) / self.batch_size), training.min_steps_per_epoch)
        self.steps = min(steps, training.max_steps_per_epoch or steps)
        self._labels_N = torch.tensor(split.labels, device=device)
        self._classes_C = torch.arange(classes, device=device)
        self._targets_NC: Tensor | None = None
        self._images_NHWC = self._copy_to_device() if resident else None

    def set_targets(self, targets_NC: Tensor) -> None:
        """Train on these class distributions from now on, instead of the given labels."""
        expected = (len(self.split), len(self._classes_C))
        if targets_NC.shape != expected:
            raise ValueError(f"Expected targets of shape {expected}, not {tuple(targets_NC.shape)}.")
        self._targets_NC = targets_NC.to(self.device, torch.float32)

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        needed = self.steps * self.batch_size
        shuffles = [torch.randperm(len(self.split)) for _ in range(math.ceil(needed / len(self.split)))]
        order_SB = torch.cat(shuffles)[:needed].view(self.steps, self.batch_size)
        for host_rows_B, rows_B in zip(order_SB, order_SB.to(self.device), strict=True):
            if self._images_NHWC is None:
                images_BHWC = torch.from_numpy(self.split.gather(host_rows_B.numpy())).to(self.device)
            else:
                images_BHWC = self._images_NHWC[rows_B]
            yield images_BHWC, self._targets(rows_B)

    def _targets(self, rows_B: Tensor) -> Tensor:
        if self._targets_NC is None:
            return (self._labels_N[rows_B, None] == self._classes_C).float()
        return self._targets_NC[rows_B]

    def _copy_to_device(self) -> Tensor:
        shards = self.split.shards
        shape = (len(self.split), *shards[0].shape[1:])
        images_NHWC = torch.empty(shape, dtype=torch.uint8, device=self.device)
        for part, shard in zip(images_NHWC.split([len(shard) for shard in shards]), shards, strict=True):
            part.copy_(torch.tensor(shard))
        return images_NHWC
