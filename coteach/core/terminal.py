"""What the user sees while a run works. Text is never read as markup, since it holds users' names."""

import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)
from rich.table import Table

from coteach.core.errors import shortened

SECONDS_BETWEEN_LOGGED_PROGRESS = 30


class Terminal:
    def __init__(self, quiet: bool = False, stderr: bool = False) -> None:
        self.console = Console(markup=False, emoji=False, highlight=False, quiet=quiet, stderr=stderr)

    def say(self, text: str = "", style: str | None = None) -> None:
        # Not wrapped, so that paths and commands can be copied.
        self.console.print(text, style=style, soft_wrap=True)

    def warn(self, text: str) -> None:
        self.say(f"Warning: {shortened(text)}", style="yellow")

    def show(self, table: Table) -> None:
        self.console.print(table)

    @contextmanager
    def progress(self, description: str, total: int | None) -> Iterator[Callable[[int], None]]:
        """A bar that vanishes afterwards, or in a log a line now and then. Yields what advances it."""
        started = said_at = time.monotonic()
        done = 0

        def advance(amount: int) -> None:
            nonlocal done, said_at
            progress.advance(task, amount)
            done, now = done + amount, time.monotonic()
            is_due = now - said_at > max(SECONDS_BETWEEN_LOGGED_PROGRESS, (now - started) / 10)
            if is_due and not self.console.is_terminal and 0 < done < (total or 0):
                left, said_at = timedelta(seconds=round((now - started) * ((total or 0) / done - 1))), now
                self.say(f"  {description}: {done:,} of {total:,}, about {left} left")

        time_left = [TimeRemainingColumn(), TextColumn("left")] if total else []
        with Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            *time_left,
            speed_estimate_period=300,
            console=self.console,
            transient=True,
            refresh_per_second=2,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not self.console.is_terminal,
        ) as progress:
            task = progress.add_task(description, total=total)
            yield advance

    @contextmanager
    def other_output_to(self, log: Path) -> Iterator[None]:
        """Send everything but this terminal's own output to a file: Ray's, MLflow's and the workers'.

        File descriptors are redirected, because Ray also writes from C++ and from child processes.
        """
        originals = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
        size, before = self.console.size, self.console.file
        ours = originals[2 if self.console.stderr else 1]
        with (
            log.open("ab") as file,
            open(ours, "w", encoding=self.console.encoding, errors="replace", closefd=False) as screen,
        ):
            _point({1: file.fileno(), 2: file.fileno()})
            if before in (sys.__stdout__, sys.__stderr__):
                self.console.file, self.console.size = screen, size
            try:
                yield
            finally:
                _point(originals)
                self.console.file = before
        for original in originals.values():
            os.close(original)


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """A table that is never wrapped, so that it can be pasted. Its first column is text, the rest figures."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]) for first, *rest in rows
    )


def _point(targets: dict[int, int]) -> None:
    for stream in sys.stdout, sys.stderr:
        with suppress(OSError):  # With the log's disk full, the message about that must still be seen.
            stream.flush()
    for descriptor, target in targets.items():
        os.dup2(target, descriptor)
