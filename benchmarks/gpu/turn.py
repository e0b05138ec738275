"""One turn of one part, in a process of its own, so that neither a crash nor a hang stops the other parts."""

import os
import pickle
import signal
import subprocess
import sys
import time
import traceback
from contextlib import suppress

from benchmarks.gpu.figures import Outcome
from benchmarks.gpu.parts import CONTINUED, PARTS
from benchmarks.gpu.setting import REPOSITORY, Setting

# With the time to stop, a turn takes under nine minutes.
SECONDS_PER_TURN, SECONDS_TO_STOP = 490, 25


def take_turn(name: str, setting: Setting, seconds: float = SECONDS_PER_TURN) -> Outcome:
    file, log = (setting.folder / f"{name}.{suffix}" for suffix in ("json", "log"))
    file.unlink(missing_ok=True)
    env = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(REPOSITORY), os.getenv("PYTHONPATH")]))
    }
    command, started = [sys.executable, "-m", "benchmarks.gpu.turn"], time.monotonic()
    with (
        log.open("ab") as output,
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=output, stderr=output, env=env, process_group=0
        ) as process,
    ):
        try:
            process.communicate(pickle.dumps((name, setting)), seconds)
            ended = Outcome(state="failed", error=f"Its process ended with the status {process.returncode}.")
            outcome = Outcome.read(file) if file.exists() else ended
        except subprocess.TimeoutExpired:
            late = Outcome(state="failed", error=f"It took more than {seconds:g} s.")
            outcome = Outcome(state="unfinished") if name in CONTINUED else late
        finally:
            _stop_group(process)
    outcome.seconds = round(setting.earlier_seconds + time.monotonic() - started, 1)
    return outcome


def _stop_group(leader: "subprocess.Popen[bytes]") -> None:
    """A run among its processes gets the time to stop in order."""
    with suppress(ProcessLookupError):
        os.killpg(leader.pid, signal.SIGTERM)
        gives_up = time.monotonic() + SECONDS_TO_STOP
        while time.monotonic() < gives_up:
            leader.poll()
            os.killpg(leader.pid, 0)
            time.sleep(0.1)
        os.killpg(leader.pid, signal.SIGKILL)


def main() -> None:
    name, setting = pickle.load(sys.stdin.buffer)
    try:
        outcome = Outcome(state="finished", figures=PARTS[name](setting))
    except Exception as error:
        traceback.print_exc()
        outcome = Outcome(state="failed", error=f"{type(error).__name__}: {error}")
    outcome.save(setting.folder / f"{name}.json")


if __name__ == "__main__":
    main()
