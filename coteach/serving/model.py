"""A registered model, ready to predict on this machine's GPU or CPU."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, repeat
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray
from torch.export.passes import move_to_device_pass

from coteach.core.allocator import keep_freed_memory
from coteach.core.errors import InputError
from coteach.data.decoding import DecodeError
from coteach.data.source import Source
from coteach.networks.devices import choose_device
from coteach.serving.answers import Answer, AnswerTable
from coteach.serving.inputs import Input, as_inputs, open_images, squares_of
from coteach.serving.package import NO_OUTLIER_SCORES, Package

if TYPE_CHECKING:
    import pandas as pd

GPU_BATCH_FACTOR = 4


class Model:
    def __init__(self, package: Package, device: str | None = None) -> None:
        self.classes, self.image_size = package.settings.classes, package.settings.stored_size
        self._settings, self.finds_outliers = package.settings, package.settings.finds_outliers
        self.framing = package.settings.framing
        self.device = choose_device(device)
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
        outliers: bool | None = None,
        precision: float | None = None,
    ) -> "pd.DataFrame":
        """The table of `coteach predict`, for paths as it takes them, files' bytes, PIL images or arrays.

        If the model can tell, two columns mark the images that are unlike any class. `outliers` overrules.
        With a `precision`, the column `abstain` marks answers to leave out, so that the others are right so
        often.
        """
        import pandas as pd

        table = AnswerTable.of(self._settings, top_k, outliers, precision)
        answers = self.answers(open_images(as_inputs(images), image_column, image_root), table.top_k)
        return pd.DataFrame(map(table.row, answers), columns=list(table.columns))

    def probabilities(self, pixels_BHWC: NDArray[np.uint8]) -> NDArray[np.float32]:
        """[B, classes], for one batch of RGB squares of `image_size`."""
        return self._forward(pixels_BHWC)[0].cpu().numpy()

    def outlier_scores(self, pixels_BHWC: NDArray[np.uint8]) -> NDArray[np.float32]:
        """[B], for the same. Over a half, an image is unlike any class."""
        if (scores_B := self._forward(pixels_BHWC)[1]) is None:
            raise InputError(NO_OUTLIER_SCORES)
        return scores_B.cpu().numpy()

    def answers(self, images: Source, top_k: int = 1) -> Iterator[Answer]:
        """In the images' order. Other processes decode, if there is enough to do."""
        with squares_of(images, self.image_size, self.framing, self.device.type == "cpu") as decoded:
            yield from self.answers_to(decoded, top_k)

    def answers_to(self, squares: Iterator[tuple[str, bytes | DecodeError]], top_k: int) -> Iterator[Answer]:
        """For images that are decoded already, each with its id."""
        while batch := list(islice(squares, self.batch_size)):
            ranked = self._rank([square for _, square in batch if isinstance(square, bytes)], top_k)
            for id, square in batch:
                is_unread = isinstance(square, DecodeError)
                yield Answer(id, error=str(square)) if is_unread else next(ranked)._replace(id=id)

    def _rank(self, squares: Sequence[bytes], top_k: int) -> Iterator[Answer]:
        shape = -1, self.image_size, self.image_size, 3
        probabilities_BC, scores_B = self._forward(
            np.frombuffer(bytearray().join(squares), np.uint8).reshape(shape)
        )
        top, scores = probabilities_BC.topk(top_k), repeat(None) if scores_B is None else scores_B.tolist()
        for numbers, confidences, score in zip(
            top.indices.tolist(), top.values.tolist(), scores, strict=False
        ):
            yield Answer("", [self.classes[number] for number in numbers], confidences, None, score)

    @torch.inference_mode()
    def _forward(self, pixels_BHWC: NDArray[np.uint8]) -> tuple[torch.Tensor, torch.Tensor | None]:
        expected = self.image_size, self.image_size, 3
        if pixels_BHWC.shape[1:] != expected or pixels_BHWC.dtype != np.uint8:
            raise InputError(
                f"The model takes a batch of uint8 images of shape {expected}, "
                f"not {pixels_BHWC.dtype} of shape {pixels_BHWC.shape[1:]}."
            )
        images_BHWC = torch.from_numpy(np.require(pixels_BHWC, requirements=["C", "W"])).to(self.device)
        # By default a GPU's convolutions round to TF32, which the teacher's kernel would magnify.
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            output = self._network(images_BHWC)
        return output if self.finds_outliers else (output, None)
