"""The images that a review is about, by row: those of train, then val, then the outliers."""

import os
import tempfile
import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from coteach.auditing.workspace import Workspace
from coteach.core.errors import InputError
from coteach.core.places import Place
from coteach.data.decoding import DecodeError, open_picture, opening
from coteach.data.image_table import ImageTable
from coteach.data.originals import Originals
from coteach.data.source import Content, read_content
from coteach.report.gallery import small_file

QUALITY = 88


class Size(NamedTuple):
    width: int
    height: int
    bytes: int


class ReviewedImages:
    """Parquet and tar files cannot skip to an image, so theirs are copied into one temporary file."""

    def __init__(self, work: Workspace, images: ImageTable) -> None:
        self._work, self._squares, self._prepared_rows_N = work, work.pixels(images), images.prepared_rows_N
        self._found: dict[int, Place | tuple[int, int]] = {}
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115
        self._finding = threading.Thread(target=self._find, daemon=True)
        self._finding.start()

    def original(self, row: int) -> Content | None:
        """None if it cannot be told from another image's."""
        self._finding.join()
        return self._found_so_far(row)

    def place(self, row: int, advice: str) -> Place:
        if (file := self.original(row)) is None or isinstance(file, bytes):
            raise InputError(
                f"These images are not files of their own, so nothing can point at them. {advice}"
            )
        return file

    def size(self, row: int) -> Size:
        try:
            content = read_content(self.original(row) or b"")
            with opening(content) as picture:
                return Size(picture.width, picture.height, len(content))
        except DecodeError:
            return Size(0, 0, 0)

    def best_of(self, copies: Sequence[int]) -> int:
        """It has the most pixels, or else the file that is least compressed."""
        if len(copies) == 1:
            return copies[0]
        return max(copies, key=lambda row: ((size := self.size(row)).width * size.height, size.bytes))

    def file(self, row: int, side: int) -> tuple[str, bytes]:
        """A media type and a picture that any browser shows. Failing the original, the prepared square."""
        try:
            picture = open_picture(
                read_content(self._found_so_far(row) or b""), side, self._work.manifest.framing
            )
        except DecodeError:
            picture = Image.fromarray(self._squares.gather(np.array([row]))[0])
        return small_file(picture, side, QUALITY)

    def _found_so_far(self, row: int) -> Content | None:
        found = self._found.get(int(self._prepared_rows_N[row]))
        return os.pread(self._spool.fileno(), *found) if isinstance(found, tuple) else found

    def _find(self) -> None:
        offset = 0
        for row, content in Originals(self._work.dataset, self._work.table).at(self._prepared_rows_N):
            if isinstance(content, bytes):
                os.pwrite(self._spool.fileno(), content, offset)
                self._found[row], offset = (len(content), offset), offset + len(content)
            else:
                self._found[row] = content
