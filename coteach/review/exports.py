"""What a review gives away: the cleaned dataset as a manifest, and a queue as Label Studio tasks."""

import io
import json
import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, Literal
from urllib.parse import quote
from xml.sax.saxutils import quoteattr

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from coteach.core.errors import InputError
from coteach.core.places import LocalPlace, Place
from coteach.core.spreadsheet import write_rows
from coteach.data.source import read_content
from coteach.quality.label_audit import last_of_their_class
from coteach.quality.sampling import group_sizes
from coteach.quality.types import Labels
from coteach.review.opening import OpenReview
from coteach.review.session import NO_CLASS, UNDECIDED

Suggestions = Literal["take", "drop", "ignore"]
"""What becomes of a flagged image that nobody has decided on."""

COLUMNS = ("image", "label", "label_from", "id")
IMAGES_PER_ROW_GROUP = 64
INSIDE_TABLES = "These images are not files of their own, so nothing can point at them."


def cleaned_rows(review: OpenReview, suggestions: Suggestions = "take") -> Iterator[tuple[int, str, str]]:
    """Each row that stays, its label, and where that is from. Junk, leaks and further copies are left out."""
    session, audit = review.session, review.session.audit
    is_given_val = "val" in review.dataset.account.readings or session.work.config.data.train is None
    copies_N = _copies_but_frames(review)
    # In a group of copies, one that a person has seen represents the others.
    is_spoken_for_N = session.is_open_N & np.isin(copies_N, copies_N[~session.is_open_N])
    is_junk_N = np.where(session.decided_N == UNDECIDED, session.is_outlier_N, session.decided_N == NO_CLASS)
    of_given_N, groups = session.posterior.of_labels(session.given_N), defaultdict[int, list[int]](list)
    is_last_N = last_of_their_class(session.given_N, of_given_N)
    for row in np.flatnonzero(~(session.is_val_N & is_given_val | is_spoken_for_N | is_junk_N)).tolist():
        groups[copies_N[row]].append(row)
    for copies in groups.values():
        row = max(copies, key=of_given_N.__getitem__)
        label, origin = session.given_N[row], "reviewed" if session.is_trusted_N[row] else "given"
        if session.decided_N[row] != UNDECIDED:
            label, origin = session.decided_N[row], "reviewed"
        elif origin == "given" and audit.alternatives_N[row] != label and suggestions != "ignore":
            if suggestions == "drop" and not is_last_N[row]:
                continue
            is_taken = suggestions == "take" and audit.is_sure_N[row]
            label, origin = (audit.alternatives_N[row], "suggested") if is_taken else (label, "unsure")
        yield (
            copies[0] if len(copies) == 1 else max(copies, key=review.images.quality),
            session.classes[label],
            origin,
        )


def _copies_but_frames(review: OpenReview) -> Labels:
    """Within a scene of several pictures, those nearly alike are its frames. Equal files are copies."""
    images, clusters_N = review.session.table, review.session.clusters_N
    scenes_N, files_N = images.scenes_N, images.keys_N.dictionary_encode().indices.to_numpy()
    return np.where(group_sizes(scenes_N) > group_sizes(clusters_N), len(images) + files_N, clusters_N)


def cleaned_csv(review: OpenReview, suggestions: Suggestions = "take") -> bytes:
    advice = "Give an --output that ends in .parquet, which holds them."
    rows = (
        (str(_file(review, row, advice)), label, origin, review.session.ids[row])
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


def label_studio_tasks(review: OpenReview, count: int) -> bytes:
    """The open images of the highest priority, each with the suggestion as its prediction."""
    session, root, tasks = review.session, document_root(review), []
    for row, _ in session.queue(count, random_share=0):
        id, file = session.ids[row], _file(review, row, "Use `coteach review` for them.")
        # It came from there.
        if id.startswith(("/data/upload/", "/data/local-files/", "http://", "https://")):
            url = id
        else:
            url = (
                f"/data/local-files/?d={quote(posixpath.relpath(file.path, root))}"
                if isinstance(file, LocalPlace)
                else str(file)
            )
        given, suggested = (session.classes[x[row]] for x in (session.given_N, session.audit.alternatives_N))
        result = {
            "type": "choices",
            "from_name": "choice",
            "to_name": "image",
            "value": {"choices": [suggested]},
        }
        score = round(1 - float(session.audit.priorities_N[row]), 4)
        prediction = {"model_version": "coteach", "score": score, "result": [result]}
        tasks.append(
            {
                "data": {"image": url, "coteach_id": id, "given": given, "suggested": suggested},
                "predictions": [prediction],
            }
        )
    return json.dumps(tasks, indent=1).encode()


def document_root(review: OpenReview) -> str:
    """The parent of the folder that holds all local images: Label Studio wants a storage below its root."""
    files = map(review.images.original, np.flatnonzero(~review.session.is_val_N).tolist())
    folders = {
        posixpath.dirname(posixpath.normpath(file.path)) for file in files if isinstance(file, LocalPlace)
    }
    return posixpath.dirname(posixpath.commonpath(folders)) if folders else "/"


def labelling_config(classes: Sequence[str]) -> str:
    choices = "".join(f"<Choice value={quoteattr(name)}/>" for name in classes)
    image = '<Image name="image" value="$image"/>'
    return f'<View>{image}<Choices name="choice" toName="image">{choices}</Choices></View>'


def _file(review: OpenReview, row: int, advice: str) -> Place:
    if (file := review.images.original(row)) is None or isinstance(file, bytes):
        raise InputError(f"{INSIDE_TABLES} {advice}")
    return file
