"""Running a trial so that its device does not wait for the disk, the driver or another trial's start."""

import os
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from threading import Timer

from filelock import FileLock

from trainables.engine.loop import TrainingLoop, Unsaved
from trainables.specs import EpochResult

# About what Ray Train takes to end one trial and start the next.
HEAD_START_SECONDS = 20


def run_trial(loop: TrainingLoop, report: Callable[[EpochResult], None]) -> None:
    """A thread saves and reports each epoch, and reads the trial's limit, while the next one trains."""
    limit_file, team = loop.spec.limit_file, loop.team

    def deliver(epoch: Unsaved) -> None:
        if team.leads:
            epoch.save()
            report(epoch.result)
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
                if (
                    delivery and team.size > 1
                ):  # Workers must all learn of a limit between the same two steps.
                    delivery.result()
                    loop.epochs = team.agree(loop.epochs)
        finally:
            if delivery:
                delivery.result()


@contextmanager
def head_start(device_id: str, seconds: float = HEAD_START_SECONDS) -> Iterator[None]:
    """No other trial on this device enters until this one has trained for so long, or has ended.

    Equal trials that began together would also end together, and leave the device idle while both of their
    successors start.
    """
    name = f"coteach-{os.getuid()}-{device_id}.lock"
    with FileLock(Path(tempfile.gettempdir(), name), thread_local=False) as lock:
        timer = Timer(seconds, lock.release)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()
