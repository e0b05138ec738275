"""What trained networks do with their features and their labels, for the report."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from coteach.data.prepared import Split
from coteach.networks.compression import correct_by_kept_features
from coteach.networks.devices import place
from coteach.networks.members import Member
from coteach.networks.prediction import batch_size, in_batches
from coteach.networks.streaming import stream
from coteach.quality.metrics import Metric, image_weights
from trainables.methods.coteaching import relative_sizes, select_small_loss
from trainables.specs import SelectionRule


@torch.no_grad()
def scores_by_kept_features(member: Member, val: Split, metric: Metric, device: torch.device) -> np.ndarray:
    """For k = 1..K."""
    place(member.eval(), device)
    features_NK = torch.cat(
        list(map(member.encoder, in_batches(val, batch_size(member.spec.encoder, device), device)))
    )
    labels_N, weights_N = (
        torch.tensor(x, device=device) for x in (val.labels, image_weights(val.labels, metric))
    )
    return (correct_by_kept_features(features_NK, member.head, labels_N, weights_N) / len(val)).cpu().numpy()


def kept_shares(
    pair: Sequence[Member],
    train: Split,
    images: int,
    half_batch: int,
    forget_rate: float,
    rule: SelectionRule,
    device: torch.device,
) -> np.ndarray:
    """By label, the share that Co-teaching's selection keeps of so many images. NaN where none came."""
    rows, classes = np.random.default_rng(0).permutation(len(train))[:images], pair[0].head.out_features
    halves = np.array_split(rows, max(1, len(rows) // half_batch))
    sizes_C = relative_sizes(train.labels, classes, device)
    kept, members = [], [place(member, device) for member in pair]
    for number, (half, images_BHWC) in enumerate(
        zip(halves, stream(train, iter(halves), device), strict=True)
    ):
        targets_BC = functional.one_hot(torch.from_numpy(train.labels[half]), classes).to(device).float()
        picks = select_small_loss(members[number % 2], images_BHWC, targets_BC, forget_rate, rule, sizes_C)
        kept.append(half[picks.cpu().numpy()])
    seen_C, kept_C = (np.bincount(train.labels[x], minlength=classes) for x in (rows, np.concatenate(kept)))
    return np.where(seen_C > 0, kept_C / seen_C.clip(min=1), np.nan)
