"""The work on one chunk of images. Every process of a decoding pool imports this file, so it stays light."""

import hashlib
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from coteach.core.storage import CloudPath
from coteach.data.decoding import CENTRE_CROP, DecodeError, Framing, fit, open_picture
from coteach.data.source import Content, read_content

DIGEST_BYTES = 16  # As `coteach.data.prepared.KEY_BYTES`, which such a process need not import.
CLOUD_READS_AT_ONCE = 16

# `open_picture` has a limit of its own.
warnings.simplefilter("ignore", Image.DecompressionBombWarning)


class Decoded(NamedTuple):
    file_digests: bytes
    """The digest of each file's bytes, end to end."""
    outcomes: list[bytes | DecodeError]
    """For each file, the digest of its picture, or why there are none."""
    pixels: NDArray[np.uint8]
    """One square for each file, left blank where there are none."""


def hash_chunk(contents: Sequence[Content | DecodeError]) -> bytes:
    return b"".join(map(file_digest, _read_all(contents)))


def decode_chunk(
    contents: Sequence[Content | DecodeError], size: int, framing: Framing = CENTRE_CROP
) -> Decoded:
    """A size of 0 checks the images, and keeps no pixels."""
    digests, outcomes, squares = bytearray(), list[bytes | DecodeError](), bytearray()
    blank = bytes(size * size * 3)
    for encoded in _read_all(contents):
        digests += file_digest(encoded)
        outcome, square = (
            (encoded, None) if isinstance(encoded, DecodeError) else _decode(encoded, size, framing)
        )
        outcomes.append(outcome)
        squares += square or blank
    return Decoded(
        bytes(digests), outcomes, np.frombuffer(squares, np.uint8).reshape(len(contents), size, size, 3)
    )


def square_chunk(
    contents: Sequence[Content | DecodeError], size: int, framing: Framing = CENTRE_CROP
) -> list[bytes | DecodeError]:
    """Each image's pixels, or why there are none."""
    return [
        encoded if isinstance(encoded, DecodeError) else _square(encoded, size, framing)
        for encoded in _read_all(contents)
    ]


def _square(encoded: bytes, size: int, framing: Framing) -> bytes | DecodeError:
    try:
        return fit(open_picture(encoded, size, framing), size, framing).tobytes()
    except DecodeError as error:
        return type(error)(str(error))


def _decode(encoded: bytes, size: int, framing: Framing) -> tuple[bytes | DecodeError, bytes | None]:
    """A digest that is the same for one picture in any file, and the picture's square."""
    try:
        picture = open_picture(encoded, size, framing)
    except DecodeError as error:
        return type(error)(str(error)), None  # Without the traceback, which holds the picture.
    # Of a large picture, the means of 4 × 4 pixels tell as much, and sooner.
    is_small = min(picture.size) < 256
    telling = (picture if is_small else picture.reduce(4)).tobytes()
    digest = hashlib.sha256(b"%d %d " % picture.size + telling).digest()[:DIGEST_BYTES]
    if is_small and picture.size == (size, size):
        return digest, telling
    return digest, fit(picture, size, framing).tobytes() if size else None


def try_reading(content: Content | DecodeError) -> bytes | DecodeError:
    try:
        return content if isinstance(content, DecodeError) else read_content(content)
    except DecodeError as error:
        return error


def _read_all(contents: Sequence[Content | DecodeError]) -> Iterator[bytes | DecodeError]:
    if not any(isinstance(content, CloudPath) for content in contents):
        yield from map(try_reading, contents)
        return
    with ThreadPoolExecutor(CLOUD_READS_AT_ONCE) as threads:
        for start in range(0, len(contents), CLOUD_READS_AT_ONCE):
            yield from threads.map(try_reading, contents[start : start + CLOUD_READS_AT_ONCE])


def file_digest(encoded: bytes | DecodeError) -> bytes:
    return (
        hashlib.sha256(encoded).digest()[:DIGEST_BYTES] if isinstance(encoded, bytes) else bytes(DIGEST_BYTES)
    )
