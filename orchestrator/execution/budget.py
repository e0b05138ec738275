"""Dividing `--time-budget`, which counts from the start of this command, among the steps."""

import math
import statistics
import time
from collections.abc import Sequence

# For the last steps: starting their tasks, the export, the registry and the report. Scoring comes on top.
SECONDS_TO_FINISH = 20
MAX_RESERVED_SHARE = 0.4
RECENT_EPOCHS = 5


class Budget:
    """Times are those of `time.monotonic`."""

    def __init__(self, seconds: float | None = None) -> None:
        self._seconds = seconds or math.inf
        self._ends = time.monotonic() + self._seconds
        self.reserve(0)

    def reserve(self, scoring_seconds: float) -> None:
        self._reserved = min(SECONDS_TO_FINISH + scoring_seconds, MAX_RESERVED_SHARE * self._seconds)

    def deadline(self, share: float) -> float:
        now = time.monotonic()
        return now + share * (self._ends - self._reserved - now)

    @property
    def is_spent(self) -> bool:
        return self.deadline(1) <= time.monotonic()

    @property
    def overrun(self) -> float:
        return max(0, time.monotonic() - self._ends)


def epochs_that_fit(seconds_left: float, epoch_seconds: Sequence[float], planned: int) -> int:
    """The length, in epochs, that a trial with these epochs behind it can reach."""
    done = len(epoch_seconds)
    if done == 1:  # The first epoch also warms up, so it only shows whether there is time for a second.
        return planned if epoch_seconds[0] <= seconds_left else 1
    more = max(0, seconds_left) / statistics.median_low(epoch_seconds[-RECENT_EPOCHS:])
    return int(min(planned, done + more))
