"""A review's images as the JSON that its page shows."""

from collections import defaultdict
from typing import Any

import numpy as np

from coteach.quality.label_audit import LabelAudit
from coteach.quality.types import UNLABELLED, Labels, Mask
from coteach.review import worklists
from coteach.review.choices import NO_CLASS, RULED_OUT, UNDECIDED
from coteach.review.protocol import GridName
from coteach.review.session import Session

CLASSES_WITH_KEYS, LIKELY_CLASSES, EXAMPLES, IMAGES_PER_PAGE, GROUPS_PER_PAGE = 9, 5, 4, 24, 12
LEAST_CHANCE_SHOWN, MOST_COPIES_SHOWN = 0.005, 48

Json = dict[str, Any]


class Views:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._examples: tuple[LabelAudit, dict[int, list[int]]] | None = None
        self._class_order: list[int] = []
        """Of the sure cases. It stays as it first was, or the page would change class under one's hand."""
        self._votes = defaultdict[int, list[tuple[str, int]]](list)
        if votes := session.table.votes:
            for row, label, who in zip(*(column.tolist() for column in votes), strict=True):
                self._votes[row].append(("" if who < 0 else session.table.annotators[who], label))

    def item(self, row: int) -> Json:
        session, chances = self._session, defaultdict[int, float](float)
        (audit, beliefs), choice = session.judgement_of(row), session.choices.get(row)
        for label, chance in zip(
            beliefs.classes_NK[row].tolist(), beliefs.probabilities_NK[row].tolist(), strict=True
        ):
            chances[label] += chance
        given, state = int(session.given_N[row]), int(session.states_N[row])
        by_chance, ruled_out = sorted(chances, key=lambda label: -chances[label]), None
        suggested = NO_CLASS if session.table.is_outlier_N[row] else int(audit.alternatives_N[row])
        if choice and choice.is_final:
            suggested = suggested if choice.shown == NO_CLASS else choice.shown
        elif choice and state == RULED_OUT:
            ruled_out = choice.shown
            suggested = next((label for label in by_chance if label != ruled_out), given)
        elif session.table.ruled_out_N[row] != UNLABELLED:
            ruled_out = int(session.table.ruled_out_N[row])
        likely = [label for label in by_chance[:LIKELY_CLASSES] if chances[label] >= LEAST_CHANCE_SHOWN]
        offered = list(dict.fromkeys(label for label in (suggested, *likely, given, state) if label >= 0))
        if len(session.classes) <= CLASSES_WITH_KEYS:  # Each keeps its key, which the fingers learn.
            offered = list(range(len(session.classes)))
        return {
            "row": row,
            "id": session.ids[row],
            "state": state,
            "given": given,
            "suggested": suggested,
            "ruled_out": ruled_out,
            "doubt": 1 - chances[given],
            "choices": [
                {"label": x, "chance": chances[x], "examples": self._examples_of(x, row)} for x in offered
            ],
            "decision": choice._asdict() if choice and choice.is_final else None,
            "copies": [
                {"row": x, "id": session.ids[x], "state": int(session.states_N[x])}
                for x in session.followers_of(row)
            ],
            "votes": self._votes.get(row, []),
            "is_locked": bool(session.is_trusted_N[row]),
        }

    def grid(self, view: GridName, page: int | None, is_free_N: Mask) -> Json:
        """`lists` of images, of which only the copies have several, and the `pages` with their sizes."""
        session = self._session
        if view == "sure":
            rows = worklists.sure_cases(session)
            return self._one_class(rows[is_free_N[rows]], page)
        if view == "decided":
            rows = np.array(list(session.decided)[::-1], np.int64)
        else:
            rows = worklists.junk(session) if view == "junk" else worklists.groups_of_copies(session)[0]
            rows = rows[is_free_N[rows]]
        size = GROUPS_PER_PAGE if view == "copies" else IMAGES_PER_PAGE
        pages = [(number, min(size, len(rows) - at)) for number, at in enumerate(range(0, len(rows), size))]
        page = max(0, min(page or 0, len(pages) - 1))
        shown = rows[page * size :][:size].tolist()
        lists = list(map(session.group_of, shown)) if view == "copies" else [shown] * bool(shown)
        return {
            "page": page,
            "pages": pages,
            "lists": [list(map(self.item, x[:MOST_COPIES_SHOWN])) for x in lists],
        }

    def _one_class(self, rows: Labels, wanted: int | None) -> Json:
        """So that a stranger stands out. If the wanted class has none left, it is the next that has."""
        labels_R = self._session.audit.alternatives_N[rows]
        sizes_C = np.bincount(labels_R, minlength=len(self._session.classes))
        order = self._class_order = self._class_order or np.argsort(-sizes_C, kind="stable").tolist()
        start = order.index(wanted) if wanted is not None and wanted < len(order) else 0
        label = next((x for x in order[start:] + order[:start] if sizes_C[x]), order[start])
        items = list(map(self.item, rows[labels_R == label][:IMAGES_PER_PAGE].tolist()))
        # One that was undone lately may have another suggestion by now.
        items = [item | {"suggested": label} for item in items]
        pages = [(x, int(sizes_C[x])) for x in order if sizes_C[x]]
        return {"page": label, "pages": pages, "lists": [items] * bool(items)}

    def _examples_of(self, label: int, row: int) -> list[tuple[int, bool]]:
        """Each with whether it is trusted. A class with too few of those gets its least doubted images."""
        session = self._session
        if not self._examples or self._examples[0] is not session.audit:
            labels_N = np.where(session.states_N < NO_CLASS, session.given_N, session.states_N)
            labels_N[session.seems_junk_N] = NO_CLASS
            merits_N = session.posterior.of_labels(labels_N) + 2 * session.is_val_N + 2 * ~session.is_open_N
            merits_N += 0.1 * (session.table.scenes_N == session.table.prepared_rows_N)  # One of each scene.
            order = np.lexsort((-merits_N, labels_N))
            starts_C = np.searchsorted(labels_N[order], np.arange(len(session.classes) + 1))
            best = {
                x: order[starts_C[x] : starts_C[x + 1]][: EXAMPLES + 1].tolist()
                for x in range(len(session.classes))
            }
            self._examples = session.audit, best
        rows = [x for x in self._examples[1][label] if x != row and session.states_N[x] in (UNDECIDED, label)]
        return [(x, bool(session.is_trusted_N[x] or session.states_N[x] == label)) for x in rows[:EXAMPLES]]
