"""The process that `coteach.run` starts. `coteach/api/driver.py` is the caller's side."""

import logging
import os
import pickle
import signal
import sys
import threading
import traceback
from contextlib import suppress
from pathlib import Path

from coteach.api.driver import Request
from coteach.core.errors import InputError, RunError
from coteach.runs.summary import Summary


def main() -> None:
    request_file, outcome_file = map(Path, sys.argv[1:])
    for stop in signal.SIGINT, signal.SIGTERM:
        signal.signal(stop, signal.default_int_handler)
    threading.Thread(target=_stop_with_the_caller, daemon=True).start()
    outcome: Summary | BaseException
    try:
        outcome = _run(pickle.loads(request_file.read_bytes()))
    except (InputError, RunError, KeyboardInterrupt) as error:
        outcome = error
    except Exception as error:
        outcome = _portable(error)
    with suppress(FileNotFoundError):  # The caller has left.
        outcome_file.write_bytes(pickle.dumps(outcome))


def _stop_with_the_caller() -> None:
    """The caller holds the other end of stdin, which closes when it is interrupted or killed."""
    os.read(0, 1)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)


def _run(request: Request) -> Summary:
    from orchestrator.config.loading import load_config
    from orchestrator.execution.budget import Budget

    sys.argv[:] = [request.script]
    if request.ray:
        import ray

        ray.init(**request.ray, logging_level=logging.WARNING)
    config = load_config(request.config_file, request.overrides)
    budget = Budget(config.time_budget)  # Before the imports, which take seconds.

    from coteach.core.terminal import Terminal
    from orchestrator.pipeline import run_pipeline

    return run_pipeline(config, Terminal(request.quiet), budget)


def _portable(error: Exception) -> Exception:
    """An unexpected error, with its traceback as a note, in a form that survives pickling."""
    trace = "".join(traceback.format_exception(error))
    try:
        copy = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = RunError(f"{type(error).__name__}: {error}")
    copy.add_note(trace)
    return copy
