"""`coteach.embed`."""

import warnings
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import torch
from joblib import cpu_count

from coteach.auditing import locations
from coteach.auditing.settings import AuditSettings
from coteach.core.errors import InputError
from coteach.core.settings import unflatten, validated
from coteach.core.terminal import Terminal
from coteach.data.decoding import DecodeError
from coteach.data.sizes import ImageStatistics
from coteach.networks.choosing import choose_encoder
from coteach.networks.devices import choose_device
from coteach.networks.features import FeatureExtractor
from coteach.networks.members import Encoder
from coteach.serving.inputs import as_inputs, open_images, squares_of

# An image's features must not depend on the others of the call, so nothing is measured.
ANY_PHOTOGRAPHS = ImageStatistics(typical=1024, largest=1024)


def embed_images(images: Any, settings: dict[str, Any], device_name: str | None, quiet: bool) -> pd.DataFrame:
    source, terminal = open_images(as_inputs(images)), Terminal(quiet, stderr=True)
    read = {key: value for key, value in settings.items() if key.partition(".")[0] in ("data", "backbone")}
    if unread := sorted(settings.keys() - read.keys()):
        warnings.warn(f"These settings have no effect on features: {', '.join(unread)}.", stacklevel=3)
    config = validated(AuditSettings, [unflatten(read | {"backbone.frozen": True})])
    device = choose_device(device_name)
    cache = locations.cache_folder(config)
    chosen = choose_encoder(
        config.main_encoder, config.data, ANY_PHOTOGRAPHS, cache, terminal.say, must_export=False
    )
    with torch.random.fork_rng(devices=[]):
        extract = FeatureExtractor(
            Encoder(chosen.spec(), chosen.weights), device, config.backbone.fast_features
        )
    side, parts = chosen.sizes.stored, [np.empty((0, chosen.features), np.float32)]

    def chunks(squares: Iterator[tuple[str, bytes | DecodeError]]) -> Iterator[torch.Tensor]:
        while chunk := list(islice(squares, extract.chunk_size)):
            pixels = bytearray()
            for id, square in chunk:
                if isinstance(square, DecodeError):
                    raise InputError(f"Cannot read {id}: {square}.")
                pixels += square
            yield torch.frombuffer(pixels, dtype=torch.uint8).view(-1, side, side, 3)

    with (
        squares_of(source, side, chosen.framing, give_way=device.type == "cpu") as squares,
        terminal.progress("Features", len(source)) as advance,
    ):
        for features_BD in extract(chunks(squares), cpu_count()):
            parts.append(features_BD)
            advance(len(features_BD))
    return pd.DataFrame(np.concatenate(parts), pd.Index(source.ids.to_pylist(), name="id"))
