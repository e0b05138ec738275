"""Running trained networks over a prepared split. In float32, like the registered model."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from coteach.data.prepared import Split
from coteach.networks.checkpoints import Checkpoint
from coteach.networks.devices import place
from coteach.networks.members import Ensemble
from coteach.networks.streaming import stream
from coteach.quality.types import Predictions
from trainables.specs import Answers, Architecture, EnsembleSpec

FEATURES_PER_BATCH, LEAST_IMAGES_ON_A_GPU = 4096, 128
LARGEST_USUAL_SIDE = 256


def batch_size(split: Split, architecture: Architecture, device: torch.device) -> int:
    if len(split.item_shape) == 1:
        return FEATURES_PER_BATCH
    is_cramped = device.type == "cpu" or architecture.input_size > LARGEST_USUAL_SIDE
    return max(architecture.images_a_batch, 0 if is_cramped else LEAST_IMAGES_ON_A_GPU)


def in_batches(
    split: Split, architecture: Architecture, device: torch.device, rows: range | np.ndarray | None = None
) -> Iterator[Tensor]:
    size = batch_size(split, architecture, device)
    rows = range(len(split)) if rows is None else rows
    return stream(split, (np.array(rows[at : at + size]) for at in range(0, len(rows), size)), device)


def load_ensemble(spec: EnsembleSpec) -> Ensemble:
    parts = [
        Ensemble(Checkpoint.load(path).members(), temperature, flip=spec.flip)
        for path, temperature in spec.checkpoints.items()
    ]
    return Ensemble(parts, spec.temperature, spec.correction).eval()


@torch.no_grad()
def all_probabilities(ensemble: Ensemble, split: Split, device: torch.device) -> np.ndarray:
    """[N, C], so for the validation split only."""
    batches = in_batches(split, ensemble.architecture, device)
    return torch.cat(list(map(place(ensemble, device), batches))).cpu().numpy()


@torch.no_grad()
def predict(ensemble: Ensemble, split: Split, device: torch.device) -> Predictions:
    place(ensemble, device)
    predicted, of_given_label = [], []
    remaining_labels = torch.from_numpy(split.labels).to(device)
    for images_BHWC in in_batches(split, ensemble.architecture, device):
        probabilities_BC = ensemble(images_BHWC)
        labels_B, remaining_labels = remaining_labels.tensor_split([len(images_BHWC)])
        predicted.append(probabilities_BC.argmax(1))
        of_given_label.append(probabilities_BC.gather(1, labels_B[:, None])[:, 0])
    return Predictions(torch.cat(predicted).cpu().numpy(), torch.cat(of_given_label).cpu().numpy())


@torch.no_grad()
def classify(
    ensemble: Ensemble, split: Split, device: torch.device, rows: np.ndarray | None = None
) -> Answers:
    place(ensemble, device)
    batches = in_batches(split, ensemble.architecture, device, rows)
    tops = [ensemble(images_BHWC).max(1) for images_BHWC in batches]
    confidence_N, labels_N = (torch.cat(column).cpu().numpy() for column in zip(*tops, strict=True))
    return Answers(labels_N, confidence_N)
