"""The compression paper's Figure 5, on Fashion-MNIST: how much each channel says about the label."""

from functools import partial
from itertools import product
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import spearmanr
from sklearn.metrics import mutual_info_score

from benchmarks.papers.networks import features_of, prepared_fashion, supervised, train
from benchmarks.papers.study import Bench, Outcome
from benchmarks.parallel import in_parallel
from coteach.data.prepared import PreparedData

MASKS: dict[str, dict[str, Any]] = {"plain": {}, "nested": {"compression": "nested", "sigma": 25}}
EPOCHS, BINS, ENDS = 8, 16, 10


def information(values_N: np.ndarray, labels_N: np.ndarray) -> float:
    """In nats, from bins of equal counts. By chance alone, 10,000 images in ten classes give under 0.01."""
    edges = np.unique(np.quantile(values_N, np.linspace(0, 1, BINS + 1)[1:-1]))
    return float(mutual_info_score(labels_N, np.digitize(values_N, edges, right=True)))


def measure(data: PreparedData, mask: dict[str, Any], seed: int, epochs: int) -> list[float]:
    (member,) = train(data, **supervised(data, **mask), seed=seed, epochs=epochs).members()
    test = data.split("test")
    return [information(values_N, test.labels) for values_N in features_of(member, test).numpy().T]


def run(bench: Bench) -> Outcome:
    with prepared_fashion(bench) as data:
        jobs = product(MASKS.values(), range(bench.seeds))
        found = np.array(
            in_parallel(partial(measure, data, mask, seed, bench.scaled(EPOCHS)) for mask, seed in jobs)
        )
    plot, figures = Figure((8, 3.6), layout="constrained"), {}
    table, axes = [["", f"First {ENDS}", f"Last {ENDS}", "Rank correlation with position"]], plot.subplots()
    for name, nats_SK in zip(MASKS, found.reshape(len(MASKS), bench.seeds, -1), strict=True):
        means_K, channels_K = nats_SK.mean(0), np.arange(nats_SK.shape[1]) + 1
        own = {
            "first": means_K[:ENDS].mean(),
            "last": means_K[-ENDS:].mean(),
            "rank_correlation": spearmanr(channels_K, means_K).statistic,
        }
        figures[name] = own | {"channels": means_K.round(4).tolist()}
        table.append([name, *(f"{value:.2f}" for value in own.values())])
        axes.plot(channels_K, means_K, label=name)
        axes.fill_between(channels_K, nats_SK.min(0), nats_SK.max(0), alpha=0.2)
    axes.set(xlabel="Channel", ylabel="Mutual information, nats", title="Mean and range over seeds")
    axes.legend()
    return Outcome(
        figures, table, "Nats, on the test images. The paper shows only curves, on CIFAR-10.", plot
    )
