"""A review as the JSON that its page shows."""

import json
from collections import defaultdict
from typing import Any

import numpy as np

from coteach.quality.label_audit import LabelAudit
from coteach.quality.types import Labels
from coteach.review.opening import OpenReview
from coteach.review.session import NO_CLASS, UNDECIDED

QUEUE_LENGTH, CHOICES, EXAMPLES, IMAGES_PER_PAGE, GROUPS_PER_PAGE = 4, 5, 4, 24, 12
LEAST_CHANCE_SHOWN, SURE = 0.005, 0.9

Json = dict[str, Any]


class Views:
    def __init__(self, review: OpenReview) -> None:
        self._session = review.session
        summary = json.loads(review.folder.summary.read_bytes()) if review.folder.summary.exists() else {}
        self._audited_noise = summary.get("noise_range") and (summary["noise_rate"], *summary["noise_range"])
        self._examples: tuple[LabelAudit, dict[int, list[int]]] | None = None
        self._votes = defaultdict[int, list[tuple[str, int]]](list)
        if votes := review.session.table.votes:
            names = review.session.table.annotators
            for row, label, who in zip(*(column.tolist() for column in votes), strict=True):
                self._votes[row].append(("" if who < 0 else names[who], label))

    def state(self) -> Json:
        session = self._session
        (noise, random), (overturned, recent) = session.noise_rate(), session.recently_overturned()
        return {
            "queue": [
                self.item(row) | {"is_random": is_random} for row, is_random in session.queue(QUEUE_LENGTH)
            ],
            "decided": len(session.choices),
            "skipped": int((session.is_skipped_N & session.is_open_N).sum()),
            "overturned": overturned,
            "recent": recent,
            "still_wrong": round(session.expected_wrong_suggestions()),
            "noise": noise if random or not self._audited_noise else self._audited_noise,
            "random": random,
            "counts": {"sure": len(self._sure()), "junk": len(self._junk()), "copies": len(self._groups())},
        }

    def item(self, row: int) -> Json:
        session = self._session
        posterior = session.posterior
        given = int(session.given_N[row])
        suggested = int(session.suggested_N[row])
        chances = defaultdict[int, float](float)
        for number, chance in zip(
            posterior.classes_NK[row].tolist(), posterior.probabilities_NK[row].tolist(), strict=True
        ):
            chances[number] += chance
        is_few = len(session.classes) <= 9
        likely = [
            x
            for x in sorted(chances, key=lambda x: -chances[x])[:CHOICES]
            if chances[x] >= LEAST_CHANCE_SHOWN
        ]
        # Among few classes each keeps its key, which the fingers learn.
        shown = (
            range(len(session.classes))
            if is_few
            else dict.fromkeys([*[suggested] * (suggested != NO_CLASS), *likely, given])
        )
        choice = session.choices.get(row)
        return {
            "row": row,
            "id": session.ids[row],
            "given": given,
            "suggested": suggested,
            "doubt": 1 - chances[given],
            "choices": [
                {"label": x, "chance": chances[x], "examples": self._examples_of(x, row)} for x in shown
            ],
            "decision": choice and {"label": choice.label, "chosen_by": choice.chosen_by},
            "copies": len(session.copies_of(row)),
            "votes": self._votes.get(row, []),
            "is_locked": bool(session.is_trusted_N[row]),
        }

    def page(self, view: str, number: int) -> Json:
        """Lists of images, of which only the copies have several."""
        session = self._session
        if view == "copies":
            groups = self._groups()
            cluster_ids = groups[number * GROUPS_PER_PAGE :][:GROUPS_PER_PAGE]
            lists = [np.flatnonzero(session.clusters_N == x)[:IMAGES_PER_PAGE] for x in cluster_ids]
            pages = -(-len(groups) // GROUPS_PER_PAGE)
        elif view == "sure":  # A page shows one class, so that a stranger stands out.
            rows = self._sure()
            rows = rows[np.argsort(session.suggested_N[rows], kind="stable")]
            of_classes = (
                np.split(rows, np.flatnonzero(np.diff(session.suggested_N[rows])) + 1) if len(rows) else []
            )
            of_classes.sort(key=lambda rows: -len(rows))
            lists = [rows[:IMAGES_PER_PAGE] for rows in of_classes[number : number + 1]]
            pages = len(of_classes)
        else:
            rows = self._junk() if view == "junk" else np.array(list(session.choices)[::-1], np.int64)
            lists = [rows[number * IMAGES_PER_PAGE :][:IMAGES_PER_PAGE]]
            pages = -(-len(rows) // IMAGES_PER_PAGE)
        return {"pages": pages, "lists": [list(map(self.item, rows.tolist())) for rows in lists if len(rows)]}

    def _sure(self) -> Labels:
        """Flagged, with a suggestion that is hardly in doubt. The surest come first."""
        session, priorities_N = self._session, self._session.audit.priorities_N
        is_sure_N = (
            (session.suggested_N != session.given_N) & (priorities_N <= 1 - SURE) & ~session.is_outlier_N
        )
        is_sure_N &= session.audit.is_sure_N
        rows = np.flatnonzero(is_sure_N & session.is_open_N)
        return rows[np.argsort(priorities_N[rows], kind="stable")]

    def _junk(self) -> Labels:
        return np.flatnonzero(self._session.is_outlier_N & self._session.is_open_N)

    def _groups(self) -> Labels:
        """The first row of each group that has an open image. Those with conflicting labels come first."""
        session, clusters_N = self._session, self._session.clusters_N
        is_copy_N = (clusters_N != np.arange(len(clusters_N))) & ~session.is_val_N
        cluster_ids = np.intersect1d(
            clusters_N[is_copy_N], clusters_N[session.is_open_N & np.isin(clusters_N, clusters_N[is_copy_N])]
        )
        conflicting = clusters_N[session.given_N != session.given_N[clusters_N]]
        return cluster_ids[np.argsort(~np.isin(cluster_ids, conflicting), kind="stable")]

    def _examples_of(self, label: int, row: int) -> list[tuple[int, bool]]:
        """Each with whether it is trusted. A class with too few of those gets its least doubted images."""
        session = self._session
        if not self._examples or self._examples[0] is not session.audit:
            labels_N = np.where(session.decided_N == UNDECIDED, session.given_N, session.decided_N)
            labels_N[session.is_outlier_N & (session.decided_N == UNDECIDED)] = NO_CLASS
            merits_N = session.posterior.of_labels(labels_N) + 2 * session.is_val_N + 2 * ~session.is_open_N
            order = np.lexsort((-merits_N, labels_N))
            starts_C = np.searchsorted(labels_N[order], np.arange(len(session.classes) + 1))
            best = {
                x: order[starts_C[x] : starts_C[x + 1]][: EXAMPLES + 1].tolist()
                for x in range(len(session.classes))
            }
            self._examples = session.audit, best
        rows = [
            x for x in self._examples[1][label] if x != row and session.decided_N[x] in (UNDECIDED, label)
        ]
        return [(x, bool(session.is_trusted_N[x] or session.decided_N[x] == label)) for x in rows[:EXAMPLES]]
