"""cleanlab over a fine-tuned timm network: cross-validate, drop what its default filter flags, train again.

Every network also learns the trusted images.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import torch

from benchmarks.special_fields.plain_fine_tuning import Pictures, PlainFineTuning
from benchmarks.special_fields.sets import SPLITS
from coteach.quality.sampling import fold_rows

# With more epochs, the folds' networks learn the wrong labels by heart.
FOLDS, FOLD_EPOCHS, SIDE = 4, 8, 96


def run_cleanlab(folder: Path, epochs: int, seed: int, name: str, turn: float) -> tuple[float, np.ndarray]:
    """The test accuracy, and which training images it flagged."""
    from cleanlab.filter import find_label_issues

    torch.manual_seed(seed)
    train, val, test = (pd.read_csv(folder / f"{split}.csv", dtype=str) for split in SPLITS)
    classes, labels_N = np.unique(pd.concat([train, val])["label"], return_inverse=True)
    files_N, given_N = np.r_[train["image"], val["image"]], labels_N[: len(train)]

    def fitted(left_out: np.ndarray, epochs: int) -> PlainFineTuning:
        rows = np.setdiff1d(np.arange(len(labels_N)), left_out)
        loop = PlainFineTuning(
            name, len(classes), Pictures(files_N[rows], labels_N[rows], SIDE, turn), epochs
        )
        for _ in range(epochs):
            loop.train_epoch()
        return loop

    def predicted(loop: PlainFineTuning, files: np.ndarray) -> np.ndarray:
        return loop.probabilities(Pictures(files, np.zeros(len(files)), SIDE, None))

    folds = [fold_rows(given_N, fold, FOLDS) for fold in range(FOLDS)]
    of_folds = [predicted(fitted(rows, FOLD_EPOCHS), files_N[rows]) for rows in folds]
    probabilities_NC = np.concatenate(of_folds)[np.concatenate(folds).argsort()].astype(np.float64)
    is_flagged_N = find_label_issues(given_N, probabilities_NC, n_jobs=1)
    final = fitted(np.flatnonzero(is_flagged_N), epochs)
    answers_N = classes[predicted(final, test["image"].to_numpy()).argmax(1)]
    return float((answers_N == test["label"]).mean()), is_flagged_N
