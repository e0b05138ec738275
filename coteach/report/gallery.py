"""Which suspect images the report shows, and their thumbnails."""

import base64
import io
import json
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from coteach.data.decoding import CENTRE_CROP, DecodeError, Framing, open_picture
from coteach.data.source import Content, read_content
from coteach.report.evidence import Suspect

MAX_SUSPECTS, MAX_BYTES = 1200, 6_000_000
SIDE, SIDE_OF_A_SUSPECT, LARGEST_LOSSLESS_SIDE = 128, 288, 40
BYTES_PER_CARD = 200


def choose(
    given_N: NDArray[np.int64], scores_N: np.ndarray, is_open_N: NDArray[np.bool_]
) -> NDArray[np.int64]:
    """Rows by priority. The most suspect of all alternate with those of each class, for the filter."""
    by_score = np.flatnonzero(is_open_N)[np.argsort(-scores_N[is_open_N], kind="stable")]
    labels, places = given_N[by_score], np.arange(len(by_score))
    by_class = np.argsort(labels, kind="stable")
    in_class = np.empty_like(places)
    in_class[by_class] = places - np.searchsorted(labels[by_class], labels[by_class])
    in_turns = np.argsort(np.argsort(in_class, kind="stable"))
    return by_score[np.argsort(np.minimum(places, in_turns), kind="stable")[:MAX_SUSPECTS]]


def within_budget(by_priority: Iterable[Suspect]) -> list[Suspect]:
    """As many as the page has room for, most suspect first."""
    room, kept = MAX_BYTES, []
    for suspect in by_priority:
        room -= BYTES_PER_CARD + len(json.dumps(suspect.id)) + len(suspect.picture or "")
        if room < 0:
            break
        kept.append(suspect)
    return sorted(kept, key=lambda suspect: -suspect.score)


def thumbnail(content: Content, side: int = SIDE, framing: Framing = CENTRE_CROP) -> str | None:
    """The whole picture, without its metadata. None if the file has gone since it was prepared."""
    try:
        return data_uri(open_picture(read_content(content), side, framing), side)
    except DecodeError:
        return None


def data_uri(picture: Image.Image, side: int = SIDE) -> str:
    kind, content = small_file(picture, side)
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def small_file(picture: Image.Image, side: int, quality: int = 70) -> tuple[str, bytes]:
    """Its media type and content. It holds none of the picture's metadata."""
    picture.thumbnail((side, side))
    picture.info.clear()
    kind = "png" if max(picture.size) <= LARGEST_LOSSLESS_SIDE else "jpeg"
    picture.save(file := io.BytesIO(), kind, quality=quality)
    return f"image/{kind}", file.getvalue()
