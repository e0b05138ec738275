"""From a prepared split's rows back to the user's own files."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from coteach.data.prepared import Split
from coteach.data.source import Content, Source


class Originals:
    """Ids can repeat. Without those of which an image was skipped, source and split have the same rows."""

    def __init__(self, source: Source, split: Split) -> None:
        prepared = split.index["id"].combine_chunks()
        distinct = source.ids.unique()
        of_source, of_split = (pc.index_in(ids, distinct).to_numpy() for ids in (source.ids, prepared))
        is_whole = np.bincount(of_source, minlength=len(distinct)) == np.bincount(
            of_split, minlength=len(distinct)
        )
        self.images = source.select(is_whole[of_source])
        self.rows: NDArray[np.int64] = np.flatnonzero(is_whole[of_split])
        """The split's row of each of `images`."""

    def at(self, rows: NDArray[np.int64]) -> Iterator[tuple[int, Content]]:
        """Each of these rows that has an original file, with that file, in rising order."""
        wanted = np.isin(self.rows, rows)
        if not wanted.any():
            return iter(())
        # Parquet cannot skip to a row, but need not be read past the last one.
        contents = islice(self.images.select(wanted).contents(), int(wanted.sum()))
        return zip(self.rows[wanted].tolist(), contents, strict=True)
