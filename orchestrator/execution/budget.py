"""Dividing `--time-budget`, which counts from the start of this command, among the steps."""

import math
import statistics
import time
from collections.abc import Sequence

# Of the training time that is left when each step starts. What one does not use goes to the later ones.
SHARE_OF_A_SEARCH_ON_A_SUBSET = 0.45
SHARES = {"baseline": 0.2, "stage_one": 0.75, "refit": 0.55, "stage_two": 1.0}
SHARES_WITH_AN_AUDIT = SHARES | {"stage_one": 0.6, "refit": 0.4, "stage_two": 0.4}
SHARES_WITH_RELABELLING = {
    **{"baseline": 0.12, "stage_one": 0.4, "subset": 0.25, "refit": 0.25, "stage_two": 0.15},
    **{"relabel": 0.55, "last_relabel": 0.65},
}
# For the last steps: starting their tasks, the export, the registry and the report. Scoring comes on top.
SECONDS_TO_FINISH = 30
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


def time_share(step: str, relabels: bool, audits: bool) -> float:
    """`subset` is stage one's search on a subset, and `last_relabel` a round that no other can follow."""
    if step == "last_relabel" and not audits:
        return 1
    shares = SHARES_WITH_RELABELLING if relabels else SHARES_WITH_AN_AUDIT if audits else SHARES
    return ({"subset": SHARE_OF_A_SEARCH_ON_A_SUBSET} | shares)[step]


def epochs_that_fit(seconds_left: float, epoch_seconds: Sequence[float], planned: int) -> int:
    """The length, in epochs, that a trial with these epochs behind it can reach."""
    done = len(epoch_seconds)
    if done == 1:  # The first epoch also warms up, so it only shows whether there is time for a second.
        return planned if epoch_seconds[0] <= seconds_left else 1
    more = max(0, seconds_left) / statistics.median_low(epoch_seconds[-RECENT_EPOCHS:])
    return int(min(planned, done + more))
