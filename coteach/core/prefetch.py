"""Working a bounded way ahead of a consumer."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


def in_order(
    submit: Callable[[Item], Future[Outcome]], items: Iterable[Item], ahead: int
) -> Iterator[Outcome]:
    """Like `Executor.map`, but with at most `ahead` results waiting, however slow the consumer is."""
    pending: deque[Future[Outcome]] = deque()
    for item in items:
        pending.append(submit(item))
        if len(pending) > ahead:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
