"""The two-temperature paper's table: linear models on two-class tasks, with a tenth of the data spoiled."""

import time
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from benchmarks.fashion_mnist import CLASSES, read_idx
from benchmarks.papers.study import Bench, Outcome
from benchmarks.parallel import in_parallel
from coteach.networks.devices import claim
from coteach.networks.losses import two_temperature_loss

Task = tuple[str, str]
Loss = Callable[[Tensor, Tensor], Tensor]
"""Of scores and of labels that are ±1."""

TASKS = (("t-shirt", "trouser"), ("sneaker", "ankle-boot"))
NOISES = ("random", "small_margin", "large_margin", "instance")
# The paper gives no temperatures, penalties or size of instance noise. These are ours.
T1, T2, T_LOGISTIC = 0.1, 1.12, 1.6
PENALTIES, ITERATIONS = (1e-4, 1e-2), 60
SPOILED, INSTANCE_DEVIATION, TRUSTED = 0.1, 10, 1000
PUBLISHED = {
    "random": (96.42, 96.42, 94.09, 99.80),
    "small_margin": (98.50, 98.50, 97.35, 99.13),
    "large_margin": (96.42, 96.42, 94.09, 99.80),
}
PUBLISHED_SECONDS = (4.40, 4.57, 7.02, 7.35)


def hinge(scores_N: Tensor, signs_N: Tensor) -> Tensor:
    return (1 - signs_N * scores_N).relu()


def tempered(scores_N: Tensor, signs_N: Tensor, t1: float, t2: float) -> Tensor:
    sides_2 = torch.tensor([-1.0, 1.0])
    return two_temperature_loss(
        scores_N[:, None] * sides_2 / 2, (signs_N[:, None] == sides_2).float(), t1, t2
    )


LOSSES: dict[str, Loss] = {
    "hinge": hinge,
    "logistic": partial(tempered, t1=1, t2=1),
    "t_logistic": partial(tempered, t1=1, t2=T_LOGISTIC),
    "two_temperature": partial(tempered, t1=T1, t2=T2),
}


def fit(loss: Loss, inputs_ND: Tensor, signs_N: Tensor, penalty: float, iterations: int) -> Tensor:
    weights_D = torch.zeros(inputs_ND.shape[1], requires_grad=True)
    optimiser = torch.optim.LBFGS(
        [weights_D], max_iter=iterations, history_size=10, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        optimiser.zero_grad()
        value = loss(inputs_ND @ weights_D, signs_N).mean() + penalty / 2 * weights_D[:-1].square().sum()
        value.backward()
        return value.detach()

    optimiser.step(objective)
    return weights_D.detach()


def spoil(noise: str, inputs_ND: Tensor, signs_N: Tensor, margins_N: Tensor) -> tuple[Tensor, Tensor]:
    """Margins are those of a logistic model of the clean labels. Its own mistakes are left as they are."""
    by_margin = margins_N.argsort()[int((margins_N <= 0).sum()) :]
    orders = {"small_margin": by_margin, "large_margin": by_margin.flip(0)}
    rows = orders.get(noise, torch.randperm(len(signs_N)))[: round(SPOILED * len(signs_N))]
    inputs_ND, signs_N = inputs_ND.clone(), signs_N.clone()
    if noise == "instance":
        inputs_ND[rows, :-1] += INSTANCE_DEVIATION * torch.randn(len(rows), inputs_ND.shape[1] - 1)
    else:
        signs_N[rows] *= -1
    return inputs_ND, signs_N


def measure(fashion: Path, task: Task, seed: int, iterations: int) -> np.ndarray:
    """[noise, loss, (test accuracy, seconds of a fit)]. Clean held-out images choose the penalty."""
    claim({"CPU": 1})
    torch.manual_seed(seed)
    (inputs_ND, signs_N), test = (_read(fashion, part, task) for part in ("train", "t10k"))
    val, train = torch.randperm(len(signs_N)).tensor_split([TRUSTED])
    trusted, clean = (inputs_ND[val], signs_N[val]), (inputs_ND[train], signs_N[train])
    margins_N = clean[1] * (clean[0] @ fit(LOSSES["logistic"], *clean, PENALTIES[0], iterations))
    found = np.empty((len(NOISES), len(LOSSES), 2))
    for row, noise in enumerate(NOISES):
        spoiled = spoil(noise, *clean, margins_N)
        for column, loss in enumerate(LOSSES.values()):
            started = time.perf_counter()
            fits = [fit(loss, *spoiled, penalty, iterations) for penalty in PENALTIES]
            seconds = (time.perf_counter() - started) / len(fits)
            found[row, column] = _accuracy(max(fits, key=lambda w: _accuracy(w, *trusted)), *test), seconds
    return found


def run(bench: Bench) -> Outcome:
    jobs = product(TASKS, range(bench.seeds))
    found = np.array(
        in_parallel(
            partial(measure, bench.fashion, task, seed, bench.scaled(ITERATIONS)) for task, seed in jobs
        )
    )
    accuracies = found[..., 0].reshape(len(TASKS), bench.seeds, len(NOISES), len(LOSSES))
    seconds, names = found[..., 1].mean((0, 1)), [" against ".join(task) for task in TASKS]
    tasks = {
        name: {
            noise: dict(zip(LOSSES, row, strict=True))
            for noise, row in zip(NOISES, means.tolist(), strict=True)
        }
        for name, means in zip(names, accuracies.mean(1), strict=True)
    }
    table, plot = [["", *LOSSES]], Figure((11, 3.6), layout="constrained")
    for name, own, axes in zip(names, 100 * accuracies, plot.subplots(1, len(TASKS)), strict=True):
        for noise, means, deviations in zip(NOISES, own.mean(0), own.std(0), strict=True):
            table.append(
                [f"{name}, {noise}", *(f"{m:.1f} ± {d:.1f}" for m, d in zip(means, deviations, strict=True))]
            )
        for column, loss in enumerate(LOSSES):
            places = np.arange(len(NOISES)) + 0.12 * (column - 1.5)
            axes.errorbar(places, own.mean(0)[:, column], own.std(0)[:, column], fmt="o", label=loss)
        axes.set(title=name, xticks=range(len(NOISES)), xticklabels=NOISES, ylabel="Test accuracy, %")
    axes.legend()
    table += [[f"published, {noise}", *(f"{x:.1f}" for x in row)] for noise, row in PUBLISHED.items()]
    table += [
        [name, *(f"{x:.2f}" for x in row)]
        for name, row in (("seconds a fit", seconds), ("published", PUBLISHED_SECONDS))
    ]
    return Outcome(
        tasks[names[0]] | {"tasks": tasks, "fit_seconds": dict(zip(LOSSES, seconds.tolist(), strict=True))},
        table,
        "Test accuracy in percent. The paper does not name its classes, and its random row repeats another.",
        plot,
    )


def _read(fashion: Path, part: str, task: Task) -> tuple[Tensor, Tensor]:
    """Pixels from 0 to 1, and then a 1 for the bias."""
    images, labels = read_idx(fashion, part)
    first, second = (labels == CLASSES.index(name) for name in task)
    pixels_ND = images[first | second].reshape(-1, images[0].size) / 255
    inputs_ND = torch.tensor(np.c_[pixels_ND, np.ones(len(pixels_ND))], dtype=torch.float32)
    return inputs_ND, torch.tensor(np.where(second, 1, -1)[first | second], dtype=torch.float32)


def _accuracy(weights_D: Tensor, inputs_ND: Tensor, signs_N: Tensor) -> float:
    return float((signs_N * (inputs_ND @ weights_D) > 0).double().mean())
