"""The rows of a corrections file: what a person has said about one image."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from coteach.core.errors import InputError
from coteach.core.places import Place
from coteach.core.spreadsheet import as_line
from coteach.data.classes import respell, some
from coteach.data.readers.columns import TableOptions, named
from coteach.data.readers.manifests import read_records
from coteach.data.source import Source, class_name, plain_id

ACCEPT, REJECT, NO_CLASS = "accept", "reject", "no_class"
RULED_OUT = "ruled_out"
"""The suggestion is wrong, and the class is still open. With no class named, the image is not junk."""
COLUMNS = ("id", "given_label", "suggested_label", "decision")
COLUMNS_OF_THE_REPORT = (*COLUMNS, "shown", "chosen_by")
"""Format 2 adds the suggestion that the reviewer saw, and why the image came up."""
ALL_COLUMNS = (*COLUMNS_OF_THE_REPORT, "not_a_copy", "reviewer", "time")
"""Format 3."""
RANDOM, PRIORITY, BY_HAND, BULK, COPY = "random", "priority", "hand", "bulk", "copy"
"""Values of `chosen_by`. A `COPY` has the decision that was made on another image of its group."""
UNTICKED = "ruled_out"
"""Another value: the image came up because its suggestion had been ruled out."""
NO_CLASS_CHOICE = "(no class)"
"""What Label Studio offers beside the classes."""
YES = ("yes", "true")
WORDS = {
    **dict.fromkeys((ACCEPT, "accepted", *YES), ACCEPT),
    **dict.fromkeys((REJECT, "rejected", "no", "false"), REJECT),
    **dict.fromkeys((NO_CLASS, "no class"), NO_CLASS),
    **dict.fromkeys((RULED_OUT, "ruled out"), RULED_OUT),
    "": "",
}
OPTIONS = TableOptions(of_predictions=True, is_reviewed=True)


class Decision(NamedTuple):
    id: str
    given: str | None
    """The label that was reviewed, if the file says."""
    word: str
    """Blank if all that was said is `is_not_a_copy`."""
    label: str | None = None
    """The class that was accepted or ruled out."""
    shown: str = ""
    chosen_by: str = ""
    is_not_a_copy: bool = False
    reviewer: str = ""
    time: str = ""

    @property
    def is_final(self) -> bool:
        """Whether it settles the image's class."""
        return self.word in (ACCEPT, REJECT, NO_CLASS)

    @property
    def accepted(self) -> str | None:
        return self.label if self.word == ACCEPT else None

    def as_line(self) -> str:
        label = self.label or ("" if self.word == RULED_OUT else self.shown)
        cells = [self.id, self.given or "", label, self.word, self.shown, self.chosen_by]
        return as_line([*cells, "true" * self.is_not_a_copy, self.reviewer, self.time])


def read_decisions(file: Place, train: Source, warn: Callable[[str], None]) -> list[Decision]:
    if not file.exists() or file.is_folder():
        raise InputError(f"There is no file {file}, which --corrections names.")
    columns, records = read_records(file, OPTIONS)
    header = list(records[0]) if records else []
    found = {name: spellings[0] for name in ALL_COLUMNS if (spellings := named(header, [name]))}
    if "decision" not in found and named(header, ["flagged", "suggested_label"]):
        raise InputError(
            f"{file} holds suggestions, and no decisions. Add a column `decision`: {ACCEPT} or {REJECT}."
        )
    read = (columns.label, found.get("given_label"))
    if unread := [name for name in header if "label" in name.lower() and name not in read]:
        warn(f"The labels in {file} are read from its column {columns.label!r}, and not from {some(unread)}.")
    found |= {"id": columns.image, "suggested_label": columns.label}
    rows = [{name: record[column] or "" for name, column in found.items()} for record in records]
    if "coteach_id" in header:  # Our tasks, back from Label Studio.
        rows = [_of_a_task(row, record) for row, record in zip(rows, records, strict=True)]
    decisions = [x for row in rows if (x := _as_written(row, file)).word or x.is_not_a_copy]
    ids = [decision.id for decision in decisions]

    def classes_in(cells: Iterable[str | None]) -> list[str | None]:
        sources = {"train": train, "corrected": Source.of(file, ids, cells, list)}
        return respell(sources, warn)["corrected"].labels.to_pylist()

    spelt = zip(classes_in(x.given for x in decisions), classes_in(x.label for x in decisions), strict=True)
    pairs = zip(decisions, spelt, strict=True)
    return list(dict.fromkeys(x._replace(given=given, label=label) for x, (given, label) in pairs))


def _of_a_task(row: dict[str, str], record: dict[str, str]) -> dict[str, str]:
    row |= {"given_label": record.get("given", ""), "chosen_by": PRIORITY}
    is_junk = row["suggested_label"] == NO_CLASS_CHOICE
    return row | {"decision": NO_CLASS} if is_junk else row


def _as_written(row: dict[str, str], file: Place) -> Decision:
    """`row` has our names for the columns that the file has."""
    id, label, given = row["id"], row["suggested_label"], row.get("given_label")
    if (word := WORDS.get(row.get("decision", ACCEPT if label else "").lower())) is None:
        raise InputError(
            f"{file} has the decision {row['decision']!r}. "
            f"Write {ACCEPT}, {REJECT}, {NO_CLASS} or {RULED_OUT}, or leave it blank."
        )
    if word == ACCEPT and not class_name(label):
        raise InputError(f"{file} accepts no label for {id}: its label is blank or -1.")
    if word in (REJECT, NO_CLASS) and "shown" in row and label not in ("", row["shown"], given):
        raise InputError(
            f"{file} says {row['decision']} for {id}, and also gives it the class {label!r}. "
            f"For that class, write {ACCEPT}."
        )
    return Decision(
        plain_id(id),
        given,
        word,
        label if word in (ACCEPT, RULED_OUT) else None,
        row.get("shown", label if word == REJECT else ""),
        row.get("chosen_by", "").lower(),
        row.get("not_a_copy", "").lower() in YES,
        row.get("reviewer", ""),
        row.get("time", ""),
    )
