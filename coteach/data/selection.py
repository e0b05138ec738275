"""An entry of the cache that holds some of another's images. It points into the same packs."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from coteach.core.files import Stored
from coteach.core.storage import Location
from coteach.data.cache import drafting, fetch, is_complete, is_whole
from coteach.data.prepared import INDEX_FILE, MANIFEST_FILE, Manifest, PreparedData, SplitName, write_table


@dataclass(frozen=True)
class Selection:
    source_splits: tuple[SplitName, ...]
    """Rows are counted through these, one after another."""
    rows: Mapping[SplitName, NDArray[np.int64]]
    groups_N: NDArray[np.int64]
    scenes_N: NDArray[np.int64]
    manifest: Manifest
    documents: Mapping[str, Stored]
    """Further files of the new entry, by name."""

    def store(self, source: Location, target: Location) -> None:
        """Beside the source, on a disk or on S3, unless it is there already."""
        if isinstance(target, Path):
            with drafting(target.parent, target.name) as draft:
                if not is_whole(target):
                    self._write(source, draft)
                    draft.rename(target)
        elif not is_complete(target):
            self._write(source, target)

    def _write(self, source: Location, target: Location) -> None:
        everything = pa.concat_tables(_index(source, name) for name in self.source_splits)
        everything = everything.append_column("group", pa.array(self.groups_N))
        everything = everything.append_column("scene", pa.array(self.scenes_N))
        for name, rows in self.rows.items():
            write_table(target / name / INDEX_FILE, everything.take(rows))
        for file, document in self.documents.items():
            document.save(target / file)
        self.manifest.save(target / MANIFEST_FILE)


def _index(entry: Location, split: SplitName) -> pa.Table:
    index = pa.ipc.open_file((entry / split / INDEX_FILE).read_bytes()).read_all()
    return index if "pack" in index.column_names else PreparedData(fetch(entry)).split(split).located_index
