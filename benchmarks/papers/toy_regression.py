"""The compression paper's Figure 6: an MLP fits y = x + noise at 64 points, with and without a mask."""

from functools import partial

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import nn

from benchmarks.papers.study import Bench, Outcome
from benchmarks.parallel import in_parallel
from coteach.networks.compression import NestedDropout
from coteach.networks.devices import claim
from trainables.engine.optimiser import rate_share
from trainables.specs import Schedule

POINTS, FEATURES, SIGMA = 64, 128, 200
KEPT, DROP_RATES = (1, 10, 100), (0.9, 0.7, 0.5, 0.3)
# The paper trains for 100,000 epochs, and names no optimiser. The rate decays, because k = 1 is drawn in one
# step of 120, and at a constant rate its curve drifts in between.
EPOCHS, LEARNING_RATE = 20_000, 1e-3
TITLES = {
    "plain": "No mask",
    **{f"nested_k{k}": f"Nested Dropout, k = {k}" for k in KEPT},
    **{f"dropout_p{round(100 * p)}": f"Dropout, p = {p}" for p in DROP_RATES},
}


def sample(seed: int) -> tuple[np.ndarray, np.ndarray]:
    x_N = np.linspace(0, 10, POINTS)
    return x_N, x_N + np.random.default_rng(seed).normal(size=POINTS)


def fit(mask: nn.Module, seed: int, epochs: int) -> list[np.ndarray]:
    """Its predictions at the 64 points: for each of `KEPT` with Nested Dropout, and else just one."""
    claim({"CPU": 1})
    torch.manual_seed(seed)
    x_N1, y_N1 = (torch.tensor(values, dtype=torch.float32)[:, None] for values in sample(seed))
    first, channels, output = nn.Linear(1, 64), nn.Linear(64, FEATURES), nn.Linear(FEATURES, 1)
    network = nn.Sequential(first, nn.ReLU(), channels, nn.ReLU(), mask, output)
    # A first channel that starts dead stays so, and one with a negative output weight soon dies. k = 1 is
    # then a constant. So every model starts with live channels and positive output weights.
    with torch.no_grad():
        signs_K = network[:3](x_N1).mean(0).sign()
        channels.weight.mul_(signs_K[:, None])
        channels.bias.mul_(signs_K)
        output.weight.abs_()
    optimiser = torch.optim.Adam(network.parameters(), LEARNING_RATE, fused=True)
    for epoch in range(epochs):
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * rate_share(Schedule(), epoch, epochs)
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
    seeds, epochs = range(bench.seeds), bench.scaled(EPOCHS)
    fits = in_parallel(partial(fit, mask, seed, epochs) for seed in seeds for mask in masks)
    curves_SMN, (x_N, y_N) = np.concatenate(fits).reshape(bench.seeds, len(TITLES), POINTS), sample(0)
    errors_MS = ((curves_SMN - x_N) ** 2).mean(2).T

    plot = Figure((11, 5), layout="constrained")
    panels = plot.subplots(2, 4, sharex=True, sharey=True).flat
    for axes, title, curve, errors_S in zip(panels, TITLES.values(), curves_SMN[0], errors_MS, strict=True):
        axes.plot(x_N, y_N, ".", x_N, x_N, "--", color="grey")
        axes.plot(x_N, curve)
        axes.set_title(f"{title}: {errors_S[0]:.2f}", fontsize=10)
    errors = dict(zip(TITLES, errors_MS, strict=True))
    return Outcome(
        {f"{name}_mse": float(own.mean()) for name, own in errors.items()},
        [
            ["Model", "MSE"],
            *([TITLES[name], f"{x.mean():.2f} ± {x.std():.2f}"] for name, x in errors.items()),
        ],
        "Against the true line. The figure shows the first seed. The paper has only curves.",
        plot,
    )
