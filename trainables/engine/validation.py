"""Scoring a trial's members after an epoch, with the work divided among its workers."""

from collections.abc import Sequence

import torch
from torch import Tensor

from label_quality.metrics import Metric, image_weights
from stored_data.shards import Split
from trainables.engine.team import Team
from trainables.inference.prediction import in_batches
from trainables.networks.compression import NestedDropout, best_kept_features
from trainables.networks.members import Member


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
