"""Which given labels the final model doubts, and what share of them is probably wrong."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trainables.files import write_atomically
from trainables.shards import Split
from trainables.specs import Predictions

Labels = NDArray[np.int64]

EM_ROUNDS = 50
# A spreadsheet runs a cell that starts with one of these. The apostrophe is here so that the escape,
# which is a leading apostrophe, can always be undone.
ESCAPED_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n", "'")


def escape_cell(text: str) -> str:
    return f"'{text}" if text.startswith(ESCAPED_STARTS) else text


def write_label_issues(path: Path, train: Split, classes: Sequence[str], predictions: Predictions) -> int:
    """Every training image, most suspect first. Returns how many are flagged."""
    scores = 1 - predictions.probability_of_given_label
    flagged = predictions.labels != train.labels
    ids, names = train.index["id"].to_pylist(), [escape_cell(name) for name in classes]
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow(["id", "given_label", "suggested_label", "score", "flagged"])
    for row in np.argsort(predictions.probability_of_given_label, kind="stable"):
        given, suggested = names[train.labels[row]], names[predictions.labels[row]]
        table.writerow(
            [escape_cell(ids[row]), given, suggested, f"{scores[row]:.6f}", str(flagged[row]).lower()]
        )
    write_atomically(path, text.getvalue().encode())
    return int(flagged.sum())


def estimate_noise_rate(
    given: Labels, predicted: Labels, val_labels: Labels, val_predicted: Labels, classes: int
) -> float:
    """The share of wrong given labels: the model's disagreement with them, less its own errors.

    The validation split gives P(predicted | true). Taking predictions and given labels as independent
    once the true class is known, EM finds the P(true, given) that best explains P(predicted, given).
    """
    observed = _pair_counts(predicted, given, classes) / len(given)
    # One pseudo-image a class, nearly all of it correct, stands in for classes that validation lacks.
    confusion = _pair_counts(val_predicted, val_labels, classes) + np.eye(classes) + 0.01 / classes
    confusion /= confusion.sum(0)
    joint = observed.copy()
    for _ in range(EM_ROUNDS):
        joint *= confusion.T @ (observed / (confusion @ joint).clip(min=1e-300))
    return float(np.clip(1 - np.trace(joint), 0, 1))


def _pair_counts(rows: Labels, columns: Labels, classes: int) -> NDArray[np.int64]:
    return np.bincount(rows * classes + columns, minlength=classes**2).reshape(classes, classes)
