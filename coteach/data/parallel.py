"""Spreading a split's images over this process, this machine's cores, or a Ray cluster."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from joblib import cpu_count
from joblib.externals.loky import ProcessPoolExecutor

from cluster.address import has_cluster
from coteach.core.allocator import KEEP_FREED_MEMORY
from coteach.core.background import every
from coteach.core.errors import InputError
from coteach.core.places import LocalPlace
from coteach.core.prefetch import in_order
from coteach.data.chunks import try_reading
from coteach.data.decoding import DecodeError
from coteach.data.source import Content

Result = TypeVar("Result")
Chunk = list[Content | DecodeError]

# A chunk ends at this many images, or bytes (encoded plus decoded). So memory does not grow with the data.
CHUNK_IMAGES, CHUNK_BYTES = 512, 4 << 20
CHUNKS_AHEAD_PER_PROCESS, MAX_CHUNKS_AHEAD = 3, 128
# With less work than this, starting a process costs more than it saves. Each image counts 4,096 more.
PIXELS_PER_PROCESS, PIXELS_PER_IMAGE = 20_000_000, 4096
PATIENCE_SECONDS = 60.0
HELPER_SETTINGS = KEEP_FREED_MEMORY | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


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


@contextmanager
def start_decoding_pool(
    images: int, side: int, ray_from: int | None, say: Callable[[str], None] = print, give_way: bool = False
) -> Iterator[DecodingPool]:
    """Enough help for this many images of about this side. A cluster helps with `ray_from` or more.

    DecodingPool that `give_way` leave the cores to this process's threads, which stall if one of them is held up.
    """
    processes = min(cpu_count(), images * (side**2 + PIXELS_PER_IMAGE) // PIXELS_PER_PROCESS)
    if ray_from and images >= ray_from and has_cluster():
        with _on_ray(say) as helpers:
            yield helpers
    elif processes < 2:
        yield DecodingPool()
    else:
        # Unlike the standard library's, this pool neither forks nor runs the user's script again.
        lower_priority = partial(os.nice, 10) if give_way and hasattr(os, "nice") else None
        pool = ProcessPoolExecutor(processes, initializer=lower_priority, env=HELPER_SETTINGS)
        try:
            yield DecodingPool(pool.submit, processes)
        finally:
            pool.shutdown(kill_workers=True)


@contextmanager
def _on_ray(say: Callable[[str], None]) -> Iterator[DecodingPool]:
    import ray

    from cluster.session import ray_session

    task: Any = ray.remote(_apply)
    unanswered: dict[Future[Any], float] = {}

    def submit(work: Callable[[Chunk], Any], chunk: Chunk) -> Future[Any]:
        future: Future[Any] = task.remote(work, chunk).future()
        unanswered[future] = time.monotonic()
        future.add_done_callback(unanswered.pop)
        return future

    def explain_a_wait() -> None:
        if any(time.monotonic() - asked_at > PATIENCE_SECONDS for asked_at in list(unanswered.values())):
            say("Preparation is waiting for a free CPU of the cluster. --set data.ray_from=null needs none.")

    with ray_session(quiet=True), every(PATIENCE_SECONDS, explain_a_wait):
        try:
            yield DecodingPool(
                submit, max(1, int(ray.cluster_resources().get("CPU", 0))), see_this_disk=False
            )
        except ray.exceptions.RayTaskError as error:
            raise (error.cause if isinstance(error.cause, InputError) else error) from None


def _apply(work: Callable[[Chunk], Result], chunk: Chunk) -> Result:
    return work(chunk)
