"""Running a trial so that its device does not wait for the disk or the driver."""

import math
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING

from coteach.runs.ledger import EpochResult
from trainables.specs import Reporting

if TYPE_CHECKING:
    from trainables.engine.loop import TrainingLoop, Unsaved


class _Unreported:
    """Epochs that wait for the next report. Only the last of them and the trial's best keep their weights."""

    def __init__(self, reporting: Reporting) -> None:
        self._reporting = reporting
        self._best = -math.inf if reporting.best_so_far is None else reporting.best_so_far
        self._results: list[EpochResult] = []
        self._kept: dict[str, Unsaved] = {}
        self._reported_at = time.monotonic()

    def add(self, epoch: "Unsaved") -> None:
        result = epoch.result
        # As `TrialRecord.best` will choose.
        if result.objective > self._best - self._reporting.tolerance:
            self._kept["best"] = epoch
        self._kept["last"], self._best = epoch, max(self._best, result.objective)
        self._results.append(result)

    @property
    def is_due(self) -> bool:
        has_waited = time.monotonic() - self._reported_at >= self._reporting.seconds
        return has_waited or self._results[-1].epoch in self._reporting.at_once

    def deliver(self, report: Callable[..., None]) -> None:
        results, kept = self._results, {epoch.result.epoch: epoch for epoch in self._kept.values()}
        self._results, self._kept, self._reported_at = [], {}, time.monotonic()
        for epoch in kept.values():
            epoch.save()
        if results:
            report(*results)


def run_trial(loop: "TrainingLoop", report: Callable[..., None]) -> None:
    """A thread saves and reports epochs, and reads the trial's limit, while the next one trains.

    `report` gets one `EpochResult`, or several in order.
    """
    limit_file, group = loop.spec.limit_file, loop.group
    unreported = _Unreported(loop.spec.reporting)

    def deliver(epoch: "Unsaved") -> None:
        if group.leads:
            unreported.add(epoch)
            if unreported.is_due:
                unreported.deliver(report)
            if limit_file.exists():
                loop.epochs = int(limit_file.read_bytes())

    delivery: Future[None] | None = None
    with ThreadPoolExecutor(1) as courier:
        try:
            for epoch in loop.unsaved_epochs():
                if delivery:
                    delivery.result()
                if epoch.result.epoch <= loop.epochs:
                    delivery = courier.submit(deliver, epoch)
                # Workers must all learn of a limit between the same two steps.
                if delivery and group.size > 1:
                    delivery.result()
                    loop.epochs = group.agree(loop.epochs)
        finally:
            if delivery:
                delivery.result()
            unreported.deliver(report)
