"""Answering the review's pages, one request at a time."""

import threading
from collections.abc import Callable

from coteach.core.errors import InputError, RunError
from coteach.core.terminal import Terminal
from coteach.review import cleaning
from coteach.review.acting import Actor
from coteach.review.dealing import Dealer
from coteach.review.opening import OpenReview
from coteach.review.progress import progress_of
from coteach.review.protocol import GridRequest, Sender, Sync
from coteach.review.refitting import Refitter
from coteach.review.views import Json, Views


class Desk:
    def __init__(self, review: OpenReview, terminal: Terminal, check_claim: Callable[[], None]) -> None:
        """`check_claim` raises if another server has taken the folder over."""
        self.review, self.lock, self._check_claim = review, threading.Lock(), check_claim
        self._views, self._dealer = Views(review.session), Dealer(review.session)
        self._actor = Actor(review.session, self._dealer)
        self.refitter = Refitter(review.session, self.lock, terminal) if review.has_a_teacher else None

    def sync(self, request: Sync) -> Json:
        """Do the actions in order, and fill the page's hand. What it has done is on disk when it returns."""
        session, views = self.review.session, self._views
        if max(request.holds, default=0) >= len(session.ids):
            raise InputError("That image is not one of this review.")
        with self.lock:
            if request.actions:
                self._check_claim()
                try:
                    session.follow_the_file()
                except (
                    InputError
                ) as error:  # The request is not to blame, so the page keeps it and tries again.
                    raise RunError(f"{error} Saving goes on once that is mended.") from None
            outcomes = [self._actor.do(request, action) for action in request.actions]
            lost = self._dealer.hold(request, request.holds)
            dealt = self._dealer.deal(request, request.wants + len(lost) * bool(request.wants))
            return self._state(request) | {
                "outcomes": [
                    {
                        "images": len(x.rows),
                        "refusal": x.refusal,
                        "item": views.item(x.rows[0]) if x.rows else None,
                    }
                    for x in outcomes
                ],
                "lost": lost,
                "dealt": [views.item(row) | {"chosen_by": reason} for row, reason in dealt.items()],
            }

    def grid(self, request: GridRequest) -> Json:
        with self.lock:
            grid = self._views.grid(request.view, request.page, self._dealer.is_free_N(request.tab))
            self._dealer.hold(request, (item["row"] for items in grid["lists"] for item in items))
        for items in grid["lists"] if request.view == "copies" else ():  # It reads files, so others go on.
            staying = cleaning.staying_copies(self.review, [item["row"] for item in items])
            for item in items:
                item |= {"size": self.review.images.size(item["row"]), "stays": item["row"] in staying}
        return grid

    def leave(self, sender: Sender) -> Json:
        with self.lock:
            self._dealer.leave(sender.tab)
        return {}

    def _state(self, sender: Sender) -> Json:
        is_open_N, others = self.review.session.is_open_N, self._dealer.others(sender.tab).values()
        return progress_of(self.review)._asdict() | {
            "skipped": int(is_open_N[list(self._dealer.skipped[sender.reviewer])].sum()),
            "others": sorted({hand.reviewer for hand in others}),
            "commands": {name: self.review.command(name) for name in ("run", "audit")},
            "learnt": self.refitter and self.refitter.learnt,
            "problem": self.refitter and self.refitter.problem,
        }
