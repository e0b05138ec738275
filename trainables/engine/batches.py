"""Training batches of one fixed shape: uint8 images and soft targets, on the device."""

import gc
import math
from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from coteach.data.prepared import Split
from coteach.networks.streaming import BATCHES_AHEAD, stream
from coteach.quality.sampling import stratified_rows
from trainables.specs import Training

# Of what is free of the trial's share of its GPU. Activations need room too.
SHARE_OF_FREE_MEMORY = 0.25
BYTES_PER_COPY = 64 << 20


def fits_on(device: torch.device, split: Split, gpu_share: float = 1) -> bool:
    """Whether to copy a split to the device. On a CPU the shared memory map is better than a copy."""
    if device.type != "cuda":
        return False
    gc.collect()  # A reused actor still holds its last trial's images and graph.
    torch.cuda.empty_cache()
    free_bytes, all_bytes = torch.cuda.mem_get_info(device)
    return split.nbytes <= SHARE_OF_FREE_MEMORY * min(free_bytes, gpu_share * all_bytes)


def _paced(batches: Iterable[tuple[Tensor, ...]]) -> Iterator[tuple[Tensor, ...]]:
    """The host could queue a whole epoch of captured steps: too many to stop early, or to pin images for."""
    queued: deque[torch.cuda.Event] = deque()
    for batch in batches:
        yield batch
        queued.append(torch.cuda.current_stream().record_event())
        if len(queued) > BATCHES_AHEAD:
            queued.popleft().synchronize()


class Batches:
    """Iterating gives one shuffled epoch. The last batch is filled from the next shuffle.

    A batch is its rows, followed by their images if those are not on the device. `gather` does the rest,
    so that a captured step includes it.

    Workers that shuffle alike get equal, separate parts of each batch, and so run the same number of steps.
    """

    def __init__(
        self,
        split: Split,
        classes: int,
        training: Training,
        device: torch.device,
        *,
        resident: bool,
        subset: int | None = None,
        rank: int = 0,
        workers: int = 1,
        left_out: np.ndarray | None = None,
        passed_over: np.ndarray | None = None,
    ) -> None:
        """Rows that are `passed_over` do not shorten an epoch: the others take their turns."""
        self.split, self.device = split, device
        rows = stratified_rows(split.labels, subset) if subset else np.arange(len(split))
        rows = rows if left_out is None else np.setdiff1d(rows, left_out)
        self._rows = torch.from_numpy(rows if passed_over is None else np.setdiff1d(rows, passed_over))
        self._part = slice(rank, None, workers)
        # A worker's part is even, so that Co-teaching can halve it, and two or more for batch normalisation.
        self.batch_size = max(1, min(training.batch_size, len(self._rows)) // (2 * workers)) * 2 * workers
        self.steps = training.steps_an_epoch(len(rows), self.batch_size)
        self._labels_N = torch.tensor(split.labels, device=device)
        self._classes_C = torch.arange(classes, device=device)
        self._targets_NC: Tensor | None = None
        self._classes_NK: Tensor | None = None
        self.images_NHWC = self._copy_to_device() if resident else None
        """The whole split, if it is on the device."""

    def set_targets(self, targets_NC: Tensor, classes_NK: Tensor | None = None) -> None:
        """Train on these class distributions from now on, instead of the given labels.

        With `classes_NK`, at every call, each row of targets covers only those few classes.
        """
        expected = (len(self.split), len(self._classes_C) if classes_NK is None else classes_NK.shape[1])
        if targets_NC.shape != expected:
            raise ValueError(f"Expected targets of shape {expected}, not {tuple(targets_NC.shape)}.")
        if self._targets_NC is None:
            self._targets_NC = torch.empty(expected, device=self.device)
            if classes_NK is not None:
                self._classes_NK = torch.empty(expected, dtype=torch.int64, device=self.device)
        if classes_NK is not None and self._classes_NK is not None:
            self._classes_NK.copy_(classes_NK)
        self._targets_NC.copy_(targets_NC.detach())  # In place: a captured step reads this very memory.

    @property
    def has_soft_targets(self) -> bool:
        return self._targets_NC is not None

    def __iter__(self) -> Iterator[tuple[Tensor, ...]]:
        needed = self.steps * self.batch_size
        shuffles = [torch.randperm(len(self._rows)) for _ in range(math.ceil(needed / len(self._rows)))]
        batches = self._in_this_order(torch.cat(shuffles)[:needed])
        return _paced(batches) if self.device.type == "cuda" else batches

    def example(self) -> tuple[Tensor, ...]:
        """One batch, without a random draw."""
        (batch,) = self._in_this_order(torch.arange(self.batch_size) % len(self._rows))
        return batch

    def gather(self, rows_B: Tensor, streamed_BHWC: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """A batch's images and targets."""
        images_BHWC = streamed_BHWC if self.images_NHWC is None else self.images_NHWC[rows_B]
        assert images_BHWC is not None
        if self._targets_NC is None:
            return images_BHWC, (self._labels_N[rows_B, None] == self._classes_C).float()
        if self._classes_NK is None:
            return images_BHWC, self._targets_NC[rows_B]
        targets_BC = self._targets_NC.new_zeros(len(rows_B), len(self._classes_C))
        return images_BHWC, targets_BC.scatter_(1, self._classes_NK[rows_B], self._targets_NC[rows_B])

    def _in_this_order(self, positions: Tensor) -> Iterator[tuple[Tensor, ...]]:
        order_SB = self._rows[positions.view(-1, self.batch_size)[:, self._part]]
        if self.images_NHWC is not None:
            return zip(order_SB.to(self.device), strict=True)
        return zip(order_SB.to(self.device), stream(self.split, order_SB.numpy(), self.device), strict=True)

    def _copy_to_device(self) -> Tensor:
        split, dtype = self.split, torch.from_numpy(self.split.gather(slice(1))).dtype
        images_NHWC = torch.empty((len(split), *split.item_shape), dtype=dtype, device=self.device)
        rows = max(1, BYTES_PER_COPY * len(split) // split.nbytes)
        for start in range(0, len(split), rows):
            part = slice(start, start + rows)
            images_NHWC[part].copy_(torch.from_numpy(split.gather(part)))
        return images_NHWC
