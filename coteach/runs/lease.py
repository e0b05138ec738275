"""One driver a run folder, on a disk or on S3.

A driver writes a file of its own into `.claims`, and goes on only if it then sees no other there. Storage
shows a finished write to every later listing, so two drivers can never both go on.

While it lives, a driver renews that file, and holds a lock of the same name in its machine's temporary
folder. A free lock shows at once that it is dead. From another machine, only a lease without renewal does.
"""

import os
import socket
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from coteach.core.background import every
from coteach.core.errors import InputError, RunError
from coteach.core.files import Stored
from coteach.core.storage import Location, files_in

FORMAT = 1
LEASE_SECONDS, SECONDS_BETWEEN_RENEWALS = 60.0, 5.0
# A lease is timed by the clock of whoever watches it. Another machine's clock is trusted only this far.
MAX_CLOCK_SKEW = 600


class Lease(Stored):
    remedy = "Delete it, if no driver is at work on that run."

    format: int = FORMAT
    holder: str
    renewed_at: float


class Claim:
    def __init__(self, file: Location) -> None:
        self.file = file
        self._renewing = threading.Lock()
        self.is_lost = False
        self._write()

    def renew(self) -> None:
        with self._renewing:
            self.is_lost = self.is_lost or not self.file.exists()
            if not self.is_lost:
                self._write()

    def check(self) -> None:
        """Call before a write. A driver that was suspended or cut off may have been replaced."""
        if time.time() - self._renewed_at > LEASE_SECONDS / 2:
            self.renew()
        if self.is_lost:
            raise RunError("another driver has taken this run over, as this one had fallen silent.")

    def _write(self) -> None:
        now = time.time()
        Lease(holder=f"process {os.getpid()} on {socket.gethostname()}", renewed_at=now).save(self.file)
        self._renewed_at = now


@contextmanager
def claiming(folder: Location, say: Callable[[str], None]) -> Iterator[Claim]:
    mine = folder / ".claims" / f"{uuid.uuid4().hex}.json"
    for file in _claims(folder):
        with suppress(FileNotFoundError):  # Its driver has just left.
            if _is_alive(file, say):
                raise _taken(folder, Lease.read(file).holder)
        file.unlink(missing_ok=True)
    try:
        with FileLock(_lock_file(mine)):
            claim = Claim(mine)
            if _claims(folder) != [mine]:
                raise _taken(folder, "one that started at the same moment")
            with every(SECONDS_BETWEEN_RENEWALS, claim.renew):
                yield claim
    finally:
        with suppress(OSError):  # Failing that, the lock that stays behind shows that the claim is dead.
            mine.unlink(missing_ok=True)
            _lock_file(mine).unlink(missing_ok=True)


def live_holder(folder: Location) -> str | None:
    """The driver at work, if any. One that died on another machine counts until its lease ends."""
    for file in _claims(folder):
        with suppress(FileNotFoundError):
            lease = Lease.read(file)
            if (
                _is_locked(file)
                if _lock_file(file).exists()
                else time.time() - lease.renewed_at < LEASE_SECONDS
            ):
                return lease.holder
    return None


def _claims(folder: Location) -> list[Location]:
    return [file for file in files_in(folder / ".claims") if file.name.endswith(".json")]


def _lock_file(claim: Location) -> Path:
    return Path(tempfile.gettempdir(), f"coteach-{claim.name.removesuffix('.json')}.lock")


def _is_locked(claim: Location) -> bool:
    try:
        FileLock(_lock_file(claim)).acquire(blocking=False).lock.release()
    except Timeout:
        return True
    return False


def _is_alive(file: Location, say: Callable[[str], None]) -> bool:
    if _lock_file(file).exists():
        if _is_locked(file):
            return True
        _lock_file(file).unlink(missing_ok=True)
        return False
    lease = Lease.read(file)
    if time.time() - lease.renewed_at > LEASE_SECONDS + MAX_CLOCK_SKEW:
        return False
    say(f"This run is claimed by {lease.holder}. Waiting up to {LEASE_SECONDS:g} s to see if that is dead.")
    expires = time.monotonic() + LEASE_SECONDS
    while time.monotonic() < expires:
        time.sleep(SECONDS_BETWEEN_RENEWALS / 5)
        if Lease.read(file) != lease:
            return True
    return False


def _taken(folder: Location, holder: str) -> InputError:
    return InputError(f"Another run is working in {folder}: {holder}. Wait for it, or choose another --out.")
