"""`--corrections`: reviewed labels, as the report's CSV file or as a table of ids and labels."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from coteach.core.errors import InputError
from coteach.core.files import digest
from coteach.core.places import Place, place_of
from coteach.data.classes import label_counts, some
from coteach.data.decisions import COPY, NO_CLASS, RANDOM, RULED_OUT, Decision, read_decisions
from coteach.data.label_history import LabelHistory
from coteach.data.source import Source, plain_id
from coteach.quality.review_queue import passed_by_the_shuffle, shuffled_by_id


@dataclass(frozen=True)
class Review:
    ids: frozenset[str] = frozenset()
    """The ids of the images that have a decision, be it to keep their label."""
    changed: int = 0
    statements: LabelHistory = field(default_factory=LabelHistory.empty, compare=False)
    """Each decision as a trusted label. A rejection confirms the label that was reviewed."""
    no_class: frozenset[str] = frozenset()
    random: frozenset[str] = frozenset()
    """These came up at random, so they may validate and calibrate."""
    selected: frozenset[str] = frozenset()
    """These are known to have come up for what the teacher thought of them, so they may not."""
    previous: Mapping[str, str | None] = field(default_factory=dict, compare=False)
    """The label that each had before."""
    copies: frozenset[str] = frozenset()
    """These have the decision that was made on a copy of them."""
    ruled_out: Mapping[str, str | None] = field(default_factory=dict)
    """For images with no decision, a class that they do not have. None says that they are not junk."""
    not_copies: frozenset[str] = frozenset()

    @property
    def fingerprint(self) -> str | None:
        """Rejections leave the data as it is, but change which suspects the report shows."""
        kinds = [sorted(ids) for ids in (self.no_class, self.random, self.selected)]
        text = repr(sorted(self.ids)) + repr(kinds) * any(kinds)
        if self.ruled_out or self.not_copies:
            text += repr((sorted(self.ruled_out.items()), sorted(self.not_copies)))
        return digest(text) if self.ids or self.ruled_out or self.not_copies else None

    @property
    def note(self) -> str:
        junk = f" {len(self.no_class):,} of those belong to no class." * bool(self.no_class)
        refused = f" Suggestions that were ruled out: {len(self.ruled_out):,}." * bool(self.ruled_out)
        apart = f" Images that are not copies: {len(self.not_copies):,}." * bool(self.not_copies)
        return (
            f"Corrections changed {self.changed:,} of the training labels, "
            f"with {len(self.ids):,} reviewed.{junk}{refused}{apart}"
        )


def apply_corrections(
    train: Source, files: Sequence[str], warn: Callable[[str], None]
) -> tuple[Source, Review]:
    if not files:
        return train, Review()
    ids, before = train.ids.to_pylist(), train.labels.to_pylist()
    rows_by_id, labels, latest = defaultdict[str, list[int]](list), list(before), dict[str, Decision]()
    statements, ruled_out, not_copies = LabelHistory.empty(), dict[str, str | None](), set[str]()
    for row, id in enumerate(ids):
        rows_by_id[plain_id(id)].append(row)
    for file in map(place_of, files):
        decisions = read_decisions(file, train, warn)
        known = [decision for decision in decisions if decision.id in rows_by_id]
        if decisions and not known:
            raise InputError(
                f"{file} names no training image. Its ids are like {decisions[0].id!r}, "
                f"and the training images' are like {ids[0]!r}."
            )
        _refuse_unknown_classes(train, known, file)
        if unknown := [decision.id for decision in decisions if decision.id not in rows_by_id]:
            warn(f"{file} names images that are not in the train data: {some(unknown)}.")
        ruled_out |= {ids[row]: d.label for d in known if d.word == RULED_OUT for row in rows_by_id[d.id]}
        not_copies |= {ids[row] for d in known if d.is_not_a_copy for row in rows_by_id[d.id]}
        known = [decision for decision in known if decision.is_final]
        matches = {d: [r for r in rows_by_id[d.id] if d.given in (None, labels[r])] for d in known}
        _refuse_ambiguous(train, matches, file)
        # A label that is already the accepted one was corrected at the source.
        is_done = {d for d in known if d.label and any(labels[row] == d.label for row in rows_by_id[d.id])}
        if stale := [d.id for d, rows in matches.items() if not rows and d not in is_done]:
            warn(f"These labels have changed since {file} was made, so they stay: {some(stale)}.")
        decided = {row: decision.label or labels[row] for decision, rows in matches.items() for row in rows}
        statements += LabelHistory.of(
            "train", train.ids, list(decided.values()), str(file), True, list(decided)
        )
        labels = (given_labels(train) + statements).labels_of("train", len(train)).to_pylist()
        latest |= {ids[row]: decision for decision, rows in matches.items() for row in rows}
    changed = sum(old != new for old, new in zip(before, labels, strict=True))
    no_class = frozenset(id for id, decision in latest.items() if decision.word == NO_CLASS)
    random = frozenset(id for id, decision in latest.items() if decision.chosen_by == RANDOM)
    if 0 < len(random) < len(latest):
        masks = (np.array([id in chosen for id in ids]) for chosen in (latest, random))
        random |= {ids[row] for row in passed_by_the_shuffle(shuffled_by_id(ids), *masks)}
    if no_class:  # A class that holds nothing but junk is none.
        classes = {label for id, label in zip(ids, labels, strict=True) if id not in no_class}
        labels = [label if label in classes else None for label in labels]
    review = Review(
        frozenset(latest),
        changed,
        statements,
        no_class=no_class,
        random=random,
        selected=frozenset(id for id, decision in latest.items() if decision.chosen_by) - random,
        previous={id: label for id, label in zip(ids, before, strict=True) if id in latest},
        copies=frozenset(id for id, decision in latest.items() if decision.chosen_by == COPY),
        ruled_out={id: label for id, label in ruled_out.items() if id not in latest},
        not_copies=frozenset(not_copies),
    )
    return replace(train, labels=pa.array(labels, pa.string())), review


def given_labels(train: Source) -> LabelHistory:
    return LabelHistory.of("train", train.ids, train.labels, train.origin, trusted=False)


def _refuse_unknown_classes(train: Source, decisions: Sequence[Decision], file: Place) -> None:
    classes = label_counts(train.labels).keys()
    if unknown := sorted({decision.accepted for decision in decisions if decision.accepted} - classes):
        raise InputError(
            f"{file} has classes that the train data does not have: {some(unknown)}. "
            f"The train data has: {some(sorted(classes))}."
        )


def _refuse_ambiguous(train: Source, matches: dict[Decision, list[int]], file: Place) -> None:
    decided: dict[int, tuple[str | None, bool]] = {}
    for decision, rows in matches.items():
        outcome = decision.label, decision.word == NO_CLASS
        if any(decided.setdefault(row, outcome) != outcome for row in rows):
            raise InputError(f"{file} has two different decisions about {decision.id}.")
    shared = {
        row: decision
        for decision, rows in matches.items()
        if len(rows) > 1 and decision.label
        for row in rows
    }
    contents = train.select(np.isin(np.arange(len(train)), list(shared))).contents() if shared else ()
    first: dict[Decision, object] = {}
    for row, content in zip(sorted(shared), contents, strict=True):
        if first.setdefault(shared[row], content) != content:
            raise InputError(f"{file} corrects {shared[row].id}, but different training images have that id.")
