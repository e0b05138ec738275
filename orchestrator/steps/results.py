"""A run's scores as its summary holds them: each step's, and each class's."""

from collections.abc import Sequence
from typing import get_args

from coteach.quality.metrics import Metric, class_counts, score
from coteach.quality.types import Labels
from coteach.runs.ledger import TrialRecord
from coteach.runs.summary import ClassScore, Result


def result_of(splits: dict[str, tuple[Labels | None, Labels]], trials: Sequence[TrialRecord] = ()) -> Result:
    """`splits` holds the predictions, if there are any, and the labels of val and of test."""
    scores = {
        f"{split}_{metric}": None if predicted_N is None else score(predicted_N, labels_N, metric)
        for split, (predicted_N, labels_N) in splits.items()
        for metric in get_args(Metric)
    }
    return Result.model_validate(scores | {"trials": [record.id for record in trials]})


def class_scores(predicted_N: Labels, labels_N: Labels, classes: Sequence[str]) -> dict[str, ClassScore]:
    counts = class_counts(predicted_N, labels_N, len(classes)).T.tolist()
    return {
        name: ClassScore(
            images=images,
            recall=right / images if images else None,
            precision=right / answers if answers else None,
        )
        for name, (images, answers, right) in zip(classes, counts, strict=True)
    }
