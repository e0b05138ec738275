"""Where each label came from: one row for each statement about an image. Users read it as a Parquet file.

An image may have no row, one, or several. Given labels, the trusted split and corrections are all rows, and
test labels never are. An image is known by its `split` and its `row` there as given, since ids can repeat.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from coteach.core.files import write_atomically
from coteach.core.storage import Location

FORMAT = 1
SCHEMA = pa.schema(
    {
        "split": pa.string(),
        "row": pa.int64(),
        "id": pa.string(),
        "label": pa.string(),
        "source": pa.string(),
        "trusted": pa.bool_(),
    },
    {"format": str(FORMAT)},
)


@dataclass(frozen=True)
class LabelHistory:
    rows: pa.Table

    @classmethod
    def empty(cls) -> Self:
        return cls(SCHEMA.empty_table())

    @classmethod
    def of(
        cls,
        split: str,
        ids: pa.Array,
        labels: pa.Array | Sequence[str | None],
        source: str,
        trusted: bool,
        rows: Sequence[int] | np.ndarray | None = None,
    ) -> Self:
        """What one source says about a split's images, or about these `rows`. A null says nothing."""
        positions = np.arange(len(ids)) if rows is None else np.array(rows, np.int64)
        splits, sources, flags = (pa.repeat(value, len(positions)) for value in (split, source, trusted))
        table = pa.table([splits, positions, ids.take(positions), labels, sources, flags], schema=SCHEMA)
        return cls(table.filter(table["label"].is_valid()))

    def __add__(self, later: "LabelHistory") -> "LabelHistory":
        return LabelHistory(pa.concat_tables([self.rows, later.rows]))

    def labels_of(self, split: str, images: int) -> pa.Array:
        """The label that stands for each image: its last trusted one, or else its last, or null."""
        rows = self.rows.filter(pc.equal(self.rows["split"], split)).sort_by("trusted")
        standing = np.full(images, -1)
        np.maximum.at(standing, rows["row"].to_numpy(), np.arange(len(rows)))
        return rows["label"].combine_chunks().take(pa.array(standing, mask=standing < 0))

    def save(self, path: Location) -> None:
        pq.write_table(self.rows, content := pa.BufferOutputStream())
        write_atomically(path, content.getvalue().to_pybytes())
