"""What a run's teacher found about the labels, as one safetensors file."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from coteach.core.named_arrays import load_arrays, save_arrays
from coteach.core.storage import Location
from coteach.quality.label_audit import SURE_PRIORITY, Verdict
from coteach.quality.noise_range import NoiseRange
from coteach.quality.types import Predictions

FORMAT = 2


@dataclass(frozen=True)
class TeacherAudit:
    verdict: Verdict
    """About the images of train, then those of val, and then the outliers."""
    agreement: float
    """The share of the given labels that the teacher predicts, each without having seen it."""

    def save(self, path: Location) -> None:
        arrays: dict[str, np.ndarray] = {
            "counts": self.verdict.counts_CC,
            "suggested": self.verdict.predictions.labels,
            "of_given": self.verdict.predictions.probability_of_given_label,
            "priorities": self.verdict.priorities_N,
            "is_sure": self.verdict.is_sure_N,
            "interval": np.array(self.verdict.noise_range or (), np.float64),
            "agreement": np.array([self.agreement]),
        }
        save_arrays(path, FORMAT, arrays)

    @classmethod
    def read(cls, path: Location) -> Self:
        """Format 1 has no interval, but only a rule of thumb, and does not say which changes are sure."""
        arrays = load_arrays(path, FORMAT)
        predictions, priorities_N = Predictions(arrays["suggested"], arrays["of_given"]), arrays["priorities"]
        is_sure_N, ends = arrays.get("is_sure", priorities_N < SURE_PRIORITY), arrays.get("interval", ())
        bounds = NoiseRange(*map(float, ends)) if len(ends) else None
        return cls(
            Verdict(arrays["counts"], predictions, priorities_N, is_sure_N, bounds),
            float(arrays["agreement"][0]),
        )
