"""What a run's teacher found about the labels, as one safetensors file."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from label_quality.noise import Verdict
from label_quality.types import Predictions
from stored_data.named_arrays import load_arrays, save_arrays
from stored_data.storage import Location

FORMAT = 1


@dataclass(frozen=True)
class TeacherAudit:
    verdict: Verdict
    """About the images of train, then those of val, and then the outliers."""
    noise_range: tuple[float, float] | None
    agreement: float
    """The share of the given labels that the teacher predicts, each without having seen it."""

    def save(self, path: Location) -> None:
        arrays: dict[str, np.ndarray] = {
            "counts": self.verdict.counts_CC,
            "suggested": self.verdict.predictions.labels,
            "of_given": self.verdict.predictions.probability_of_given_label,
            "noise_range": np.array(self.noise_range or (), np.float64),
            "agreement": np.array([self.agreement]),
        }
        if self.verdict.priorities_N is not None:
            arrays["priorities"] = self.verdict.priorities_N
        save_arrays(path, FORMAT, arrays)

    @classmethod
    def read(cls, path: Location) -> Self:
        arrays = load_arrays(path, FORMAT)
        verdict = Verdict(
            arrays["counts"], Predictions(arrays["suggested"], arrays["of_given"]), arrays.get("priorities")
        )
        return cls(verdict, tuple(arrays["noise_range"].tolist()) or None, float(arrays["agreement"][0]))
