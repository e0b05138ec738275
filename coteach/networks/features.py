"""A pretrained backbone's features, as fast as the device allows.

On a CPU each thread takes its own images, which stay in its cache. Fast features are in 16 bits where the
hardware has them, and else in 8 where the backbone has wide linear layers.
"""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from coteach.core.allocator import keep_freed_memory
from coteach.core.prefetch import in_order
from coteach.core.storage import Location
from coteach.networks.devices import half_type, mixed_precision, place
from coteach.networks.members import Encoder
from coteach.networks.random_pictures import random_pictures
from coteach.networks.specs import EncoderSpec, Precision

GPU_BATCH_FACTOR, GPU_BATCHES_PER_WAIT, PIXELS_PER_CPU_BATCH = 8, 8, 4 * 224**2
MIN_PARAMETERS_TO_ROUND = 1_000_000
# If the first images' fast features are less like their exact ones, the backbone runs in float32.
MIN_COSINE, IMAGES_TO_COMPARE = 0.97, 2


class FeatureExtractor:
    def __init__(self, encoder: Encoder, device: torch.device, is_fast: bool) -> None:
        self._encoder, self._device = place(encoder.eval().requires_grad_(False), device), device
        self._half: torch.dtype | None = None
        self._is_undecided = (
            is_fast and sum(p.numel() for p in encoder.parameters()) >= MIN_PARAMETERS_TO_ROUND
        )
        self._batch_size = max(1, PIXELS_PER_CPU_BATCH // encoder.spec.input_size**2 // encoder.spec.passes)
        self.chunk_size = encoder.spec.images_a_batch * (1 if device.type == "cpu" else GPU_BATCH_FACTOR)
        """How many images to give it at a time."""
        self.precision: Precision = "float32"
        keep_freed_memory()

    def __call__(self, chunks: Iterable[Tensor], threads: int = 1) -> Iterator[np.ndarray]:
        """The features of uint8 images [B, side, side, RGB], in order, and in parts of any size."""
        if self._device.type != "cpu":
            batches = self._batches(chunks)
            while several := [
                (batch, self._encode(batch)) for batch in islice(batches, GPU_BATCHES_PER_WAIT)
            ]:
                yield torch.cat([self._without_overflow(*pair) for pair in several]).cpu().numpy()
            return
        before = torch.get_num_threads()
        try:
            with ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,)) as pool:
                for features in in_order(
                    lambda batch: pool.submit(lambda: self._without_overflow(batch, self._encode(batch))),
                    self._batches(chunks),
                    2 * threads,
                ):
                    yield features.numpy()
        finally:
            torch.set_num_threads(before)

    def _batches(self, chunks: Iterable[Tensor]) -> Iterator[Tensor]:
        for images_BHWC in chunks:
            if self._is_undecided:
                self._choose_precision(images_BHWC[:IMAGES_TO_COMPARE])
            yield from images_BHWC.split(self._batch_size) if self._device.type == "cpu" else [images_BHWC]

    @torch.no_grad()
    def _choose_precision(self, images_BHWC: Tensor) -> None:
        self._is_undecided, exact_BD = False, self._encode(images_BHWC)

        def is_close() -> bool:
            fast_BD = torch.cat([self._encode(image) for image in images_BHWC.split(1)])
            return bool((torch.cosine_similarity(fast_BD, exact_BD) >= MIN_COSINE).all())

        if half := half_type(self._device):
            self._half = half
            self._half, self.precision = (half, "16 bits") if is_close() else (None, self.precision)
        elif self._device.type == "cpu":
            from coteach.networks.eight_bits import use_eight_bits, use_float32

            # Not the user's images: an image's features must not depend on its company.
            layers = use_eight_bits(
                self._encoder, torch.from_numpy(random_pictures(images_BHWC.shape[1], 5)[1:4])
            )
            if layers and is_close():
                self._batch_size, self.precision = 1, "8 bits"
            else:
                use_float32(layers)

    @torch.no_grad()
    def _without_overflow(self, images_BHWC: Tensor, features_BD: Tensor) -> Tensor:
        """float16 ends at 65,504. The images that pass it are computed again, in float32."""
        if self._half and (is_lost_B := ~features_BD.isfinite().all(1)).any():
            features_BD[is_lost_B] = self._encoder(images_BHWC.to(self._device)[is_lost_B]).float()
        return features_BD

    @torch.no_grad()
    def _encode(self, images_BHWC: Tensor) -> Tensor:
        with mixed_precision(self._device, self._half):
            # A class token is a view, which would keep all of the image's tokens alive.
            return self._encoder(images_BHWC.to(self._device)).to(torch.float32, copy=True)


@lru_cache(maxsize=1)
def cpu_extractor(
    spec: EncoderSpec, weights: Location, fingerprint: str | None, is_fast: bool
) -> FeatureExtractor:
    """A worker keeps it from one small task to the next. The fingerprint tells new weights in an old file."""
    return FeatureExtractor(Encoder(spec, weights), torch.device("cpu"), is_fast)
