"""Decoding images as Ray tasks."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

import ray

from cluster.session import ray_session
from coteach.core.background import every
from coteach.core.errors import InputError
from coteach.core.executor import Result
from coteach.data.parallel import Chunk, DecodingPool

PATIENCE_SECONDS = 60.0


@contextmanager
def decoding_on_ray(say: Callable[[str], None]) -> Iterator[DecodingPool]:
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
