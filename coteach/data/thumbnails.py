"""Small versions of prepared images, for finding copies and for auditing without a backbone."""

import hashlib

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from coteach.core.executor import Allocation
from coteach.data.prepared import Split
from coteach.data.run_data import PIXELS, RunData
from coteach.quality.copies import SKETCH_SIDE, Pixels
from coteach.quality.neighbours import blocks_of

IMAGES_PER_READ = 128


def thumbnails(images: Split, rows: np.ndarray | slice, side: int) -> Pixels:
    """[N, side, side, RGB]."""
    rows = np.arange(*rows.indices(len(images))) if isinstance(rows, slice) else rows
    blocks = (images.gather(rows[block]) for block in blocks_of(len(rows), IMAGES_PER_READ))
    small = [_scaled(Image.fromarray(pixels), side) for block in blocks for pixels in block]
    return np.array(small, np.uint8).reshape(-1, side, side, 3)


def averaging_matrix(side: int, smaller: int) -> NDArray[np.float32]:
    """[smaller, side]. From both sides, it shrinks a square by the means of blocks of its pixels."""
    blocks = np.arange(side) * smaller // side == np.arange(smaller)[:, None]
    return (blocks / blocks.sum(1, keepdims=True)).astype(np.float32)


def sketch_rows(data: RunData, rows: range, allocation: Allocation) -> tuple[Pixels, np.ndarray]:
    """A job: a grey sketch of each of these prepared images, and a digest of its pixels."""
    images, sketches, digests = data.prepared(PIXELS).everything(), [], []
    for block in blocks_of(len(rows), IMAGES_PER_READ):
        for pixels in images.gather(np.array(rows[block])):
            sketches.append(_scaled(Image.fromarray(pixels).convert("L"), SKETCH_SIDE))
            digests.append(hashlib.sha256(pixels).digest()[:8])
    return np.stack(sketches), np.frombuffer(b"".join(digests), np.uint64)


def _scaled(picture: Image.Image, side: int) -> Pixels:
    return np.asarray(picture.resize((side, side), Image.Resampling.BILINEAR))
