"""What a run's teacher found about the labels, as one safetensors file."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from label_quality.noise import Verdict
from label_quality.types import Predictions
from stored_data.files import RUN_AGAIN, DamagedError, migrated, write_atomically
from stored_data.storage import Location

FORMAT = 1


@dataclass(frozen=True)
class TeacherAudit:
    verdict: Verdict
    """About the images of train, and then those of val."""
    noise_range: tuple[float, float] | None
    agreement: float
    """The share of the given labels that the teacher predicts, each without having seen it."""

    def save(self, path: Location) -> None:
        arrays = {
            "format": np.array([FORMAT]),
            "counts": self.verdict.counts_CC,
            "suggested": self.verdict.predictions.labels,
            "of_given": self.verdict.predictions.probability_of_given_label,
            "noise_range": np.array(self.noise_range or (), np.float64),
            "agreement": np.array([self.agreement]),
        }
        write_atomically(path, safetensors.numpy.save(arrays))

    @classmethod
    def read(cls, path: Location) -> Self:
        try:
            arrays = safetensors.numpy.load(path.read_bytes())
        except SafetensorError as error:
            raise DamagedError.of(path, error, RUN_AGAIN) from None
        arrays = migrated(arrays, int(arrays["format"][0]), FORMAT, {}, path)
        verdict = Verdict(arrays["counts"], Predictions(arrays["suggested"], arrays["of_given"]))
        return cls(verdict, tuple(arrays["noise_range"].tolist()) or None, float(arrays["agreement"][0]))
