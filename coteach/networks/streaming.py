"""Bringing a split's images to the device, batch by batch."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from coteach.core.prefetch import in_order
from coteach.data.prepared import Split

# A smaller split stays in the page cache, and a CPU gains nothing from reading it in other threads.
BYTES_WORTH_PREFETCHING = 1 << 30
READING_THREADS, BATCHES_AHEAD = 4, 6


def stream(split: Split, batches: Iterable[np.ndarray], device: torch.device) -> Iterator[Tensor]:
    """The images of each batch of rows, on the device. Threads read the next ones meanwhile."""

    def read(rows_B: np.ndarray) -> Tensor:
        images_BHWC = torch.from_numpy(split.gather(rows_B))
        return images_BHWC.pin_memory() if device.type == "cuda" else images_BHWC

    if device.type == "cpu" and split.nbytes < BYTES_WORTH_PREFETCHING:
        yield from map(read, batches)
        return
    with ThreadPoolExecutor(READING_THREADS) as threads:
        for images_BHWC in in_order(lambda rows_B: threads.submit(read, rows_B), batches, BATCHES_AHEAD):
            yield images_BHWC.to(device, non_blocking=True)
