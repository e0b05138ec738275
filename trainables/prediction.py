"""Running trained networks over a prepared split. Always in float32, like the registered model."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from trainables.checkpoints import Checkpoint
from trainables.compression import NestedDropout, best_kept_features
from trainables.devices import place
from trainables.members import Ensemble, Member
from trainables.shards import Split
from trainables.specs import EnsembleSpec, Predictions

PIXELS_A_BATCH = 256 * 32 * 32


def _in_order(split: Split, device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
    batch_size = max(16, PIXELS_A_BATCH // split.shards[0].shape[1] ** 2)
    for start in range(0, len(split), batch_size):
        rows = np.arange(start, min(start + batch_size, len(split)))
        yield torch.from_numpy(split.gather(rows)).to(device), torch.from_numpy(split.labels[rows]).to(device)


@torch.no_grad()
def validate(members: Sequence[Member], split: Split, device: torch.device) -> Tensor:
    """Choose each member's k* on this split, and return the members' mean probabilities, [N, C]."""
    labels_N = torch.from_numpy(split.labels).to(device)
    probabilities = []
    for member in members:
        member.eval()
        features_NK = torch.cat([member.features(images) for images, _ in _in_order(split, device)])
        if isinstance(member.mask, NestedDropout):
            member.mask.kept.fill_(best_kept_features(features_NK, member.head, labels_N))
        probabilities.append(member.probabilities(features_NK))
    return torch.stack(probabilities).mean(0)


def load_ensemble(spec: EnsembleSpec) -> Ensemble:
    parts = [Ensemble(Checkpoint.load(path).members(), value) for path, value in spec.checkpoints.items()]
    return Ensemble(parts, spec.temperature).eval()


@torch.no_grad()
def predict(ensemble: Ensemble, split: Split, device: torch.device) -> Predictions:
    place(ensemble, device)
    predicted, of_given_label = [], []
    for images_BHWC, labels_B in _in_order(split, device):
        probabilities_BC = ensemble(images_BHWC)
        predicted.append(probabilities_BC.argmax(1))
        of_given_label.append(probabilities_BC.gather(1, labels_B[:, None])[:, 0])
    return Predictions(torch.cat(predicted).cpu().numpy(), torch.cat(of_given_label).cpu().numpy())
