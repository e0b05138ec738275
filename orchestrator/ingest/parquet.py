"""A Parquet file in Hugging Face's layout: `image` as struct<bytes, path>, and a label column."""

import json
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from orchestrator.errors import InputError
from orchestrator.ingest.source import Sample

IMAGE_COLUMN = "image"
ROWS_A_BATCH = 256


class ParquetSource:
    """Reads two columns and no other, so a column of true labels cannot leak into training."""

    def __init__(self, path: Path, label_column: str) -> None:
        self.path, self.label_column = path, label_column
        try:
            self._file = pq.ParquetFile(path)
        except pa.ArrowException:
            raise InputError(f"{path} is neither a folder of classes nor a whole Parquet file.") from None
        schema = self._file.schema_arrow
        for column in IMAGE_COLUMN, label_column:
            if column not in schema.names:
                raise InputError(f"{path} has no column {column!r}. It has: {', '.join(schema.names)}.")

        image_type, label_type = schema.field(IMAGE_COLUMN).type, schema.field(label_column).type
        if not pa.types.is_struct(image_type) or image_type.get_field_index("bytes") < 0:
            raise InputError(f"{path}: column 'image' must be struct<bytes, path>, but is {image_type}.")
        if pa.types.is_dictionary(label_type):
            label_type = label_type.value_type
        if not (pa.types.is_integer(label_type) or label_type in (pa.string(), pa.large_string())):
            raise InputError(
                f"{path}: column {label_column!r} must be integers or text, but is {label_type}."
            )

        metadata = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
        feature = metadata.get("info", {}).get("features", {}).get(label_column, {})
        self.declared_classes: list[str] = feature.get("names", [])

    def __len__(self) -> int:
        return self._file.metadata.num_rows

    def __iter__(self) -> Iterator[Sample]:
        batches = self._file.iter_batches(ROWS_A_BATCH, columns=[IMAGE_COLUMN, self.label_column])
        try:
            for number, row in enumerate(row for batch in batches for row in batch.to_pylist()):
                image = row[IMAGE_COLUMN] or {}
                id = image.get("path") or f"{self.path.name}#{number}"
                yield Sample(id, self._class_name(row[self.label_column], id), image.get("bytes") or b"")
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{self.path} is damaged: {error}") from None

    def _class_name(self, label: int | str | None, id: str) -> str | None:
        if label is None or label == -1:
            return None
        if isinstance(label, str) or not self.declared_classes:
            return str(label).strip() or None
        if not 0 <= label < len(self.declared_classes):
            raise InputError(
                f"{self.path}: {id} has label {label}, but the file names only "
                f"{len(self.declared_classes)} classes, counted from 0."
            )
        return self.declared_classes[label]
