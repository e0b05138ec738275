"""Errors that the command line shows as one message, without a traceback."""

import re

LONGEST_WORD, LONGEST_LINE = 600, 3000


def shortened(message: str) -> str:
    """The message without the middle of any huge name or line, which it may have from a user's file."""

    def cut(text: str, longest: int) -> str:
        return text if len(text) <= longest else f"{text[: longest // 2]}…{text[-longest // 2 :]}"

    lines = (" ".join(cut(word, LONGEST_WORD) for word in line.split(" ")) for line in message.split("\n"))
    return "\n".join(cut(line, LONGEST_LINE) for line in lines)


class InputError(ValueError):
    """The data or the config is wrong. Exit status 2."""

    def __init__(self, *arguments: object) -> None:
        super().__init__(*(shortened(item) if isinstance(item, str) else item for item in arguments))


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
