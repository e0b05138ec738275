"""A review's queue as tasks for Label Studio."""

import json
import posixpath
from collections.abc import Sequence
from urllib.parse import quote
from xml.sax.saxutils import quoteattr

import numpy as np

from coteach.core.places import LocalPlace
from coteach.review.opening import OpenReview


def tasks(review: OpenReview, count: int) -> bytes:
    """The open images of the highest priority, each with the suggestion as its prediction."""
    session, root, found = review.session, document_root(review), []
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
                "data": {"image": url, "coteach_id": id, "given": given, "suggested": suggested},
                "predictions": [prediction],
            }
        )
    return json.dumps(found, indent=1).encode()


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
