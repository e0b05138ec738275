"""`coteach predict` on a Ray cluster. Each task decodes and classifies one chunk of the images."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from itertools import islice
from typing import TYPE_CHECKING, Any

import ray

from cluster.address import may_autoscale
from cluster.nodes import node_resources
from cluster.session import ray_session
from cluster.sizing import Resources
from coteach.core.errors import InputError, RunError, root_cause
from coteach.core.executor import Allocation, JobError
from coteach.core.places import LocalPlace
from coteach.core.terminal import Terminal
from coteach.data.chunks import square_chunk, try_reading
from coteach.data.decoding import DecodeError
from coteach.data.source import Content, Source
from coteach.serving.answers import Answer
from coteach.serving.package import Package
from orchestrator.execution.machines import check_gpus
from orchestrator.execution.ray_executor import RayExecutor
from orchestrator.execution.sizer import Sizer

if TYPE_CHECKING:
    from coteach.serving.model import Model

# A CPU worker keeps its model. On a GPU, each task must repay loading it.
IMAGES_PER_TASK, IMAGES_PER_GPU_TASK, BYTES_PER_TASK, IMAGES_TO_WEIGH = 256, 8192, 128 << 20, 16
LEAST_TASKS_TO_ASK_FOR = 16


@contextmanager
def predicting_on_ray(
    package: Package, images: Source, top_k: int, batch_size: int | None, device: str | None
) -> Iterator[tuple[str, Iterator[Answer]]]:
    """Ray repeats a task whose worker is lost, and the driver takes each task's answers once."""
    if device not in (None, "cpu", "cuda"):
        raise InputError("On a cluster, Ray chooses each worker's GPU. Give --device cpu or cuda, or none.")
    terminal = Terminal(stderr=True)
    with ray_session(quiet=True):
        if device != "cpu":
            check_gpus(True, terminal.warn)
        resources = Resources(
            gpus_per_worker={"cpu": 0, "cuda": 1}.get(device or ""),
            autoscaling=may_autoscale(),
            max_concurrent_trials=max(LEAST_TASKS_TO_ASK_FOR, int(ray.cluster_resources().get("CPU", 0))),
        )
        executor = RayExecutor(Sizer(resources, node_resources()).tasks, resources, terminal.say)
        size = _images_per_task(images, executor.has_gpu)
        job = partial(_answer, ray.put(package), top_k, batch_size)
        jobs = (partial(job, *chunk) for chunk in _chunks(images, size))
        try:
            yield "the Ray cluster", _in_order(executor.map(jobs, math.ceil(len(images) / size)))
        except JobError as error:
            raise RunError(f"a worker failed ({root_cause(error)}).") from error


def _images_per_task(images: Source, on_gpus: bool) -> int:
    first = [_to_send(content) for content in islice(images.contents(), IMAGES_TO_WEIGH)]
    largest = max((len(content) for content in first if isinstance(content, bytes)), default=1)
    return max(1, min(IMAGES_PER_GPU_TASK if on_gpus else IMAGES_PER_TASK, BYTES_PER_TASK // max(1, largest)))


def _to_send(content: Content) -> Content | DecodeError:
    """Workers fetch from a cloud themselves, but need not see the driver's disk."""
    return try_reading(content) if isinstance(content, LocalPlace) else content


def _chunks(images: Source, size: int) -> Iterator[tuple[list[str], list[Content | DecodeError]]]:
    contents = map(_to_send, images.contents())
    for start in range(0, len(images), size):
        yield images.ids[start : start + size].to_pylist(), list(islice(contents, size))


def _in_order(results: Iterator[tuple[int, list[Answer]]]) -> Iterator[Answer]:
    early, due = {}, 0
    for position, answers in results:
        early[position] = answers
        while due in early:
            yield from early.pop(due)
            due += 1


def _answer(
    package: Any,
    top_k: int,
    batch_size: int | None,
    ids: Sequence[str],
    contents: Sequence[Content | DecodeError],
    allocation: Allocation,
) -> list[Answer]:
    """A job. `package` is a reference into Ray's store."""
    from coteach.networks.devices import claim

    model = _loaded(package, str(claim(allocation)))
    model.batch_size = batch_size or model.batch_size
    parts = (contents[at : at + model.batch_size] for at in range(0, len(ids), model.batch_size))
    squares = (x for part in parts for x in square_chunk(part, model.image_size, model.framing))
    return list(model.answers_to(zip(ids, squares, strict=True), top_k))


@lru_cache(maxsize=1)
def _loaded(package: Any, device: str) -> "Model":
    from coteach.serving.model import Model

    return Model(ray.get(package), device)
