"""Fitting the teacher again while a person reviews. It runs in another process, so the page never waits."""

import os
import threading
from collections.abc import Callable
from functools import partial

from joblib import cpu_count
from joblib.externals.loky import ProcessPoolExecutor

from coteach.core.errors import root_cause
from coteach.core.executor import Job
from coteach.core.terminal import Terminal
from coteach.quality.teacher import TeacherAudit
from coteach.review.session import Session

# Up to this many images times classes, a fit takes seconds, and the page opens only after the first.
MAX_SIZE_TO_WAIT_FOR = 3_000_000
SECONDS_BETWEEN_LOOKS, IDLE_SECONDS = 1.0, 60


def fit(job: Job[TeacherAudit]) -> TeacherAudit:
    return job({"CPU": cpu_count()})


class Refitter:
    def __init__(self, session: Session, lock: threading.Lock, terminal: Terminal) -> None:
        self._session, self._lock, self._terminal = session, lock, terminal
        self.learnt = 0
        """How many decisions the last teacher had."""
        self.problem: str | None = None
        self._version: int | None = None
        self._stopped = threading.Event()
        self._pool = ProcessPoolExecutor(1, timeout=IDLE_SECONDS, initializer=partial(os.nice, 10))
        self._thread = threading.Thread(target=self._keep_fitting, daemon=True)

    def start(self) -> None:
        if len(self._session.ids) * len(self._session.classes) <= MAX_SIZE_TO_WAIT_FOR:
            self._catch_up(fit)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._pool.shutdown(kill_workers=True)

    def _keep_fitting(self) -> None:
        try:
            while not self._stopped.wait(SECONDS_BETWEEN_LOOKS):
                self._catch_up(lambda job: self._pool.submit(fit, job).result())
        except Exception as error:  # The review can go on with the queue that it has.
            if not self._stopped.is_set():
                self.problem = (
                    "The model could not learn the decisions, so the queue stays as it is: "
                    f"{root_cause(error)}"
                )
                self._terminal.warn(self.problem)

    def _catch_up(self, fitted: Callable[[Job[TeacherAudit]], TeacherAudit]) -> None:
        """The very first teacher hears no decision, as the noise rate needs doubts from before them."""
        session = self._session
        if self._version is None:
            before = fitted(session.audit_job(with_decisions=False))
            with self._lock:
                session.adopt(before, heard=None)
                self._version = -1 if session.choices else session.version
        with self._lock:
            if self._version == session.version:
                return
            job, version, heard = session.audit_job(), session.version, list(session.choices)
        audit = fitted(job)
        with self._lock:
            session.adopt(audit, heard)
            self._version, self.learnt = version, len(heard)
