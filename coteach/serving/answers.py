"""A model's answer about one image, and the table that `predict` makes of many."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, Self

from coteach.core.errors import InputError
from coteach.serving.package import NO_OUTLIER_SCORES, Settings

Cell = str | float | bool | None


class Answer(NamedTuple):
    """For one image: its likeliest classes, best first, or why it has none."""

    id: str
    labels: Sequence[str] = ()
    confidences: Sequence[float] = ()
    error: str | None = None
    outlier_score: float | None = None

    @property
    def is_outlier(self) -> bool | None:
        return None if self.outlier_score is None else self.outlier_score > 0.5


@dataclass(frozen=True)
class AnswerTable:
    top_k: int
    outliers: bool
    least_confidence: float | None
    """Set if the table has the column `abstain`."""

    @classmethod
    def of(cls, model: Settings, top_k: int, outliers: bool | None, precision: float | None) -> Self:
        """Refuses what the model cannot give."""
        if top_k < 1:
            raise InputError(f"top_k must be 1 or more, not {top_k}.")
        if outliers and not model.finds_outliers:
            raise InputError(NO_OUTLIER_SCORES)
        least = None if precision is None else model.least_confidence(precision)
        return cls(min(top_k, len(model.classes)), model.finds_outliers and outliers is not False, least)

    @property
    def columns(self) -> dict[str, type]:
        columns: dict[str, type] = {"id": str, "label": str, "confidence": float}
        for rank in range(2, self.top_k + 1):
            columns |= {f"label_{rank}": str, f"confidence_{rank}": float}
        columns |= {"error": str} | ({"is_outlier": bool, "outlier_score": float} if self.outliers else {})
        return columns | ({} if self.least_confidence is None else {"abstain": bool})

    def abstains(self, answer: Answer) -> bool:
        return bool(answer.error) or answer.confidences[0] < (self.least_confidence or 0)

    def row(self, answer: Answer) -> list[Cell]:
        ranks = chain.from_iterable(zip(answer.labels, answer.confidences, strict=True))
        marks = [answer.is_outlier, answer.outlier_score] * self.outliers
        marks += [] if self.least_confidence is None else [self.abstains(answer)]
        return [answer.id, *([None] * 2 * self.top_k if answer.error else ranks), answer.error, *marks]
