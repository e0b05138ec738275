"""Chores that a thread repeats while the run works."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def every(seconds: float, chore: Callable[[], None]) -> Iterator[None]:
    """A chore that fails on the storage is simply tried again at its next turn."""
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(seconds):
            try:
                chore()
            except OSError as error:
                logging.getLogger(__name__).warning("%s", error)

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
