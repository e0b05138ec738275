"""`coteach.embed`."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import torch
from joblib import cpu_count

from orchestrator.config import load_config, locations
from orchestrator.errors import InputError
from orchestrator.ingest.backbone import choose_network
from orchestrator.ingest.decoding import DecodeError
from orchestrator.ingest.sizes import Sides
from orchestrator.models.inputs import as_inputs, open_images, squares_of
from orchestrator.models.model import choose_device
from orchestrator.terminal import Terminal
from stored_data.shards import Manifest
from trainables.inference.features import FeatureExtractor
from trainables.networks.members import Encoder

# An image's features must not depend on the others of the call, so nothing is measured.
ANY_PHOTOGRAPHS = Sides(typical=1024, largest=1024)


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
