"""A registered model, ready to predict on this machine's GPU or CPU."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch.export.passes import move_to_device_pass

from cluster.allocator import keep_freed_memory
from cluster.gpus import run_a_kernel
from orchestrator.errors import InputError
from orchestrator.ingest.chunks import square_chunk
from orchestrator.ingest.decoding import DecodeError
from orchestrator.ingest.parallel import start_helpers
from orchestrator.ingest.sizes import Sides
from orchestrator.ingest.source import Source
from orchestrator.models.inputs import Input, open_images
from orchestrator.models.package import Package
from orchestrator.terminal import Terminal

if TYPE_CHECKING:
    import pandas as pd

GPU_BATCH_FACTOR = 4
# With fewer images, measuring them takes longer than helpers could save.
MIN_IMAGES_TO_MEASURE = 200


class Answer(NamedTuple):
    """For one image: its likeliest classes, best first, or why it has none."""

    id: str
    labels: Sequence[str] = ()
    confidences: Sequence[float] = ()
    error: str | None = None

    def cells(self, top_k: int) -> list[str | float | None]:
        ranks = chain.from_iterable(zip(self.labels, self.confidences, strict=True))
        return [self.id, *([None] * 2 * top_k if self.error else ranks), self.error]


def columns(top_k: int) -> list[str]:
    runners_up = (f"{name}_{rank}" for rank in range(2, top_k + 1) for name in ("label", "confidence"))
    return ["id", "label", "confidence", *runners_up, "error"]


class Model:
    def __init__(self, package: Package, device: str | None = None) -> None:
        self.classes, self.image_size = package.settings.classes, package.settings.stored_size
        self.device = _usable(device) if device else _default_device()
        self.batch_size = package.settings.batch_size * (1 if self.device.type == "cpu" else GPU_BATCH_FACTOR)
        # `_forward` checks the input, and in much less time.
        self._network = move_to_device_pass(package.program(), self.device).module(check_guards=False)
        vars(self._network)["validate_inputs"] = False
        keep_freed_memory()

    def predict(
        self,
        images: Input | Iterable[Input],
        top_k: int = 1,
        *,
        image_column: str | None = None,
        image_root: str | None = None,
    ) -> "pd.DataFrame":
        """The table of `coteach predict`, for paths as it takes them, or for image files' bytes."""
        import pandas as pd

        is_one = isinstance(images, str | bytes | bytearray | os.PathLike | pd.DataFrame)
        inputs: list[Any] = [images] if is_one or not isinstance(images, Iterable) else list(images)
        top_k = min(top_k, len(self.classes))
        answers = self.answers(open_images(inputs, image_column, image_root), top_k)
        return pd.DataFrame((answer.cells(top_k) for answer in answers), columns=columns(top_k))

    def probabilities(self, pixels_BHWC: NDArray[np.uint8]) -> NDArray[np.float32]:
        """[B, classes], for one batch of RGB squares of `image_size`."""
        return self._forward(pixels_BHWC).cpu().numpy()

    def answers(self, images: Source, top_k: int = 1) -> Iterator[Answer]:
        """In the images' order. Other processes decode, if there is enough to do."""
        if top_k < 1:
            raise InputError(f"top_k must be 1 or more, not {top_k}.")
        side = self.image_size
        if len(images) >= MIN_IMAGES_TO_MEASURE:
            with suppress(InputError):
                side = Sides.measure(images).typical
        with start_helpers(len(images), side, ray_from=None, give_way=self.device.type == "cpu") as helpers:
            chunks = helpers.map(
                partial(square_chunk, size=self.image_size), images.contents(), self.image_size
            )
            decoded = zip(images.ids.to_pylist(), chain.from_iterable(chunks), strict=True)
            while batch := list(islice(decoded, self.batch_size)):
                ranked = self._rank([square for _, square in batch if isinstance(square, bytes)], top_k)
                for id, square in batch:
                    yield (
                        Answer(id, error=str(square))
                        if isinstance(square, DecodeError)
                        else Answer(id, *next(ranked))
                    )

    def _rank(self, squares: Sequence[bytes], top_k: int) -> Iterator[tuple[list[str], list[float]]]:
        shape = -1, self.image_size, self.image_size, 3
        top = self._forward(np.frombuffer(bytearray().join(squares), np.uint8).reshape(shape)).topk(top_k)
        for numbers, confidences in zip(top.indices.tolist(), top.values.tolist(), strict=True):
            yield [self.classes[number] for number in numbers], confidences

    @torch.inference_mode()
    def _forward(self, pixels_BHWC: NDArray[np.uint8]) -> torch.Tensor:
        expected = self.image_size, self.image_size, 3
        if pixels_BHWC.shape[1:] != expected or pixels_BHWC.dtype != np.uint8:
            raise InputError(
                f"The model takes a batch of uint8 images of shape {expected}, "
                f"not {pixels_BHWC.dtype} of shape {pixels_BHWC.shape[1:]}."
            )
        return self._network(
            torch.from_numpy(np.require(pixels_BHWC, requirements=["C", "W"])).to(self.device)
        )


def _default_device() -> torch.device:
    if torch.cuda.is_available():
        try:
            return _usable("cuda")
        except InputError as error:
            Terminal(stderr=True).warn(f"Predicting on the CPU. {error}")
    return torch.device("cpu")


def _usable(name: str) -> torch.device:
    try:
        run_a_kernel(name)
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"Cannot use the device {name!r}: {str(error).splitlines()[0]}") from None
