"""Running the pipeline for `coteach.run`, in a process of its own.

Ray, Tune and MLflow replace signal handlers, the exception hook, environment variables and the random state,
and a run redirects its process's output. None of that may happen to the caller's program.
"""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from coteach.core.errors import RunError

if TYPE_CHECKING:
    from coteach.runs.summary import Summary


def _callers_ray() -> dict[str, Any] | None:
    """The arguments of `ray.init` that join the cluster to which this process is connected, if it is."""
    ray = sys.modules.get("ray")
    if not (ray and ray.is_initialized()):
        return None
    context = ray.get_runtime_context()
    return {"address": context.gcs_address, "runtime_env": dict(context.runtime_env)}


@dataclass(frozen=True)
class Request:
    config_file: Path | None
    overrides: list[tuple[str, Any]]
    quiet: bool
    ray: dict[str, Any] | None = field(default_factory=_callers_ray)
    script: str = field(default_factory=lambda: sys.argv[0])
    """Ray lets its workers import from this file's folder."""


def run_in_new_process(request: Request) -> "Summary":
    """Returns or raises what the pipeline does. Interrupting the caller stops the run."""
    is_captured = sys.stdout is not sys.__stdout__  # As in a notebook.
    paths = [*map(os.path.abspath, sys.path), str(Path(__file__).parents[2])]
    with tempfile.TemporaryDirectory() as scratch:
        request_file, outcome_file = Path(scratch, "request"), Path(scratch, "outcome")
        request_file.write_bytes(pickle.dumps(request))
        sys.stdout.flush()
        program = "from orchestrator.driver import main; main()"
        with subprocess.Popen(
            [sys.executable, "-P", "-c", program, request_file, outcome_file],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(paths), "PYTHONIOENCODING": "utf-8"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE if is_captured else None,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,  # Or Ctrl-C would reach it twice: directly, and through the caller.
        ) as driver:
            _wait_for(driver)
        if not outcome_file.exists():
            raise RunError(
                f"The run's process ended with the status {driver.returncode}. The same call continues it."
            )
        outcome = pickle.loads(outcome_file.read_bytes())
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome


def _wait_for(driver: "subprocess.Popen[str]") -> None:
    assert driver.stdin

    def kill_orphans() -> None:
        """Helpers that outlive a killed driver would hold its output open for ever."""
        driver.wait()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(driver.pid, signal.SIGKILL)

    (watcher := threading.Thread(target=kill_orphans, daemon=True)).start()
    try:
        for line in driver.stdout or ():
            print(line, end="", flush=True)
        driver.wait()
    except BaseException:
        driver.stdin.close()
        driver.wait()
        raise
    watcher.join()
