"""Saying why work has not started, and giving up before the wait becomes endless."""

import time
from collections.abc import Callable

from cluster.nodes import node_resources
from cluster.sizing import Resources, TrialSize
from coteach.core.errors import RunError

# Starting workers takes some of this even where there is room.
PATIENCE_SECONDS = 60.0
SECONDS_BETWEEN_LOOKS = 5.0


class WaitMonitor:
    def __init__(self, settings: Resources, size: TrialSize, say: Callable[[str], None]) -> None:
        self._settings, self._size, self._say = settings, size, say
        self._worked_at = self._looked_at = time.monotonic()
        self._said: set[str] = set()

    def look(self, waiting: str | None, since: float, is_working: bool) -> None:
        """`waiting` names what has waited longest. `is_working` is whether anything else of ours runs."""
        now, minutes = time.monotonic(), self._settings.max_wait_minutes
        if is_working or not waiting:
            self._worked_at = now
        if not waiting or now - self._looked_at < SECONDS_BETWEEN_LOOKS:
            return
        self._looked_at = now
        if now - self._worked_at > 60 * minutes:
            raise RunError(
                f"{waiting} could not start in {minutes:g} minutes (resources.max_wait_minutes): "
                f"{self._reason()} The same command continues the run."
            )
        if now - since > PATIENCE_SECONDS and (reason := self._reason()) not in self._said:
            self._said.add(reason)
            self._say(f"  {waiting} is waiting: {reason}")

    def _reason(self) -> str:
        nodes = node_resources()
        if self._size.fits(nodes):
            cause = "the nodes that can hold it are in use, or are still starting it"
        elif self._settings.autoscaling:
            cause = (
                "the autoscaler has not added a node that can hold it (`ray status` may say why). "
                "If the cluster has a fixed size, --set resources.autoscaling=false"
            )
        else:
            cause = "the nodes that could hold it have left"
        return f"{cause}. {self._size.beside(nodes)}"
