"""The compression paper's Figure 6: an MLP fits y = x + noise at 64 points, with and without a mask."""

from functools import partial

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import nn

from benchmarks.papers.study import Bench, Outcome
from benchmarks.parallel import in_parallel
from trainables.compression import NestedDropout
from trainables.devices import claim

POINTS, FEATURES, SIGMA = 64, 128, 200
KEPT, DROP_RATES = (1, 10, 100), (0.9, 0.7, 0.5, 0.3)
# The paper trains for 100,000 epochs, and names no optimiser.
EPOCHS, LEARNING_RATE = 100_000, 1e-3
TITLES = {
    "plain": "No mask",
    **{f"nested_k{k}": f"Nested Dropout, k = {k}" for k in KEPT},
    **{f"dropout_p{round(100 * p)}": f"Dropout, p = {p}" for p in DROP_RATES},
}


def sample() -> tuple[np.ndarray, np.ndarray]:
    x_N = np.linspace(0, 10, POINTS)
    return x_N, x_N + np.random.default_rng(0).normal(size=POINTS)


def fit(mask: nn.Module, epochs: int) -> list[np.ndarray]:
    """Its predictions at the 64 points: for each of `KEPT` with Nested Dropout, and else just one."""
    claim(1, on_gpu=False)
    torch.manual_seed(0)
    x_N1, y_N1 = (torch.tensor(values, dtype=torch.float32)[:, None] for values in sample())
    network = nn.Sequential(
        nn.Linear(1, 64), nn.ReLU(), nn.Linear(64, FEATURES), nn.ReLU(), mask, nn.Linear(FEATURES, 1)
    )
    optimiser = torch.optim.Adam(network.parameters(), LEARNING_RATE, fused=True)
    for _ in range(epochs):
        optimiser.zero_grad()
        nn.functional.mse_loss(network(x_N1), y_N1).backward()
        optimiser.step()
    network.eval().requires_grad_(False)
    if not isinstance(mask, NestedDropout):
        return [network(x_N1)[:, 0].numpy()]
    curves = []
    for kept in KEPT:
        mask.kept.fill_(kept)
        curves.append(network(x_N1)[:, 0].numpy())
    return curves


def run(bench: Bench) -> Outcome:
    masks = [nn.Identity(), NestedDropout(FEATURES, SIGMA), *map(nn.Dropout, DROP_RATES)]
    fits = in_parallel(partial(fit, mask, bench.scaled(EPOCHS)) for mask in masks)
    curves, (x_N, y_N) = dict(zip(TITLES, (curve for own in fits for curve in own), strict=True)), sample()
    errors = {name: float(np.mean((curve - x_N) ** 2)) for name, curve in curves.items()}

    plot = Figure((11, 5), layout="constrained")
    for axes, (name, curve) in zip(
        plot.subplots(2, 4, sharex=True, sharey=True).flat, curves.items(), strict=True
    ):
        axes.plot(x_N, y_N, ".", x_N, x_N, "--", color="grey")
        axes.plot(x_N, curve)
        axes.set_title(f"{TITLES[name]}: {errors[name]:.2f}", fontsize=10)
    return Outcome(
        {f"{name}_mse": error for name, error in errors.items()},
        [["Model", "MSE"], *([TITLES[name], f"{error:.3f}"] for name, error in errors.items())],
        f"Against the true line. The labels' own is {np.mean((y_N - x_N) ** 2):.2f}. None is published.",
        plot,
    )
