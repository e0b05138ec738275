"""What is believed about every image of a review: at first by its audit, and then by each new teacher."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from coteach.audit.label_issues import COLUMNS
from coteach.core.files import FormatError
from coteach.core.spreadsheet import read_own_csv
from coteach.core.storage import Location
from coteach.quality.label_audit import SURE_PRIORITY, Verdict
from coteach.quality.noise import Beliefs, Labels, Mask
from coteach.quality.types import Predictions


@dataclass(frozen=True)
class Outlook:
    posterior: Beliefs
    suggested_N: Labels
    """What a reviewer is offered: for a flagged image the likeliest other class, and else its own label."""
    priorities_N: NDArray[np.float32]
    """The probability that the likelier of the suggestion and the given label is wrong."""
    is_sure_N: Mask
    """Whether the suggestion may be taken with no review."""

    @classmethod
    def of(cls, posterior: Beliefs, verdict: Verdict) -> Self:
        return cls(posterior, verdict.predictions.labels, verdict.priorities_N, verdict.is_sure_N)

    @classmethod
    def from_label_issues(
        cls, file: Location, ids: list[str], given_N: Labels, classes: tuple[str, ...]
    ) -> Self:
        """An image that the file lacks, or has with another label, is in even doubt."""
        numbers = {name: number for number, name in enumerate(classes)}
        try:
            known = {(cells[0], cells[1]): _Issue.of(cells) for cells in read_own_csv(file)}
        except (IndexError, ValueError):
            raise FormatError(
                f"{file} has been edited. Repeat the audit, or restore it from the MLflow run."
            ) from None
        given = [classes[number] for number in given_N.tolist()]
        issues = (known.get(key, _Issue(key[1], 0.5, 0.5, False)) for key in zip(ids, given, strict=True))
        others, doubts, priorities, is_sure = zip(*issues, strict=True)
        others_N = np.array([numbers.get(name, own) for name, own in zip(others, given_N, strict=True)])
        predictions = Predictions(others_N, 1 - np.array(doubts, np.float32))
        verdict = Verdict(np.empty((0, 0)), predictions, np.array(priorities, np.float32), np.array(is_sure))
        return cls.of(verdict.as_beliefs(given_N), verdict)


class _Issue(NamedTuple):
    other: str
    doubt: float
    priority: float
    is_sure: bool

    @classmethod
    def of(cls, cells: Sequence[str]) -> Self:
        """From a row of `label_issues.csv`. Those of earlier releases lack the later columns."""
        row = dict(zip(COLUMNS, cells, strict=False))
        doubt, suggested = float(cells[3]), row["suggested_label"]
        priority = float(row.get("review_priority", min(doubt, 1 - doubt)))
        is_sure = suggested != row["given_label"] and ("alternative_label" in row or priority < SURE_PRIORITY)
        return cls(row.get("alternative_label", suggested), doubt, priority, is_sure)
