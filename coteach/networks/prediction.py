"""Running trained networks over a run's images. In float32, like the registered model."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from coteach.data.image_table import ImageTable
from coteach.data.prepared import Split
from coteach.data.run_data import RunData
from coteach.networks.checkpoints import Checkpoint
from coteach.networks.devices import place
from coteach.networks.members import Ensemble, Member
from coteach.networks.specs import EncoderSpec, EnsembleSpec
from coteach.networks.streaming import stream
from coteach.quality.types import Labels

FEATURES_PER_BATCH, LEAST_IMAGES_ON_A_GPU = 4096, 128
LARGEST_USUAL_SIDE = 256


def batch_size(encoder: EncoderSpec, device: torch.device) -> int:
    if encoder.frozen_features:
        return FEATURES_PER_BATCH
    is_cramped = device.type == "cpu" or encoder.input_size > LARGEST_USUAL_SIDE
    return max(encoder.images_a_batch, 0 if is_cramped else LEAST_IMAGES_ON_A_GPU // encoder.passes)


def in_batches(
    split: Split, size: int, device: torch.device, rows: range | np.ndarray | None = None
) -> Iterator[Tensor]:
    rows = range(len(split)) if rows is None else rows
    return stream(split, (np.array(rows[at : at + size]) for at in range(0, len(rows), size)), device)


def inputs_of(
    ensemble: Ensemble, data: RunData, images: ImageTable, device: torch.device
) -> Iterator[dict[str, Tensor]]:
    """Batch by batch, every input that its members need."""
    size = min(batch_size(encoder, device) for encoder in ensemble.encoders)
    names = dict.fromkeys(encoder.input for encoder in ensemble.encoders)
    for batches in zip(*(in_batches(data.open(images, name), size, device) for name in names), strict=True):
        yield dict(zip(names, batches, strict=True))


def load_ensemble(spec: EnsembleSpec) -> Ensemble:
    parts = [
        Ensemble(Checkpoint.load(path).members(), temperature, flip=spec.flip)
        for path, temperature in spec.checkpoints.items()
    ]
    ensemble = Ensemble(parts, spec.temperature, spec.correction, weights=spec.weights).eval()
    for member in ensemble.modules():
        if spec.turns and isinstance(member, Member):
            member.average_turns()
    return ensemble


@torch.no_grad()
def all_probabilities(
    ensemble: Ensemble, data: RunData, images: ImageTable, device: torch.device
) -> np.ndarray:
    """[N, C], so for few images only."""
    return (
        torch.cat(list(map(place(ensemble, device), inputs_of(ensemble, data, images, device)))).cpu().numpy()
    )


@torch.no_grad()
def classify(
    ensemble: Ensemble, data: RunData, images: ImageTable, device: torch.device
) -> tuple[Labels, np.ndarray]:
    """Each image's likeliest class, and its probability."""
    place(ensemble, device)
    tops = [ensemble(inputs).max(1) for inputs in inputs_of(ensemble, data, images, device)]
    confidence_N, labels_N = (torch.cat(column).cpu().numpy() for column in zip(*tops, strict=True))
    return labels_N, confidence_N
