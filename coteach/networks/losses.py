"""The two-temperature loss of Amid, Warmuth and Srinivasan, built on the Tsallis divergence.

    q_c  = exp_t2(a_c − G), with G such that Σ q = 1
    loss = −Σ_c target_c · log_t1 q_c

t1 < 1 bounds the loss, t2 > 1 gives q a heavy tail, and t1 = t2 = 1 is cross-entropy. This is not the
later "bi-tempered" loss, which has one more term. Suffixes give shapes: B images, C classes.
"""

from typing import Any

import torch
from torch import Tensor

from coteach.core.errors import InputError
from coteach.core.user_code import users_function
from coteach.networks.specs import LossSpec

# Keeps the gap between two extreme bfloat16 logits from overflowing.
LARGEST_GAP = 1e30


def losses_by(spec: LossSpec, logits_BC: Tensor, targets_BC: Tensor, t1_now: Tensor | None = None) -> Tensor:
    """The float32 loss of each image."""
    if spec.function:
        return users_function(spec.function)(logits_BC.float(), targets_BC, **spec.params)
    return two_temperature_loss(logits_BC, targets_BC, spec.t1, spec.t2, t1_now)


def try_out_loss(spec: LossSpec) -> None:
    """Refuse a user's loss that could not train a network."""
    logits_BC = torch.linspace(-1, 1, 12).view(4, 3).requires_grad_()
    try:
        losses_B = losses_by(spec, logits_BC, torch.eye(3)[[0, 1, 2, 0]])
        if losses_B.shape != (4,):
            raise ValueError(
                f"it must return one loss for each image, but 4 gave the shape {list(losses_B.shape)}"
            )
        losses_B.sum().backward()
    except Exception as error:  # A user's code can fail in any way.
        raise InputError(f"Cannot use the loss {spec.function}: {type(error).__name__}: {error}") from None


def tempered_log_softmax(logits_BC: Tensor, t2: float) -> Tensor:
    """log q, in float32. Not for differentiation: the loss has its gradient in closed form."""
    logits_BC = logits_BC.detach().float()
    gaps_BC = (logits_BC.amax(-1, keepdim=True) - logits_BC).clamp(max=LARGEST_GAP)
    if t2 == 1:
        return torch.log_softmax(-gaps_BC, -1)

    # With d = t2 − 1, g = d·(G − max a) and Z = Σ q, the function Z^−d of g is concave, rising and
    # nearly linear. Newton's method on it climbs from g = 0 to the root without overshooting.
    d = t2 - 1
    gaps_BC = gaps_BC * d
    g_B1 = torch.zeros_like(gaps_BC[..., :1])
    # Testing for convergence would make the host wait for the device. These counts reach |Z − 1| < 1e-5
    # for t2 up to 4 and 20,000 classes.
    for _ in range(4 if t2 <= 1.5 else 7):
        x_BC = gaps_BC + g_B1
        q_BC = torch.exp(torch.log1p(x_BC) / -d)
        z_B1 = q_BC.sum(-1, keepdim=True)
        slope_B1 = (q_BC / (1 + x_BC)).sum(-1, keepdim=True)  # Σ q^t2
        g_B1 = g_B1 + z_B1 * torch.expm1(d * z_B1.log()) / slope_B1
    return torch.log1p(gaps_BC + g_B1) / -d


def recover_probabilities(logits_BC: Tensor, t1: float, t2: float) -> Tensor:
    """Class probabilities. The loss is not proper: its minimiser has q ∝ p^(1/t1), so p ∝ q^t1."""
    return torch.softmax(t1 * tempered_log_softmax(logits_BC, t2), -1)


def two_temperature_loss(
    logits_BC: Tensor, targets_BC: Tensor, t1: float, t2: float, t1_now: Tensor | None = None
) -> Tensor:
    """The float32 loss of each image against soft targets. Needs 0 < t1 ≤ t2 and t2 ≥ 1.

    During a warm-up, the gradient is that of `t1_now`. It is a tensor, so that a captured step can follow it.
    """
    if not (0 < t1 <= t2 and t2 >= 1):
        raise ValueError(f"The temperatures need 0 < t1 <= t2 and t2 >= 1, but t1={t1} and t2={t2}.")
    return _TwoTemperatureLoss.apply(logits_BC.float(), targets_BC, t1, t2, t1_now)


class _TwoTemperatureLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, logits_BC: Tensor, targets_BC: Tensor, t1: float, t2: float, t1_now: Tensor | None
    ) -> Tensor:
        log_q_BC = tempered_log_softmax(logits_BC, t2)
        ctx.save_for_backward(log_q_BC, targets_BC)
        ctx.temperatures = t1 if t1_now is None else t1_now, t2
        log_t1_q_BC = log_q_BC if t1 == 1 else torch.expm1((1 - t1) * log_q_BC) / (1 - t1)
        return -(targets_BC * log_t1_q_BC).sum(-1)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor, None, None, None, None]:
        # For one label y: ∂loss/∂a_j = −q_y^(t2−t1) · (δ_jy − q_j^t2 / Σ q^t2).
        log_q_BC, targets_BC = ctx.saved_tensors
        t1, t2 = ctx.temperatures
        weights_BC = targets_BC * torch.exp((t2 - t1) * log_q_BC)
        escort_BC = torch.softmax(t2 * log_q_BC, -1)
        gradient_BC = escort_BC * weights_BC.sum(-1, keepdim=True) - weights_BC
        return gradient_BC * upstream[0].unsqueeze(-1), None, None, None, None
