"""`coteach.embed`."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import torch
from joblib import cpu_count

from coteach.core.errors import InputError
from coteach.core.terminal import Terminal
from coteach.data.decoding import DecodeError
from coteach.data.prepared import Manifest
from coteach.data.sizes import ImageStatistics
from coteach.networks.choosing import choose_network
from coteach.networks.features import FeatureExtractor
from coteach.networks.members import Encoder
from coteach.serving.inputs import as_inputs, open_images, squares_of
from coteach.serving.model import choose_device
from orchestrator.config import locations
from orchestrator.config.loading import load_config

# An image's features must not depend on the others of the call, so nothing is measured.
ANY_PHOTOGRAPHS = ImageStatistics(typical=1024, largest=1024)


def embed_images(images: Any, settings: dict[str, Any], device_name: str | None, quiet: bool) -> pd.DataFrame:
    source, terminal = open_images(as_inputs(images)), Terminal(quiet, stderr=True)
    config, device = (
        load_config(None, [*settings.items(), ("backbone.frozen", True)], "quick"),
        choose_device(device_name),
    )
    cache = locations.cache_folder(config)
    network = choose_network(config, ANY_PHOTOGRAPHS, must_export=False, cache=cache, say=terminal.say)
    architecture = network.architecture(Manifest.model_construct(classes=("", "")))  # type: ignore[call-arg]
    with torch.random.fork_rng(devices=[]):
        extract = FeatureExtractor(
            Encoder(architecture, network.weights), device, config.backbone.fast_features
        )
    side, parts = network.sizes.stored, [np.empty((0, network.features or 0), np.float32)]

    def chunks(squares: Iterator[tuple[str, bytes | DecodeError]]) -> Iterator[torch.Tensor]:
        while chunk := list(islice(squares, extract.chunk_size)):
            pixels = bytearray()
            for id, square in chunk:
                if isinstance(square, DecodeError):
                    raise InputError(f"Cannot read {id}: {square}.")
                pixels += square
            yield torch.frombuffer(pixels, dtype=torch.uint8).view(-1, side, side, 3)

    with (
        squares_of(source, side, network.framing, give_way=device.type == "cpu") as squares,
        terminal.progress("Features", len(source)) as advance,
    ):
        for features_BD in extract(chunks(squares), cpu_count()):
            parts.append(features_BD)
            advance(len(features_BD))
    return pd.DataFrame(np.concatenate(parts), pd.Index(source.ids.to_pylist(), name="id"))
