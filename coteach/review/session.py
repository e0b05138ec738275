"""A review under way: the decisions, and what follows from them. It is not safe for several threads.

Rows count through train, val and the outliers. A decision's label is a class's number, or `NO_CLASS`.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from coteach.auditing.label_issues import read_audit
from coteach.auditing.teacher import Features
from coteach.auditing.workspace import Workspace
from coteach.core.executor import Job
from coteach.core.storage import Location
from coteach.data.corrections import RANDOM, Decision
from coteach.data.image_table import AUDITED
from coteach.data.source import plain_id
from coteach.quality.intervals import Interval
from coteach.quality.label_audit import LabelAudit
from coteach.quality.noise_interval import NoiseInterval
from coteach.quality.review_queue import early_random_share, next_rows, random_sample, shuffled_by_id
from coteach.quality.sampling import grouping_by
from coteach.quality.teacher import TeacherAudit
from coteach.quality.types import UNLABELLED, Labels, Mask
from coteach.review.decisions import DecisionFile

NO_CLASS, UNDECIDED = -1, -2
PRIORITY, BY_HAND, BULK, COPY = "priority", "hand", "bulk", "copy"
"""With `RANDOM`, why an image came up."""
RECENT_REVIEWS, DOUBT_ABOUT_JUNK = 50, 0.99


class Choice(NamedTuple):
    label: int
    shown: int
    """The suggestion that the reviewer saw."""
    chosen_by: str


class Session:
    def __init__(
        self, work: Workspace, file: DecisionFile, label_issues: Location, random_share: float | None = None
    ) -> None:
        self.table = images = work.table.of(*AUDITED)
        """As it was before this review."""
        self.work, self.file, self.classes = work, file, images.classes
        self.ids: list[str] = images.ids_N.to_pylist()
        self.given_N, self.clusters_N = images.labels_N, grouping_by(images.clusters_N)
        self.is_outlier_N = images.is_outlier_N
        self.is_trusted_N = images.is_trusted_N
        self.is_val_N = images.is_scored_N
        self.is_skipped_N = np.zeros(len(images), bool)
        self.decided_N: Labels = np.full(len(images), UNDECIDED)
        self.version = 0
        """It rises with every change of the decisions."""
        self._rows_by_id = {plain_id(self.ids[row]): row for row in np.flatnonzero(~self.is_val_N).tolist()}
        self._numbers = {name: number for number, name in enumerate(self.classes)}
        self._random_share = early_random_share(images.trusted_val) if random_share is None else random_share
        shuffled = shuffled_by_id(self.ids)
        self._population = np.flatnonzero(~self.is_trusted_N)
        self._shuffled = shuffled[~self.is_trusted_N[shuffled]]
        self._take_in_the_file()
        self.adopt(read_audit(label_issues, images), is_before_reviews=True)

    @property
    def is_open_N(self) -> Mask:
        return ~self.is_trusted_N & (self.decided_N == UNDECIDED)

    def adopt(self, audit: LabelAudit, is_before_reviews: bool = False) -> None:
        self.audit = audit
        self.posterior = audit.posterior if isinstance(audit, TeacherAudit) else audit.as_beliefs()
        self.suggested_N: Labels = np.where(self.is_outlier_N, NO_CLASS, audit.alternatives_N)
        order = np.argsort(-audit.priorities_N, kind="stable")
        self._by_priority = order[~self.is_outlier_N[order] & (self.clusters_N[order] == order)]
        if is_before_reviews:
            doubts_N = np.where(
                self.is_outlier_N, DOUBT_ABOUT_JUNK, 1 - self.posterior.of_labels(self.given_N)
            )
            self._interval = NoiseInterval(doubts_N[self._population])

    def queue(self, count: int, random_share: float | None = None) -> list[tuple[int, bool]]:
        """The next rows, each with whether it is random."""
        kinds = [choice.chosen_by for choice in self.choices.values()]
        done = kinds.count(PRIORITY) + kinds.count(RANDOM), kinds.count(RANDOM)
        share = self._random_share if random_share is None else random_share
        return next_rows(
            self._by_priority, self._shuffled, self.is_open_N & ~self.is_skipped_N, done, share, count
        )

    def copies_of(self, row: int) -> list[int]:
        """The others of its group that this review may decide on."""
        return [
            x
            for x in np.flatnonzero((self.clusters_N == self.clusters_N[row]) & ~self.is_trusted_N).tolist()
            if x != row
        ]

    def decide(self, choices: Mapping[int, Choice | None]) -> dict[int, Choice | None]:
        """It holds for those copies that have no decision of their own. `restore` the result to undo it."""
        sizes_N = np.bincount(self.clusters_N)
        of_copies = {
            copy: choice and choice._replace(chosen_by=COPY)
            for row, choice in choices.items()
            if sizes_N[self.clusters_N[row]] > 1
            for copy in self.copies_of(row)
            if self._follows(copy, row)
        }
        changes = of_copies | dict(choices)
        for row, choice in changes.items():  # A corrected decision stays in the random sample.
            if choice and row in self.choices and self.choices[row].chosen_by == RANDOM:
                changes[row] = choice._replace(chosen_by=RANDOM)
        return self.restore(changes)

    def restore(self, choices: Mapping[int, Choice | None]) -> dict[int, Choice | None]:
        """Set exactly these rows. It returns once they are on disk."""
        if self.file.reread():
            self._take_in_the_file()
        changes, decided_N = dict(choices), self.decided_N.copy()
        decided_N[list(changes)] = [choice.label if choice else UNDECIDED for choice in changes.values()]
        # An image that the shuffle has reached is a random one, whatever it came up for.
        for row in self._sample(decided_N).tolist():
            if (choice := changes.get(row) or self.choices[row]).chosen_by != RANDOM:
                changes[row] = choice._replace(chosen_by=RANDOM)
        before = {row: self.choices.get(row) for row in changes}
        self.file.change(
            {plain_id(self.ids[row]): x and self._as_decision(row, x) for row, x in changes.items()}
        )
        for row in changes:
            self.choices.pop(row, None)
        self.choices |= {row: choice for row, choice in changes.items() if choice}
        self.decided_N, self.version = decided_N, self.version + 1
        return before

    def noise_rate(self) -> tuple[Interval, int]:
        """Of the labels that were open when the review began, and the random reviews that it rests on."""
        rows = np.array([row for row, x in self.choices.items() if x.chosen_by == RANDOM], np.int64)
        is_wrong_R = self.decided_N[rows] != self.given_N[rows]
        return self._interval.after(np.searchsorted(self._population, rows), is_wrong_R), len(rows)

    def recently_overturned(self) -> tuple[int, int]:
        """How many of the latest reviews by priority did not take the suggestion, and of how many."""
        recent = [choice for choice in self.choices.values() if choice.chosen_by == PRIORITY][
            -RECENT_REVIEWS:
        ]
        return sum(choice.label != choice.shown for choice in recent), len(recent)

    def expected_wrong_suggestions(self) -> float:
        return float(self.audit.priorities_N[self.is_open_N & ~self.is_outlier_N].sum(dtype=np.float64))

    def audit_job(self, with_decisions: bool = True) -> Job[TeacherAudit]:
        labels_N, previous_N = self.given_N.copy(), self.table.previous_labels_N.copy()
        is_reviewed_N, is_outlier_N = self.table.is_reviewed_N.copy(), self.is_outlier_N.copy()
        for row, choice in self.choices.items() if with_decisions else ():
            is_outlier_N[row] = choice.label == NO_CLASS
            if not is_outlier_N[row]:
                labels_N[row], is_reviewed_N[row] = choice.label, True
                previous_N[row] = UNLABELLED if choice.chosen_by == RANDOM else self.given_N[row]
        table = replace(self.table, labels_N=labels_N, previous_labels_N=previous_N)
        return partial(
            Features.at_hand(self.work).with_networks(self.work.folder).audit,
            replace(table, is_reviewed_N=is_reviewed_N, is_outlier_N=is_outlier_N),
        )

    def _follows(self, copy: int, row: int) -> bool:
        """Which of two was taken along is lost once the shuffle has reached it, but they then still agree."""
        how = self.choices[copy].chosen_by if copy in self.choices else COPY
        return how == COPY or (how == RANDOM and self.decided_N[copy] == self.decided_N[row])

    def _sample(self, decided_N: Labels) -> Labels:
        rows = random_sample(self._shuffled, (decided_N == UNDECIDED) & ~self.is_skipped_N)
        return rows[decided_N[rows] != UNDECIDED]

    def _as_decision(self, row: int, choice: Choice) -> Decision:
        given = self.classes[self.given_N[row]]
        shown = "" if choice.shown == NO_CLASS else self.classes[choice.shown]
        keeps = choice.label == self.given_N[row] != choice.shown
        label = None if keeps or choice.label == NO_CLASS else self.classes[choice.label]
        return Decision(
            plain_id(self.ids[row]), given, label, choice.label == NO_CLASS, choice.chosen_by, shown
        )

    def _take_in_the_file(self) -> None:
        """A decision about another label than today's stays in the file, and its image is open again."""
        self.choices: dict[int, Choice] = {}
        self.decided_N, self.version = np.full(len(self.ids), UNDECIDED), self.version + 1
        for id, decision in self.file.by_id.items():
            if (row := self._rows_by_id.get(id)) is None or self.is_trusted_N[row]:
                continue
            given = self.classes[self.given_N[row]]
            label = NO_CLASS if decision.is_of_no_class else self._numbers.get(decision.label or given)
            if label is not None and (decision.given in (None, given) or decision.label == given):
                shown = self._numbers.get(decision.shown, NO_CLASS)
                self.choices[row] = Choice(label, shown, decision.chosen_by or BY_HAND)
                self.decided_N[row] = label
