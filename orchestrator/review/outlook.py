"""What is believed about every image of a review: at first by its audit, and then by each new teacher."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from label_quality.noise import Beliefs, Labels, Verdict
from label_quality.types import Predictions
from stored_data.files import FormatError
from stored_data.spreadsheet import read_own_csv
from stored_data.storage import Location


@dataclass(frozen=True)
class Outlook:
    posterior: Beliefs
    suggested_N: Labels
    priorities_N: NDArray[np.float32]
    """The probability that the suggestion is wrong."""

    @classmethod
    def of(cls, posterior: Beliefs, verdict: Verdict) -> Self:
        assert verdict.priorities_N is not None
        return cls(posterior, verdict.predictions.labels, verdict.priorities_N)

    @classmethod
    def from_label_issues(
        cls, file: Location, ids: list[str], given_N: Labels, classes: tuple[str, ...]
    ) -> Self:
        """An image that the file lacks, or has with another label, is in even doubt."""
        numbers = {name: number for number, name in enumerate(classes)}
        try:
            known = {
                (id, numbers.get(given)): (numbers.get(new), float(score), more)
                for id, given, new, score, _, *more in read_own_csv(file)
            }
            rows = [known.get(key, (None, 0.5, [])) for key in zip(ids, given_N.tolist(), strict=True)]
            suggested_N = np.array(
                [given if row[0] is None else row[0] for row, given in zip(rows, given_N, strict=True)]
            )
            doubts_N = np.array([row[1] for row in rows], np.float32)
            # The first release's file has no priorities.
            priorities_N = np.array(
                [float(more[3]) if more else min(x, 1 - x) for _, x, more in rows], np.float32
            )
        except (IndexError, ValueError):
            raise FormatError(
                f"{file} has been edited. Repeat the audit, or restore it from the MLflow run."
            ) from None
        verdict = Verdict(np.empty((0, 0)), Predictions(suggested_N, 1 - doubts_N), priorities_N)
        return cls.of(verdict.as_beliefs(given_N), verdict)
