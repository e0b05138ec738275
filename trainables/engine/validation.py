"""Scoring a trial's members after an epoch, with the work divided among its workers."""

from collections.abc import Sequence

import torch
from torch import Tensor

from coteach.data.prepared import Split
from coteach.networks.compression import NestedDropout, best_kept_features
from coteach.networks.members import Member
from coteach.networks.prediction import batch_size, in_batches
from coteach.quality.metrics import Metric, image_weights
from trainables.engine.process_group import ProcessGroup


@torch.no_grad()
def validate(
    members: Sequence[Member], split: Split, group: ProcessGroup, metric: Metric = "accuracy"
) -> Tensor:
    """Choose each member's k* on this split, and return the members' mean probabilities, [N, C]."""
    labels_N = torch.from_numpy(split.labels).to(group.device)
    weights_N = torch.from_numpy(image_weights(split.labels, metric)).to(group.device)
    probabilities = []
    for member in members:
        group.agree_on_buffers(member.eval())
        features_NK = _features(member, split, group)
        if isinstance(member.mask, NestedDropout):
            member.mask.kept.fill_(best_kept_features(features_NK, member.head, labels_N, weights_N))
        probabilities.append(member.probabilities(features_NK))
    return torch.stack(probabilities).mean(0)


@torch.no_grad()
def predict(members: Sequence[Member], split: Split, group: ProcessGroup) -> Tensor:
    """After `validate`: the members' mean probabilities of other images."""
    return torch.stack([x.probabilities(_features(x, split, group)) for x in members]).mean(0)


def _features(member: Member, split: Split, group: ProcessGroup) -> Tensor:
    """Each worker fills in its own rows, so the sum holds every image once."""
    features_NK = torch.zeros(len(split), member.head.in_features, device=group.device)
    if rows := group.share(len(split)):
        batches = in_batches(split, batch_size(member.spec.encoder, group.device), group.device, rows)
        features_NK[rows.start : rows.stop] = torch.cat(list(map(member.encoder, batches)))
    return group.total(features_NK)
