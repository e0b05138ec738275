"""A review under way: the decisions, and what follows from them. It is not safe for several threads.

Rows count through train, val and the outliers.
"""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

import numpy as np

from coteach.auditing.label_issues import read_audit
from coteach.auditing.teacher import Features
from coteach.auditing.workspace import Workspace
from coteach.core.executor import Job
from coteach.core.storage import Location
from coteach.data.decisions import BULK, BY_HAND, COPY, PRIORITY, RANDOM, UNTICKED
from coteach.data.image_table import AUDITED
from coteach.data.source import is_among, plain_id
from coteach.quality.intervals import Interval
from coteach.quality.label_audit import LabelAudit
from coteach.quality.noise import Beliefs
from coteach.quality.noise_interval import NoiseInterval
from coteach.quality.review_queue import early_random_share, next_rows, passed_by_the_shuffle, shuffled_by_id
from coteach.quality.sampling import group_sizes, grouping_by, set_apart
from coteach.quality.teacher import TeacherAudit
from coteach.quality.types import UNLABELLED, Labels, Mask
from coteach.review.choices import NO_CLASS, RULED_OUT, UNDECIDED, Changes, Choice
from coteach.review.decision_file import DecisionFile


class Session:
    def __init__(
        self, work: Workspace, file: DecisionFile, label_issues: Location, random_share: float | None = None
    ) -> None:
        self.table = images = work.table.of(*AUDITED)
        """As it was before this review."""
        self.work, self.file, self.classes = work, file, images.classes
        self.ids: list[str] = images.ids_N.to_pylist()
        self.given_N, self.is_trusted_N, self.is_val_N = (
            images.labels_N,
            images.is_trusted_N,
            images.is_scored_N,
        )
        self.is_frame_N = group_sizes(images.scenes_N) > group_sizes(images.clusters_N)
        """Whether its scene has more pictures than its copies."""
        self.version = 0
        """It rises with every change of the decisions."""
        self._rows_by_id = {plain_id(self.ids[row]): row for row in np.flatnonzero(~self.is_val_N).tolist()}
        self._was_ruled_out_N = is_among(images.ids_N, frozenset(work.dataset.review.ruled_out))
        self._random_share = early_random_share(images.trusted_val) if random_share is None else random_share
        shuffled = shuffled_by_id(self.ids)
        self._shuffled = shuffled[~self.is_trusted_N[shuffled]]
        self._take_in_the_file()
        self.adopt(read_audit(label_issues, images), heard=None)

    @property
    def is_open_N(self) -> Mask:
        return ~self.is_trusted_N & (self.states_N < NO_CLASS)

    @property
    def is_ruled_out_N(self) -> Mask:
        """Open images whose suggestion a person has refused, in this review or an earlier one."""
        return self.is_open_N & ((self.states_N == RULED_OUT) | self._was_ruled_out_N)

    @property
    def seems_junk_N(self) -> Mask:
        """By the audit, with no word from a person."""
        return self.table.is_outlier_N & self.is_open_N & (self.states_N != RULED_OUT)

    @property
    def is_junk_N(self) -> Mask:
        """By a person's word, or else by the audit's."""
        return self.seems_junk_N | (self.states_N == NO_CLASS) | (self.table.is_outlier_N & self.is_trusted_N)

    @property
    def decided(self) -> dict[int, Choice]:
        return {row: choice for row, choice in self.choices.items() if choice.is_final}

    def adopt(self, audit: LabelAudit, heard: Collection[int] | None = ()) -> None:
        """`heard` are the rows whose decisions the audit has learnt. None: it is from before the review."""
        self.audit, self._heard = audit, set(heard or ())
        self.posterior = audit.posterior if isinstance(audit, TeacherAudit) else audit.as_beliefs()
        self._by_priority = np.argsort(-audit.priorities_N, kind="stable")
        if heard is None:
            self._before = audit, self.posterior
            self._population = np.flatnonzero(~self.is_trusted_N & ~self.table.is_outlier_N)
            self._interval = NoiseInterval(1 - self.posterior.of_labels(self.given_N)[self._population])

    def judgement_of(self, row: int) -> tuple[LabelAudit, Beliefs]:
        """The latest that does not merely repeat a decision on this row."""
        return self._before if row in self._heard else (self.audit, self.posterior)

    def queue(
        self, count: int, is_free_N: Mask, dealt: Collection[str] = (), random_share: float | None = None
    ) -> list[tuple[int, bool]]:
        """The next of the free rows, each with whether it is random. `dealt` is why others have come up."""
        kinds = [*(choice.chosen_by for choice in self.choices.values()), *dealt]
        done = kinds.count(PRIORITY) + kinds.count(RANDOM), kinds.count(RANDOM)
        share = self._random_share if random_share is None else random_share
        is_free_N, order = is_free_N & self.is_open_N, self._by_priority
        is_first_N = is_free_N & ~self.seems_junk_N & self.is_first_open_of_its_group_N
        order = order[is_first_N[order]]
        is_ruled_out_O = self.is_ruled_out_N[order]
        order = np.r_[order[is_ruled_out_O], order[~is_ruled_out_O]]
        return next_rows(order, self._shuffled, is_free_N, done, share, count)

    @property
    def is_first_open_of_its_group_N(self) -> Mask:
        """One whose suggestion was ruled out comes before the others."""
        rows, count = np.flatnonzero(self.is_open_N), len(self.ids)
        ranks_N, firsts_N = np.arange(count) - count * self.is_ruled_out_N, np.full(count, count)
        np.minimum.at(firsts_N, self.clusters_N[rows], ranks_N[rows])
        return firsts_N[self.clusters_N] == ranks_N

    def group_of(self, row: int) -> list[int]:
        """It and its copies."""
        is_alone = self._sizes_N[self.clusters_N[row]] == 1
        return [row] if is_alone else np.flatnonzero(self.clusters_N == self.clusters_N[row]).tolist()

    def followers_of(self, row: int) -> list[int]:
        """The copies for which a decision on it also holds: those whose class nobody has said."""
        others = (x for x in self.group_of(row) if x != row and not self.is_trusted_N[x])
        return [x for x in others if self.states_N[x] == RULED_OUT or not self.has_own_word(x)]

    def decide(self, choices: Changes) -> dict[int, Choice | None]:
        """Also for their followers. `restore` the result to undo it."""
        changes = {
            copy: choice and choice._replace(chosen_by=COPY)
            for row, choice in choices.items()
            for copy in self.followers_of(row)
            if self._follows(copy, row, choice)
        } | dict(choices)
        return self.restore({row: self._revised(row, choice) for row, choice in changes.items()})

    def separate(self, rows: Collection[int], reviewer: str, time: str) -> dict[int, Choice | None]:
        """These are no copies of anything, so a decision that came by way of a copy lapses."""
        changes: dict[int, Choice | None] = {}
        for row in rows:
            rest = [x for x in self.group_of(row) if x not in rows]
            if not any(map(self.has_own_word, rest)):
                changes |= {x: None for x in rest if x in self.choices}
            own = (
                self.choices[row]
                if self.has_own_word(row) or self.states_N[row] == RULED_OUT
                else Choice(UNDECIDED, reviewer=reviewer, time=time)
            )
            changes[row] = own._replace(is_not_a_copy=True)
        return self.restore(changes)

    def restore(self, changes: Changes) -> dict[int, Choice | None]:
        """Set exactly these rows. It returns what they had, once they are on disk."""
        before, ids = (
            {row: self.choices.get(row) for row in changes},
            {x: plain_id(self.ids[x]) for x in changes},
        )
        self.file.change(
            {
                ids[row]: x and x.as_decision(ids[row], self.given_N[row], self.classes)
                for row, x in changes.items()
            }
        )
        for row, choice in changes.items():
            self.choices.pop(row, None)
            self.states_N[row] = choice.label if choice else UNDECIDED
        self.choices |= {row: choice for row, choice in changes.items() if choice}
        self.version += 1
        if any(choice and choice.is_not_a_copy for choice in (*before.values(), *changes.values())):
            self._regroup()
        return before

    def follow_the_file(self) -> None:
        """In case that somebody has edited it."""
        if self.file.reread():
            self._take_in_the_file()

    def noise_rate(self) -> Interval:
        """Of the labels that were open when the review began. Like the audit's, it leaves its junk out."""
        rows = np.intersect1d(self._fair_sample(), self._population)
        is_wrong_R = self.states_N[rows] != self.given_N[rows]
        return self._interval.after(np.searchsorted(self._population, rows), is_wrong_R)

    def audit_job(self, with_decisions: bool = True) -> Job[TeacherAudit]:
        table = self.table
        if with_decisions:
            is_classed_N, ruled_out_N = self.states_N > NO_CLASS, table.ruled_out_N.copy()
            previous_N = np.where(is_classed_N, self.given_N, table.previous_labels_N)
            previous_N[self._fair_sample()] = UNLABELLED
            for row in np.flatnonzero(self.states_N == RULED_OUT).tolist():
                ruled_out_N[row] = UNLABELLED if (shown := self.choices[row].shown) == NO_CLASS else shown
            table = replace(
                table,
                labels_N=np.where(is_classed_N, self.states_N, self.given_N),
                previous_labels_N=previous_N,
                ruled_out_N=ruled_out_N,
                is_reviewed_N=table.is_reviewed_N | is_classed_N,
                is_outlier_N=self.is_junk_N,
                clusters_N=self.clusters_N,
            )
        return partial(Features.at_hand(self.work).with_networks(self.work.folder).audit, table)

    def has_own_word(self, row: int) -> bool:
        return self.states_N[row] != UNDECIDED and self.choices[row].chosen_by != COPY

    def _follows(self, copy: int, row: int, choice: Choice | None) -> bool:
        """It is given no class that was ruled out for it, and its own given label is not ruled out unseen."""
        if choice is None:
            return not self.has_own_word(copy) and self.states_N[copy] == self.states_N[row]
        if self.has_own_word(copy):
            return choice.is_final and choice.label != self.choices[copy].shown
        return choice.is_final or self.given_N[copy] != choice.shown

    def _revised(self, row: int, new: Choice | None) -> Choice | None:
        """A changed decision keeps the suggestion that was first seen, and why the image first came up."""
        if not (old := self.choices.get(row)):
            return new
        if not new:
            return old.taken_back()
        if old.label == RULED_OUT and new.is_final and new.chosen_by == BY_HAND:
            new = new._replace(chosen_by=UNTICKED)
        is_revised = old.label != UNDECIDED and new.label != RULED_OUT
        return new._replace(
            shown=old.shown if is_revised else new.shown,
            chosen_by=old.chosen_by if old.is_final and old.chosen_by not in (BULK, COPY) else new.chosen_by,
            is_not_a_copy=old.is_not_a_copy,
        )

    def _fair_sample(self) -> Labels:
        """The random reviews, and the decided images that their draw has passed over."""
        is_random_N = np.zeros(len(self.ids), bool)
        is_random_N[[row for row, choice in self.decided.items() if choice.chosen_by == RANDOM]] = True
        passed = passed_by_the_shuffle(self._shuffled, self.states_N >= NO_CLASS, is_random_N)
        return np.union1d(np.flatnonzero(is_random_N), passed)

    def _regroup(self) -> None:
        is_alone_N = np.zeros(len(self.ids), bool)
        is_alone_N[[row for row, choice in self.choices.items() if choice.is_not_a_copy]] = True
        self.clusters_N = set_apart(grouping_by(self.table.clusters_N), is_alone_N)
        self._sizes_N = np.bincount(self.clusters_N)

    def _take_in_the_file(self) -> None:
        """A decision about another label than today's stays in the file, and its image is open again."""
        self.choices: dict[int, Choice] = {}
        """Oldest first."""
        self.states_N: Labels = np.full(len(self.ids), UNDECIDED)
        numbers = {name: number for number, name in enumerate(self.classes)}
        for id, decision in self.file.by_id.items():
            if (row := self._rows_by_id.get(id)) is None or (
                self.is_trusted_N[row] and not decision.is_not_a_copy
            ):
                continue
            if choice := Choice.of(decision, self.classes[self.given_N[row]], numbers):
                self.choices[row], self.states_N[row] = choice, choice.label
        self.version += 1
        self._regroup()
