"""A review's queue as tasks for Label Studio."""

import json
import posixpath
import shlex
from collections.abc import Sequence
from urllib.parse import quote
from xml.sax.saxutils import quoteattr

import numpy as np

from coteach.core.places import LocalPlace
from coteach.data.decisions import NO_CLASS_CHOICE
from coteach.review.opening import OpenReview


def tasks(review: OpenReview, count: int) -> bytes:
    """The open images of the highest priority, each with the suggestion as its prediction."""
    session, root, found = review.session, posixpath.dirname(images_folder(review) or "/"), []
    is_ruled_out_N = session.is_ruled_out_N
    for row, _ in session.queue(count, session.is_open_N, random_share=0):
        id, file = session.ids[row], review.images.place(row, "Use `coteach review` for them.")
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
        found.append(
            {
                "data": {
                    "image": url,
                    "coteach_id": id,
                    "given": given,
                    "suggested": "none" if is_ruled_out_N[row] else suggested,
                },
                "predictions": [] if is_ruled_out_N[row] else [prediction],
            }
        )
    return json.dumps(found, indent=1).encode()


def images_folder(review: OpenReview) -> str | None:
    """The folder that holds all local images, if there are any."""
    files = map(review.images.original, np.flatnonzero(~review.session.is_val_N).tolist())
    folders = {
        posixpath.dirname(posixpath.normpath(file.path)) for file in files if isinstance(file, LocalPlace)
    }
    return posixpath.commonpath(folders) if folders else None


def labelling_config(classes: Sequence[str]) -> str:
    """The choices come above the image, since one of them is ticked already and must be seen."""
    choices = "".join(f"<Choice value={quoteattr(name)}/>" for name in (*classes, NO_CLASS_CHOICE))
    return (
        '<View><Header value="Given: $given. Suggested: $suggested"/>'
        f'<Choices name="choice" toName="image" showInline="true" required="true">{choices}</Choices>'
        '<Image name="image" value="$image"/></View>'
    )


def instructions(review: OpenReview, file: str) -> list[str]:
    start, storage = "label-studio start", []
    if folder := images_folder(
        review
    ):  # It serves only the files of a storage, which must be below its root.
        root = shlex.quote(posixpath.dirname(folder))
        start = (
            "LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true "
            f"LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT={root} {start}"
        )
        storage = [
            f"Under Settings, Cloud Storage, add a source of the type Local Files, with the path {folder}. "
            "Do not sync it."
        ]
    steps = [
        f"Start Label Studio:\n   {start}",
        f"Create a project with this labelling config:\n   {labelling_config(review.session.classes)}",
        *storage,
        f"Import {file}, and label.",
        f"Export as JSON, and train with that file:\n   {review.command('run')} --corrections export.json",
    ]
    return [f"{number}. {step}" for number, step in enumerate(steps, 1)]
