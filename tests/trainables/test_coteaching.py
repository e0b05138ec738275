"""Algorithm 1 on networks small enough to work out by hand."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from coteach.networks.members import Member
from tests.support import member_spec
from trainables.engine.optimiser import Optimiser
from trainables.methods.coteaching import (
    CoTeachingStep,
    kept_count,
    ranks_by_class,
    relative_sizes,
    select_small_loss,
)
from trainables.specs import Training

LN3 = math.log(3)


def hand_member(weights, *, kept, sigma):
    """Its features are a pixel's three channels, and its logits are (weights · features, 0)."""
    member = Member(member_spec(classes=2, image_size=1, compression="nested", sigma=sigma))
    member.encoder.mean.zero_()
    member.encoder.std.fill_(1)
    member.encoder.backbone = nn.Sequential(nn.Flatten(), nn.BatchNorm1d(3, eps=1e-12))
    member.mask = type(member.mask)(3, sigma)
    member.mask.kept.fill_(kept)
    member.head = nn.Linear(3, 2, bias=False)
    member.head.weight.data = torch.tensor([weights, [0.0, 0, 0]])
    return member


def batch(*pixels):
    """Every label is class 0, so the loss is log(1 + exp(−logit))."""
    return torch.tensor(pixels).float().view(-1, 1, 1, 3), torch.eye(2)[[0] * len(pixels)]


def test_one_step_by_hand():
    # σ is so small that the random mask always keeps one feature, while k* keeps two.
    first = hand_member([LN3, LN3, 9], kept=2, sigma=0.01)
    second = hand_member([-LN3, LN3, 9], kept=2, sigma=0.01)
    images, targets = batch(
        (1, 2, 0),  # A: logit 3·ln3 to the first network at k*, which keeps it.
        (2, 0, 5),  # B: 2·ln3. The random mask would prefer B, and so would no mask.
        (2, 4, 0),  # C: logit 2·ln3 to the second network at k*, which keeps it.
        (0, 1, 7),  # D: ln3. Again the random mask would prefer D, and so would no mask.
    )
    loss = CoTeachingStep(first, second, forget_rate=0.5)(images, targets)
    loss.backward()

    # The first trains on C, masked to (2, 0, 0): logit 2·ln3, p = 9/10, gradient −(1 − p)·2.
    # The second trains on A, masked to (1, 0, 0): logit −ln3, p = 1/4, gradient −(1 − p)·1.
    assert loss.item() == pytest.approx(-math.log(9 / 10) - math.log(1 / 4))
    assert_close(first.head.weight.grad, torch.tensor([[-0.2, 0, 0], [0.2, 0, 0]]))
    assert_close(second.head.weight.grad, torch.tensor([[-0.75, 0, 0], [0.75, 0, 0]]))


def test_selection_ignores_dropout():
    torch.manual_seed(0)
    member = Member(member_spec(compression="dropout", p=0.9))
    images, targets = torch.rand(32, 12, 12, 3) * 255, torch.eye(3)[torch.randint(3, (32,))]
    expected = member.eval().loss(images, targets).argsort()[:8]
    assert torch.equal(select_small_loss(member.train(), images, targets, 0.75), expected)


def test_batch_normalisation_stays_frozen_while_all_else_learns():
    torch.manual_seed(0)
    members = [Member(member_spec(compression=kind)).train() for kind in ("nested", "dropout")]
    both = nn.ModuleList(members)
    before = {name: value.clone() for name, value in both.state_dict().items()}
    step = CoTeachingStep(*members, forget_rate=0.2)
    optimiser = Optimiser(both.parameters(), Training(weight_decay=0.1))
    optimiser.learning_rate.fill_(0.1)
    for _ in range(3):
        step(torch.rand(16, 12, 12, 3) * 255, torch.eye(3)[torch.randint(3, (16,))]).backward()
        optimiser.step()

    moved = {name for name, value in both.state_dict().items() if not torch.equal(value, before[name])}
    learners = [
        (name, layer) for name, layer in both.named_modules() if isinstance(layer, nn.Conv2d | nn.Linear)
    ]
    assert moved == {f"{name}.{part}" for name, layer in learners for part, _ in layer.named_parameters()}


@pytest.mark.parametrize(
    ("images", "forget_rate", "kept"), [(64, 0, 64), (64, 0.4, 38), (20, 0.9, 2), (10, 0.3, 7), (1, 0.99, 1)]
)
def test_kept_count(images, forget_rate, kept):
    assert kept_count(images, forget_rate) == kept


def test_networks_with_different_inputs_are_refused():
    with pytest.raises(ValueError, match="same input"):
        CoTeachingStep(Member(member_spec()), Member(member_spec(frozen_features=16)), 0.2)


def kept_by_class(losses, labels, classes, forget_rate):
    is_kept = torch.zeros(len(losses), dtype=torch.bool)
    count = kept_count(len(losses), forget_rate)
    is_kept[ranks_by_class(losses, labels, classes).topk(count, largest=False).indices] = True
    return is_kept


@given(st.integers(0, 2**31), st.floats(0, 0.6))
def test_selection_by_class_keeps_each_classs_share_and_its_smallest_losses(seed, forget_rate):
    random = torch.Generator().manual_seed(seed)
    labels = torch.tensor([0] * 36 + [1] * 16 + [2] * 8 + [3] * 4)
    losses = torch.rand(64, generator=random) + 10 * labels  # The rarest class is always the hardest.
    is_kept = kept_by_class(losses, labels, 4, forget_rate)
    for label in range(4):
        own = labels == label
        assert abs(is_kept[own].sum() - (1 - forget_rate) * own.sum()) < 2
        assert losses[own & is_kept].max() == losses[own].sort().values[is_kept[own].sum() - 1]


@pytest.mark.parametrize("classes", [100, 1000])
def test_with_more_classes_than_images_selection_by_class_still_forgets_wrong_labels(classes):
    random, wrong_and_kept = torch.Generator().manual_seed(0), 0
    for _ in range(50):
        labels, is_wrong = torch.randint(classes, (64,), generator=random), torch.arange(64) < 26
        losses = torch.rand(64, generator=random) + is_wrong
        wrong_and_kept += (kept_by_class(losses, labels, classes, 0.4) & is_wrong).sum()
    assert wrong_and_kept / (50 * 38) < 0.05


def test_among_many_classes_a_rare_one_is_not_forgotten_for_its_large_losses():
    random, sizes = np.random.default_rng(0), np.r_[[100] * 50, [3] * 50]
    labels = np.repeat(np.arange(100), sizes)
    relative, kept = relative_sizes(labels, 100, torch.device("cpu")), []
    for _ in range(100):
        batch = torch.tensor(random.choice(labels, 32))
        keys = ranks_by_class(torch.tensor(random.random(32)) + (batch >= 50), batch, 100, relative)
        kept += (keys.argsort().argsort() < kept_count(32, 0.3))[batch >= 50].tolist()
    assert len(kept) > 50 and np.mean(kept) > 0.9
