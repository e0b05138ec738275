"""The cleaned dataset: which images stay, with which labels, and the files that hold it."""

import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from coteach.core.spreadsheet import write_rows
from coteach.data.decisions import COPY
from coteach.data.source import read_content
from coteach.quality.label_audit import last_of_their_class
from coteach.review.opening import OpenReview

Suggestions = Literal["take", "drop", "ignore"]
"""What becomes of a flagged image that nobody has decided on."""

COLUMNS = ("image", "label", "label_from", "id")
IMAGES_PER_ROW_GROUP = 64


def cleaned_rows(review: OpenReview, suggestions: Suggestions = "take") -> Iterator[tuple[int, str, str]]:
    """Each row that stays, its label, and where that is from. Junk, leaks and further copies are left out."""
    session, audit = review.session, review.session.audit
    is_given_val = "val" in review.dataset.account.readings or session.work.config.data.train is None
    of_given_N, groups = session.posterior.of_labels(session.given_N), defaultdict[int, list[int]](list)
    is_last_N, is_ruled_out_N = last_of_their_class(session.given_N, of_given_N), session.is_ruled_out_N
    for row in np.flatnonzero(~(session.is_val_N & is_given_val | session.is_junk_N)).tolist():
        groups[session.clusters_N[row]].append(row)

    def label_of(row: int) -> tuple[int, str] | None:
        given = session.given_N[row]
        if session.is_trusted_N[row] or session.states_N[row] >= 0:
            return given if session.is_trusted_N[row] else session.states_N[row], "reviewed"
        if is_ruled_out_N[row]:
            return given, "unsure"
        if audit.alternatives_N[row] == given or suggestions == "ignore":
            return given, "given"
        if suggestions == "drop" and not (is_last_N[row] or _is_spoken_of(review, row)):
            return None
        is_taken = suggestions == "take" and audit.is_sure_N[row]
        return (audit.alternatives_N[row], "suggested") if is_taken else (given, "unsure")

    for copies in (x for group in groups.values() for x in _interchangeable(review, group)):
        likeliest = max(copies, key=lambda row: (session.states_N[row] >= 0, of_given_N[row]))
        for row in _staying(review, copies):
            if found := label_of(row if _is_spoken_of(review, row) else likeliest):
                yield row, session.classes[found[0]], found[1]


def staying_copies(review: OpenReview, group: Sequence[int]) -> list[int]:
    """Those of a group of copies that the cleaned dataset has, unless they are junk."""
    return [row for copies in _interchangeable(review, group) for row in _staying(review, copies)]


def _interchangeable(review: OpenReview, group: Sequence[int]) -> list[Sequence[int]]:
    """Within a scene of several pictures, those nearly alike are its frames. Only equal files are copies."""
    images = review.session.table
    if len(group) == 1 or not review.session.is_frame_N[group[0]]:
        return [group]
    by_file = defaultdict[bytes, list[int]](list)
    for row in group:
        by_file[images.keys_N[row].as_py()].append(row)
    return list(by_file.values())


def _staying(review: OpenReview, copies: Sequence[int]) -> list[int]:
    return [row for row in copies if _is_spoken_of(review, row)] or [review.images.best_of(copies)]


def _is_spoken_of(review: OpenReview, row: int) -> bool:
    """Whether a person has said something about this very image, in this review or an earlier one."""
    session, earlier = review.session, review.dataset.review
    if choice := session.choices.get(row):
        return choice.chosen_by != COPY
    id = session.ids[row]
    return (
        (id in earlier.ids and id not in earlier.copies)
        or id in earlier.not_copies
        or id in earlier.ruled_out
    )


def cleaned_csv(review: OpenReview, suggestions: Suggestions = "take") -> bytes:
    advice = "Give an --output that ends in .parquet, which holds them."
    rows = (
        (str(review.images.place(row, advice)), label, origin, review.session.ids[row])
        for row, label, origin in cleaned_rows(review, suggestions)
    )
    write_rows(text := io.StringIO(), COLUMNS, rows)
    return text.getvalue().encode()


def write_cleaned_parquet(review: OpenReview, suggestions: Suggestions, sink: Any) -> None:
    """With the images' own bytes."""
    image = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    schema = pa.schema({"image": image, "label": pa.string(), "label_from": pa.string()})
    ids, rows = review.session.ids, cleaned_rows(review, suggestions)
    with pq.ParquetWriter(sink, schema) as writer:
        while group := list(islice(rows, IMAGES_PER_ROW_GROUP)):
            numbers, labels, origins = zip(*group, strict=True)
            images = [
                {"bytes": read_content(review.images.original(row) or b""), "path": ids[row]}
                for row in numbers
            ]
            writer.write_table(pa.table([images, labels, origins], schema=schema))
