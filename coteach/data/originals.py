"""From the rows of an image table back to the user's own files."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import pyarrow.compute as pc

from coteach.data.dataset import Dataset
from coteach.data.image_table import ImageTable
from coteach.data.source import Content, Source
from coteach.quality.types import Labels


class Originals:
    """Ids can repeat, so images are matched by their order. An id of which one was skipped has no file."""

    def __init__(self, dataset: Dataset, table: ImageTable) -> None:
        """`table` has every prepared image, in its order."""
        self._parts: list[tuple[Source, Labels]] = []
        for split, source in dataset.sources.items():
            rows, distinct = np.flatnonzero(table.came_in(split)), source.ids.unique()
            of_source, of_table = (
                pc.index_in(ids, distinct).fill_null(len(distinct)).to_numpy()
                for ids in (source.ids, table.ids_N.take(rows))
            )
            is_whole = np.equal(*(np.bincount(x, minlength=len(distinct) + 1) for x in (of_source, of_table)))
            self._parts.append((source.select(is_whole[of_source]), rows[is_whole[of_table]]))

    def at(self, rows: Labels) -> Iterator[tuple[int, Content]]:
        """Each of these rows that has an original file, with that file."""
        for source, rows_M in self._parts:
            if count := int((is_wanted_M := np.isin(rows_M, rows)).sum()):
                # Parquet cannot skip to a row, but need not be read past the last one.
                contents = islice(source.select(is_wanted_M).contents(), count)
                yield from zip(rows_M[is_wanted_M].tolist(), contents, strict=True)

    def count(self, rows: Labels) -> int:
        """How many `at` gives."""
        return sum(int(np.isin(rows_M, rows).sum()) for _, rows_M in self._parts)
