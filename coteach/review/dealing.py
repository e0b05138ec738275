"""Giving each open page other images. A page holds those that it shows, with their copies, while it lives."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from coteach.data.decisions import BY_HAND, PRIORITY, RANDOM
from coteach.quality.types import Mask
from coteach.review.protocol import Sender
from coteach.review.session import Session

# A browser lets a hidden tab speak only once a minute.
SECONDS_TO_HOLD = 90


class Hand(NamedTuple):
    reviewer: str
    until: float
    reasons: dict[int, str]
    """Why each row came up."""


class Dealer:
    def __init__(self, session: Session, clock: Callable[[], float] = time.monotonic) -> None:
        self._session, self._clock = session, clock
        self._hands: dict[str, Hand] = {}
        self.skipped = defaultdict[str, set[int]](set)
        """By reviewer. Another may still get them."""

    def others(self, tab: str) -> dict[str, Hand]:
        """The other open pages."""
        return {x: hand for x, hand in self._hands.items() if x != tab and hand.until > self._clock()}

    def is_free_N(self, tab: str) -> Mask:
        """Whether no other page holds it."""
        return ~self._with_copies(row for hand in self.others(tab).values() for row in hand.reasons)

    def hold(self, sender: Sender, rows: Iterable[int]) -> list[int]:
        """These and no others. It returns those that it cannot have, as they are decided or another's."""
        is_available_N, rows = self.is_free_N(sender.tab) & self._session.is_open_N, list(rows)
        known = self._hands[sender.tab].reasons if sender.tab in self._hands else {}
        self._keep(sender, {row: known.get(row, BY_HAND) for row in rows if is_available_N[row]})
        return [row for row in rows if not is_available_N[row]]

    def deal(self, sender: Sender, count: int) -> dict[int, str]:
        """Up to so many more of the queue, each with why it comes up."""
        if not count:
            return {}
        session, hand = self._session, self._hands[sender.tab].reasons
        is_free_N = self.is_free_N(sender.tab) & ~self._with_copies([*hand, *self.skipped[sender.reviewer]])
        dealt = [
            *hand.values(),
            *(x for other in self.others(sender.tab).values() for x in other.reasons.values()),
        ]
        is_ruled_out_N, by_group = session.is_ruled_out_N, dict[int, tuple[int, str]]()
        for row, is_random in session.queue(count, is_free_N, dealt):
            reason = RANDOM if is_random else BY_HAND if is_ruled_out_N[row] else PRIORITY
            by_group.setdefault(session.clusters_N[row], (row, reason))
        self._keep(sender, hand | (new := dict(by_group.values())))
        return new

    def leave(self, tab: str) -> None:
        self._hands.pop(tab, None)

    def _keep(self, sender: Sender, reasons: Mapping[int, str]) -> None:
        self._hands[sender.tab] = Hand(sender.reviewer, self._clock() + SECONDS_TO_HOLD, dict(reasons))

    def _with_copies(self, rows: Iterable[int]) -> Mask:
        clusters_N = self._session.clusters_N
        is_wanted_N = np.zeros(len(clusters_N), bool)
        is_wanted_N[clusters_N[list(rows)]] = True
        return is_wanted_N[clusters_N]
