"""The compression paper's Theorems 1 and 3, measured on Fashion-MNIST with 40% of the labels wrong.

Suffixes give shapes: S draws of the mask, N images, C classes.
"""

from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from benchmarks.papers.networks import features_of, prepared_fashion, supervised, train
from benchmarks.papers.study import Bench, Outcome
from benchmarks.parallel import in_parallel
from coteach.data.image_table import ImageTable
from coteach.data.prepared import PreparedData, Split
from coteach.networks.members import Member
from coteach.quality import synthetic_noise
from trainables.specs import CoTeaching

MASKS: dict[str, dict[str, Any]] = {
    "plain": {},
    "dropout": {"compression": "dropout", "p": 0.5},
    "nested": {"compression": "nested", "sigma": 25},
}
STAGES = ("stage_one", "taught", "co_teaching")
COLUMNS = {
    "bias": "Bias",
    "variance": "Variance",
    "kept_bias": "Bias where kept",
    "kept_variance": "Variance where kept",
    "test_accuracy": "Test accuracy",
    "mean_normaliser": "C₁",
}
NOISE, EPOCHS, CO_TEACHING_EPOCHS, DRAWS, IMAGES = 0.4, 20, 3, 64, 2000


class Terms(NamedTuple):
    """Means over the images, in nats. Theorem 1: risk = bias + variance + entropy."""

    risk: float
    bias: float
    variance: float
    entropy: float


def decompose(p_NC: Tensor, log_q_SNC: Tensor) -> Terms:
    """Each by its own definition. The average model is the normalised geometric mean of the draws."""
    log_mean_NC = log_q_SNC.mean(0).log_softmax(-1)
    negative_entropy_NC = torch.xlogy(p_NC, p_NC)
    terms = (
        -p_NC * log_q_SNC,
        negative_entropy_NC - p_NC * log_mean_NC,
        log_mean_NC.exp() * (log_mean_NC - log_q_SNC),
        -negative_entropy_NC,
    )
    return Terms(*(float(term.sum(-1).mean()) for term in terms))


def taught(log_q_SNC: Tensor, teacher_NC: Tensor) -> tuple[Tensor, Tensor]:
    """Theorem 3's decoder, q^teacher / C₁, in logarithms. And C₁."""
    raised_SNC = teacher_NC * log_q_SNC
    return raised_SNC.log_softmax(-1), raised_SNC.logsumexp(-1).exp()


@torch.no_grad()
def draw(member: Member, split: Split, rows: np.ndarray) -> Tensor:
    features_NK, mask = features_of(member, split, rows), member.mask.train()
    return torch.stack([member.head(mask(features_NK)) for _ in range(DRAWS)]).double().log_softmax(-1)


@torch.no_grad()
def measure(data: PreparedData, name: str, seed: int, bench: Bench) -> dict[str, dict[str, float]]:
    """On training images, with their given labels as p(y|x): there a low bias means memorised noise."""
    truth_N, classes = data.split("train").labels, len(data.manifest.classes)
    labels, *files = (data.folder / f"{name}-{seed}-{part}" for part in ("labels", "first", "second"))
    noisy_N = synthetic_noise.symmetric(truth_N, classes, NOISE, np.random.default_rng(seed))
    table = ImageTable.of_prepared(data)
    replace(table, labels_N=np.r_[noisy_N, table.labels_N[len(noisy_N) :]]).save(labels)
    with torch.enable_grad():
        settings = supervised(data, **MASKS[name]) | {"epochs": bench.scaled(EPOCHS)}
        pair = [train(data, labels, **settings, seed=2 * seed + number) for number in range(2)]
        for checkpoint, file in zip(pair, files, strict=True):
            checkpoint.save(file)
        method, epochs = CoTeaching(checkpoints=files, forget_rate=NOISE), bench.scaled(CO_TEACHING_EPOCHS)
        tuned = train(
            data, method=method, table=labels, seed=seed, epochs=epochs, learning_rate=4e-3
        ).members()[0]

    (student,), (teacher,) = (checkpoint.members() for checkpoint in pair)
    noisy, test = data.split("train").take(np.arange(len(noisy_N)), noisy_N), data.split("test")
    rows = np.random.default_rng(0).permutation(len(noisy))[:IMAGES]
    p_NC, log_q_SNC = torch.eye(classes).double()[noisy.labels[rows]], draw(student, noisy, rows)
    teacher_NC = teacher.probabilities(features_of(teacher, noisy, rows))
    log_taught_SNC, normalisers_SN = taught(log_q_SNC, teacher_NC)
    kept = (teacher_NC * p_NC).sum(1).topk(round((1 - NOISE) * len(rows))).indices

    def terms(log_SNC: Tensor) -> dict[str, float]:
        """Theorem 3 is about the images that the teacher would keep."""
        of_kept = decompose(p_NC[kept], log_SNC[:, kept])
        return decompose(p_NC, log_SNC)._asdict() | {
            "kept_bias": of_kept.bias,
            "kept_variance": of_kept.variance,
        }

    def accuracy(member: Member) -> dict[str, float]:
        predicted_N = member.probabilities(features_of(member, test)).argmax(1).numpy()
        return {"test_accuracy": float((predicted_N == test.labels).mean())}

    return {
        "stage_one": terms(log_q_SNC) | accuracy(student),
        "taught": terms(log_taught_SNC) | {"mean_normaliser": float(normalisers_SN.mean())},
        "co_teaching": terms(draw(tuned, noisy, rows)) | accuracy(tuned),
    }


def run(bench: Bench) -> Outcome:
    with prepared_fashion(bench) as data:
        jobs = list(product(MASKS, range(bench.seeds)))
        found = dict(
            zip(
                jobs,
                in_parallel(partial(measure, data, name, seed, bench) for name, seed in jobs),
                strict=True,
            )
        )
    figures = {
        name: {
            stage: {
                key: float(np.mean([found[name, seed][stage][key] for seed in range(bench.seeds)]))
                for key in terms
            }
            for stage, terms in found[name, 0].items()
        }
        for name in MASKS
    }
    table = [["", *COLUMNS.values()]]
    for name, stage in product(MASKS, STAGES):
        own = figures[name][stage]
        table.append([f"{name}, {stage}", *(f"{own[key]:z.3f}" if key in own else "" for key in COLUMNS)])
    plot = Figure((10, 6), layout="constrained")
    for term, axes in zip(COLUMNS, plot.subplots(2, 2).flat, strict=False):
        for place, stage in enumerate(STAGES):
            heights = [figures[name][stage][term] for name in MASKS]
            axes.bar(np.arange(len(MASKS)) + 0.27 * (place - 1), heights, 0.25, label=stage)
        axes.set(title=f"{COLUMNS[term]}, nats", xticks=range(len(MASKS)), xticklabels=list(MASKS))
    axes.legend()
    note = "Against the training images' given labels. `taught` is Theorem 3's formula. None is published."
    return Outcome(figures, table, note, plot)
