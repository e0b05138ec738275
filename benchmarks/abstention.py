"""How often the promise of `predict --precision` holds, over many draws of the trusted images.

    python -m benchmarks.abstention CIFAR10N CIFAR100N

The model is the teacher of the crowd's labels. Each draw takes its trusted images from the test split, with
replacement, so a threshold's true precision is exactly that on the whole split.
"""

from contextlib import suppress
from itertools import product
from pathlib import Path

import numpy as np
import typer

import coteach
from benchmarks.accuracy.embeddings import EMBEDDING_CASES
from coteach.quality.abstention import fit_abstention

TRUSTED, PRECISIONS = (200, 1000), (0.9, 0.95, 0.98)


def main(cifar10n: Path, cifar100n: Path, draws: int = 500) -> None:
    for name, folder in ("cifar10n-worst", cifar10n), ("cifar100n-0", cifar100n):
        problem, random = EMBEDDING_CASES[name].problem(folder, 0), np.random.default_rng(0)
        found = coteach.audit(problem.train_ND, problem.given_N)
        confidences_N = found.predict_proba(problem.test_ND).max(1)
        is_right_N = found.predict(problem.test_ND) == problem.test_N
        fits = {
            count: [
                fit_abstention(confidences_N[rows], is_right_N[rows])
                for rows in random.integers(len(is_right_N), size=(draws, count))
            ]
            for count in TRUSTED
        }
        for count, precision in product(TRUSTED, PRECISIONS):
            answered = []
            for fit in fits[count]:
                with suppress(ValueError):
                    answered.append(confidences_N >= fit.threshold(precision))
            broken = sum(is_right_N[rows].mean() < precision for rows in answered)
            share = np.mean(answered) if answered else 0
            print(
                f"{name}, {count} trusted, {precision}: "
                f"promised in {len(answered) / draws:.0%} of the draws, "
                f"broken in {broken / draws:.1%}. It then answers {share:.0%} of the images."
            )


if __name__ == "__main__":
    typer.run(main)
