"""Spreading a split's images over this process or a pool of others."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from joblib import cpu_count
from joblib.externals.loky import ProcessPoolExecutor

from coteach.core.allocator import KEEP_FREED_MEMORY
from coteach.core.executor import Result
from coteach.core.places import LocalPlace
from coteach.core.prefetch import in_order
from coteach.data.chunks import try_reading
from coteach.data.decoding import DecodeError
from coteach.data.source import Content

Chunk = list[Content | DecodeError]

# A chunk ends at this many images, or bytes (encoded plus decoded). So memory does not grow with the data.
CHUNK_IMAGES, CHUNK_BYTES = 512, 4 << 20
CHUNKS_AHEAD_PER_PROCESS, MAX_CHUNKS_AHEAD = 3, 128
# With less work than this, starting a process costs more than it saves. Each image counts 4,096 more.
PIXELS_PER_PROCESS, PIXELS_PER_IMAGE = 20_000_000, 4096
POOL_SETTINGS = KEEP_FREED_MEMORY | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


@dataclass(frozen=True)
class DecodingPool:
    submit: Callable[..., Future[Any]] | None = None
    """None to work in this process."""
    processes: int = 1
    see_this_disk: bool = True

    def map(
        self, work: Callable[[Chunk], Result], contents: Iterable[Content], size: int = 0
    ) -> Iterator[Result]:
        """The work's result for each chunk, in order. `size` is the side of the squares that it returns."""
        chunks = self._chunks(contents, size)
        if self.submit is None:
            return map(work, chunks)
        ahead = min(CHUNKS_AHEAD_PER_PROCESS * self.processes, MAX_CHUNKS_AHEAD)
        return in_order(partial(self.submit, work), chunks, ahead)

    def _chunks(self, contents: Iterable[Content], size: int) -> Iterator[Chunk]:
        chunk: Chunk = []
        weight = 0
        for content in contents:
            item = (
                try_reading(content)
                if isinstance(content, LocalPlace) and not self.see_this_disk
                else content
            )
            chunk.append(item)
            weight += size * size * 3 + (len(item) if isinstance(item, bytes) else 0)
            if weight >= CHUNK_BYTES or len(chunk) == CHUNK_IMAGES:
                yield chunk
                chunk, weight = [], 0
        if chunk:
            yield chunk


ClusterPool = Callable[[Callable[[str], None]], AbstractContextManager[DecodingPool]]
"""Starts a pool on a cluster, given how to tell the user of a wait."""


@contextmanager
def start_decoding_pool(images: int, side: int, give_way: bool = False) -> Iterator[DecodingPool]:
    """Enough processes for this many images of about this side.

    If they `give_way`, they leave the cores to this process's threads, which stall if one is held up.
    """
    processes = min(cpu_count(), images * (side**2 + PIXELS_PER_IMAGE) // PIXELS_PER_PROCESS)
    if processes < 2:
        yield DecodingPool()
    else:
        # Unlike the standard library's, this pool neither forks nor runs the user's script again.
        lower_priority = partial(os.nice, 10) if give_way else None
        pool = ProcessPoolExecutor(processes, initializer=lower_priority, env=POOL_SETTINGS)
        try:
            yield DecodingPool(pool.submit, processes)
        finally:
            pool.shutdown(kill_workers=True)
