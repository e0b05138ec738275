"""Errors that the command line shows as one message, without a traceback."""

import re

from stored_data.errors import InputError as InputError


class RunError(RuntimeError):
    """The run could not finish. Exit status 1."""


class NoModelError(RunError):
    """Every trial of a step that the run needs diverged or failed."""


def storage_advice(fault: object) -> str:
    return (
        f"the storage is full or out of reach ({fault}). "
        "Nothing is lost: once that is mended, the same command continues the run."
    )


def root_cause(error: object) -> str:
    """One line for a worker's error, whose text Ray has wrapped in tracebacks."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    raised = [line for line in lines if re.match(r"[\w.]+(Error|Exception)\b.*: ", line)]
    return raised[-1] if raised else lines[0] if lines else type(error).__name__
