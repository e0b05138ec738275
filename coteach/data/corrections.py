"""`--corrections`: reviewed labels, as the report's CSV file or as a table of ids and labels."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from coteach.core.errors import InputError
from coteach.core.files import digest
from coteach.core.places import Place, place_of
from coteach.data.classes import label_counts, respell, some
from coteach.data.label_history import LabelHistory
from coteach.data.readers.columns import TableOptions, named
from coteach.data.readers.manifests import read_records
from coteach.data.source import Source, class_name, plain_id
from coteach.quality.review_queue import passed_by_the_shuffle, shuffled_by_id

ACCEPT, REJECT, NO_CLASS = "accept", "reject", "no_class"
COLUMNS = ("id", "given_label", "suggested_label", "decision")
ALL_COLUMNS = (*COLUMNS, "shown", "chosen_by")
"""Format 2 adds the suggestion that the reviewer saw, and why the image came up."""
RANDOM = "random"
WORDS = {
    **dict.fromkeys((ACCEPT, "accepted", "yes", "true"), True),
    **dict.fromkeys((REJECT, "rejected", "no", "false"), False),
    **dict.fromkeys((NO_CLASS, "no class"), None),
}
OPTIONS = TableOptions(of_predictions=True, is_reviewed=True)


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

    @property
    def fingerprint(self) -> str | None:
        """Rejections leave the data as it is, but change which suspects the report shows."""
        kinds = [sorted(ids) for ids in (self.no_class, self.random, self.selected)]
        text = repr(sorted(self.ids)) + repr(kinds) * any(kinds)
        return digest(text) if self.ids else None

    @property
    def note(self) -> str:
        junk = f" {len(self.no_class):,} of those belong to no class." * bool(self.no_class)
        return (
            f"Corrections changed {self.changed:,} of the training labels, "
            f"with {len(self.ids):,} reviewed.{junk}"
        )


class Decision(NamedTuple):
    id: str
    given: str | None
    """The label that was reviewed, if the file says."""
    label: str | None
    """None keeps the given one."""
    is_of_no_class: bool = False
    chosen_by: str = ""
    shown: str = ""


def apply_corrections(
    train: Source, files: Sequence[str], warn: Callable[[str], None]
) -> tuple[Source, Review]:
    if not files:
        return train, Review()
    ids, before = train.ids.to_pylist(), train.labels.to_pylist()
    rows_by_id, labels, latest = defaultdict[str, list[int]](list), list(before), dict[str, Decision]()
    statements = LabelHistory.empty()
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
    no_class = frozenset(id for id, decision in latest.items() if decision.is_of_no_class)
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
    )
    return replace(train, labels=pa.array(labels, pa.string())), review


def given_labels(train: Source) -> LabelHistory:
    return LabelHistory.of("train", train.ids, train.labels, train.origin, trusted=False)


def read_decisions(file: Place, train: Source, warn: Callable[[str], None]) -> list[Decision]:
    if not file.exists() or file.is_folder():
        raise InputError(f"There is no file {file}, which --corrections names.")
    columns, records = read_records(file, OPTIONS)
    header = list(records[0]) if records else []
    given, decision, shown, how = (
        [*named(header, [name]), ""][0] for name in ("given_label", *ALL_COLUMNS[3:])
    )
    if not decision and named(header, ["flagged", "suggested_label"]):
        raise InputError(
            f"{file} holds suggestions, and no decisions. Add a column `decision`: {ACCEPT} or {REJECT}."
        )
    if unread := [name for name in header if "label" in name.lower() and name not in (columns.label, given)]:
        warn(f"The labels in {file} are read from its column {columns.label!r}, and not from {some(unread)}.")
    records = [record for record in records if record[decision or columns.label]]
    if odd := [r[decision] for r in records if decision and r[decision].lower() not in WORDS]:
        raise InputError(
            f"{file} has the decision {odd[0]!r}. Write {ACCEPT}, {REJECT} or {NO_CLASS}, or leave it blank."
        )
    is_accepted = [not decision or WORDS[record[decision].lower()] for record in records]
    ids = [plain_id(record[columns.image]) for record in records]

    def classes_in(cells: Iterator[str | None]) -> list[str | None]:
        sources = {"train": train, "corrected": Source.of(file, ids, cells, list)}
        return respell(sources, warn)["corrected"].labels.to_pylist()

    pairs = list(zip(records, is_accepted, strict=True))
    if blank := [r[columns.image] for r, accepted in pairs if accepted and not class_name(r[columns.label])]:
        raise InputError(f"{file} accepts no label for {blank[0]}: its {columns.label} is blank or -1.")
    labels = classes_in(record[columns.label] if accepted else None for record, accepted in pairs)
    reviewed = classes_in(record[given] if given else None for record in records)
    for record, accepted in pairs if shown else ():
        if not accepted and record[columns.label] not in ("", record[shown], record.get(given)):
            raise InputError(
                f"{file} says {record[decision]} for {record[columns.image]}, and also gives it the class "
                f"{record[columns.label]!r}. For that class, write {ACCEPT}."
            )
    no_class = (accepted is None for accepted in is_accepted)
    more = ([record.get(column, "") if column else "" for record in records] for column in (how, shown))
    return list(dict.fromkeys(map(Decision, ids, reviewed, labels, no_class, *more)))


def _refuse_unknown_classes(train: Source, decisions: Sequence[Decision], file: Place) -> None:
    classes = label_counts(train.labels).keys()
    if unknown := sorted({decision.label for decision in decisions if decision.label} - classes):
        raise InputError(
            f"{file} has classes that the train data does not have: {some(unknown)}. "
            f"The train data has: {some(sorted(classes))}."
        )


def _refuse_ambiguous(train: Source, matches: dict[Decision, list[int]], file: Place) -> None:
    decided: dict[int, tuple[str | None, bool]] = {}
    for decision, rows in matches.items():
        outcome = decision.label, decision.is_of_no_class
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
