"""Running trained networks over a prepared split. Always in float32, like the registered model."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from trainables.batches import stream
from trainables.checkpoints import Checkpoint
from trainables.compression import NestedDropout, best_kept_features
from trainables.devices import place
from trainables.members import Encoder, Ensemble, Member
from trainables.metrics import Metric, image_weights
from trainables.shards import Split
from trainables.specs import Answers, Architecture, EnsembleSpec, Predictions
from trainables.team import Team

FEATURES_A_BATCH = 4096


def in_batches(
    split: Split, architecture: Architecture, device: torch.device, rows: range | np.ndarray | None = None
) -> Iterator[Tensor]:
    size = FEATURES_A_BATCH if split.shards[0].ndim == 2 else architecture.images_a_batch
    rows = range(len(split)) if rows is None else rows
    return stream(split, (np.array(rows[at : at + size]) for at in range(0, len(rows), size)), device)


@torch.no_grad()
def validate(members: Sequence[Member], split: Split, team: Team, metric: Metric = "accuracy") -> Tensor:
    """Choose each member's k* on this split, and return the members' mean probabilities, [N, C]."""
    labels_N, rows = torch.from_numpy(split.labels).to(team.device), team.share(len(split))
    weights_N = torch.from_numpy(image_weights(split.labels, metric)).to(team.device)
    probabilities = []
    for member in members:
        team.agree_on_buffers(member.eval())
        # Each worker fills in its own rows, so the sum holds every image once.
        features_NK = torch.zeros(len(split), member.head.in_features, device=team.device)
        if rows:
            batches = in_batches(split, member.spec.architecture, team.device, rows)
            features_NK[rows.start : rows.stop] = torch.cat(list(map(member.encoder, batches)))
        team.total(features_NK)
        if isinstance(member.mask, NestedDropout):
            member.mask.kept.fill_(best_kept_features(features_NK, member.head, labels_N, weights_N))
        probabilities.append(member.probabilities(features_NK))
    return torch.stack(probabilities).mean(0)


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
def classify(ensemble: Ensemble, split: Split, device: torch.device) -> Answers:
    place(ensemble, device)
    tops = [ensemble(images_BHWC).max(1) for images_BHWC in in_batches(split, ensemble.architecture, device)]
    confidence_N, labels_N = (torch.cat(column).cpu().numpy() for column in zip(*tops, strict=True))
    return Answers(labels_N, confidence_N)


@torch.no_grad()
def encode(encoder: Encoder, split: Split, rows: range, device: torch.device) -> Iterator[np.ndarray]:
    """The features of these rows, batch by batch."""
    place(encoder.eval(), device)
    for images_BHWC in in_batches(split, encoder.architecture, device, rows):
        yield encoder(images_BHWC).cpu().numpy()
