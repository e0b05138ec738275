import json
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from coteach.networks.losses import recover_probabilities, tempered_log_softmax, two_temperature_loss

REFERENCE = json.loads(Path(__file__).with_name("tempered-loss.json").read_text())
TEMPERATURES = sorted({(case["t1"], case["t2"]) for case in REFERENCE})

seeds = st.integers(0, 2**31)
t1s = st.floats(0.0625, 1, width=32)
t2s = st.floats(1, 4, width=32)


def draw(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def loss_and_gradient(logits, targets, t1, t2):
    logits = logits.clone().requires_grad_()
    loss = two_temperature_loss(logits, targets, t1, t2)
    loss.sum().backward()
    return loss.detach(), logits.grad


@pytest.mark.parametrize("case", REFERENCE)
def test_matches_the_exact_values(case):
    logits, t1, t2 = torch.tensor([case["logits"]]), case["t1"], case["t2"]
    loss, gradient = loss_and_gradient(logits, torch.eye(logits.shape[1])[[case["label"]]], t1, t2)
    close = {"rel": 2e-5, "abs": 3e-7}
    assert loss.item() == pytest.approx(case["loss"], **close)
    assert gradient[0].tolist() == pytest.approx(case["gradient"], **close)
    assert tempered_log_softmax(logits, t2).exp()[0].tolist() == pytest.approx(case["probabilities"], **close)
    assert recover_probabilities(logits, t1, t2)[0].tolist() == pytest.approx(case["recovered"], **close)


@given(seeds, t2s, st.sampled_from([2, 10, 1000, 20_000]), st.sampled_from([0, 0.1, 1, 10, 100, 1e4]))
def test_q_sums_to_one(seed, t2, classes, scale):
    logits = draw(seed, 4, classes) * scale
    logits[0] = -scale * (torch.arange(classes) > 0)  # One peak over a flat tail converges slowest.
    assert_close(tempered_log_softmax(logits, t2).exp().sum(1), torch.ones(4), atol=1e-5, rtol=0)


@given(seeds)
def test_unit_temperatures_are_cross_entropy(seed):
    logits, targets = (draw(seed, 5, 7) * 3).requires_grad_(), draw(seed + 1, 5, 7).softmax(1)
    expected = torch.nn.functional.cross_entropy(logits, targets, reduction="none")
    loss, gradient = loss_and_gradient(logits.detach(), targets, 1, 1)
    assert_close(loss, expected.detach())
    assert_close(gradient, torch.autograd.grad(expected.sum(), logits)[0])


@given(seeds, t1s, t2s)
def test_soft_targets_weight_the_losses_of_each_class(seed, t1, t2):
    logits, targets = draw(seed, 1, 5) * 3, draw(seed + 1, 1, 5).softmax(1)
    losses, gradients = loss_and_gradient(logits.expand(5, 5), torch.eye(5), t1, t2)
    loss, gradient = loss_and_gradient(logits, targets, t1, t2)
    assert_close(loss, targets @ losses)
    assert_close(gradient, targets @ gradients)


@given(seeds, t1s, t2s)
def test_gradient_is_the_slope_of_the_loss(seed, t1, t2):
    logits, targets, nudges = draw(seed, 1, 4), draw(seed + 1, 1, 4).softmax(1), torch.eye(4) * 0.01
    above, below = (two_temperature_loss(logits + n, targets, t1, t2) for n in (nudges, -nudges))
    assert_close(loss_and_gradient(logits, targets, t1, t2)[1][0], (above - below) / 0.02, atol=1e-3, rtol=0)


@given(seeds, st.floats(0.05, 0.99), t2s)
def test_t1_below_one_bounds_the_loss(seed, t1, t2):
    losses = two_temperature_loss(draw(seed, 6, 6) * 1e4, torch.eye(6), t1, t2)
    assert losses.min() >= 0 and losses.max() <= 1.00001 / (1 - t1)


@given(seeds, st.floats(0.3, 1), st.floats(1, 2))
def test_recovery_returns_the_distribution_that_was_trained_on(seed, t1, t2):
    truth = (draw(seed, 1, 4) / 2).softmax(1)
    q = (truth.double() ** (1 / t1)) / (truth.double() ** (1 / t1)).sum()
    logits = (q.log() if t2 == 1 else torch.expm1((1 - t2) * q.log()) / (1 - t2)).float()
    assert loss_and_gradient(logits, truth, t1, t2)[1].abs().max() < 1e-5
    assert_close(recover_probabilities(logits, t1, t2), truth)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(("t1", "t2"), TEMPERATURES)
def test_finite_on_half_precision_extremes(dtype, t1, t2):
    most = torch.finfo(dtype).max
    logits = torch.tensor([[most, -most, 0], [-most, -most, -most], [1e4, 0, -1e4]], dtype=dtype)
    loss, gradient = loss_and_gradient(logits, torch.eye(3)[[1, 0, 0]], t1, t2)
    assert (loss.dtype, gradient.dtype) == (torch.float32, dtype)
    for values in loss, gradient, recover_probabilities(logits, t1, t2):
        assert values.isfinite().all()


@pytest.mark.parametrize(("t1", "t2"), [(0, 1), (1.2, 1.1), (0.5, 0.9)])
def test_impossible_temperatures_are_refused(t1, t2):
    with pytest.raises(ValueError, match="0 < t1 <= t2"):
        two_temperature_loss(torch.zeros(2, 2), torch.eye(2), t1, t2)


@given(seeds, t1s, t1s, t2s)
def test_during_a_warm_up_the_gradient_is_that_of_the_current_t1(seed, t1, t1_now, t2):
    logits, targets = draw(seed, 4, 7).requires_grad_(), draw(seed + 1, 4, 7).softmax(1)
    two_temperature_loss(logits, targets, t1, t2, torch.tensor(t1_now)).sum().backward()
    assert_close(logits.grad, loss_and_gradient(logits.detach(), targets, t1_now, t2)[1])
