import copy

import pytest
import torch

from trainables.engine.optimiser import Optimiser, rate_share
from trainables.specs import Schedule, Training


def test_warm_up_then_steps():
    schedule = Schedule(kind="step", warmup=0.2, milestones=(0.5, 0.8), factor=0.1)
    expected = [0.5, 1, 1, 1, 1, 0.1, 0.1, 0.1, 0.01, 0.01]
    assert [rate_share(schedule, step, 10) for step in range(10)] == pytest.approx(expected)


def test_cosine_falls_from_the_peak_to_its_floor():
    schedule = Schedule(kind="cosine", warmup=0.2, final=0.2)
    assert [rate_share(schedule, step, 100) for step in (19, 20, 60, 100)] == pytest.approx([1, 1, 0.6, 0.2])


@pytest.mark.parametrize("kind", ["cosine", "step"])
def test_a_trial_of_one_step_learns(kind):
    assert rate_share(Schedule(kind=kind, warmup=0.9), 0, 1) == 1


@pytest.mark.parametrize("momentum", [0, 0.9])
def test_matches_pytorchs_sgd(momentum):
    torch.manual_seed(0)
    ours = torch.nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last)
    theirs = copy.deepcopy(ours)
    optimiser = Optimiser(ours.parameters(), Training(momentum=momentum, weight_decay=0.01))
    optimiser.learning_rate.fill_(0.1)
    reference = torch.optim.SGD(theirs.parameters(), lr=0.1, momentum=momentum, weight_decay=0.01)
    for images in torch.randn(4, 2, 3, 5, 5):
        reference.zero_grad()
        for network, descent in (ours, optimiser), (theirs, reference):
            network(images).square().mean().backward()
            descent.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_a_scaled_loss_keeps_gradients_that_float16_would_lose():
    moved = {}
    for scales in False, True:
        weight = torch.nn.Parameter(torch.zeros(1))
        optimiser = Optimiser([weight], Training(), scales)
        optimiser.learning_rate.fill_(1)
        optimiser.backward(weight.half().float().sum() * 1e-8)
        optimiser.step()
        moved[scales] = weight.item()
    assert moved == {False: 0, True: pytest.approx(-1e-8, rel=1e-2, abs=0)}


def test_an_overflow_skips_the_step_and_halves_the_scale_which_then_grows_back():
    weight = torch.nn.Parameter(torch.zeros(1))
    optimiser = Optimiser([weight], Training(), scales=True)
    optimiser.learning_rate.fill_(1)
    first = optimiser.loss_scale.item()
    optimiser.backward(weight.half().float().sum() * 1e5)
    optimiser.step()
    assert (weight.item(), optimiser.velocities[0].item(), optimiser.loss_scale.item()) == (0, 0, first / 2)
    for _ in range(1000):
        optimiser.backward(weight.sum())
        optimiser.step()
    assert optimiser.loss_scale.item() == pytest.approx(first, rel=1e-3)


def test_matches_pytorchs_adamw_and_skips_a_step_that_is_not_finite():
    torch.manual_seed(0)
    ours = torch.nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last)
    theirs = copy.deepcopy(ours)
    optimiser = Optimiser(ours.parameters(), Training(optimiser="adamw", weight_decay=0.05))
    optimiser.learning_rate.fill_(0.01)
    reference = torch.optim.AdamW(theirs.parameters(), lr=0.01, weight_decay=0.05)
    for images in torch.randn(4, 2, 3, 5, 5):
        ours(images / 0).square().mean().backward()
        optimiser.step()
        reference.zero_grad()
        for network, descent in (ours, optimiser), (theirs, reference):
            network(images).square().mean().backward()
            descent.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
