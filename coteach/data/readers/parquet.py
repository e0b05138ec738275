"""Parquet or Arrow, as one file or several. Images are Hugging Face's struct<bytes, path>, binary, or paths.

Only the image, label, split, annotator and group columns are used, so true labels cannot leak into training.
"""

import hashlib
import sys
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from coteach.core.errors import InputError
from coteach.core.places import Place
from coteach.data.readers.columns import SPLIT_FLAGS, TableOptions, has_boxes, label_text, named, split_text
from coteach.data.readers.split_names import columns_like_splits, unused_split_warnings
from coteach.data.readers.suffixes import ARROW, has_suffix
from coteach.data.readers.text import parse_json
from coteach.data.source import Content, Source

ROWS_PER_BATCH, BYTES_PER_BATCH = 256, 8 << 20
# A row group's size gives only the mean of its images, and counts a repeated one once.
IMAGES_PER_BATCH = 16
ARROW_FILE_START = b"ARROW1"
BINARY = (pa.binary(), pa.large_binary(), pa.binary_view())
TEXT = (pa.string(), pa.large_string(), pa.string_view())


def read_parquet(origin: Place, files: Sequence[Place], options: TableOptions) -> Source:
    shards = [_describe(file, options) for file in files]
    declared = next((shard.classes for shard in shards if shard.classes), ())
    ids: list[str] = []
    labels: list[str | None] = []
    splits: list[str | None] = []
    annotators: list[str | None] = []
    groups: list[object] = []
    places: list[tuple[str, int]] = []
    has_groups = any(shard.groups for shard in shards)
    for shard in shards:
        name = shard.file.name if shard.file == origin else shard.file.path.removeprefix(f"{origin.path}/")
        places.append((name, len(ids)))
        fields = shard.paths, shard.labels, shard.splits, shard.annotators, shard.groups
        for number, (path, label, split, annotator, group) in enumerate(shard.read(*fields)):
            ids.append(path or f"{name}#{number}")
            labels.append(_class_name(label, shard.classes or declared, shard.file))
            splits.append(None if split is None else split_text(shard.splits[0], split))
            annotators.append(None if annotator is None else sys.intern(str(annotator)))
            groups += [group] * has_groups

    def contents() -> Iterator[Content]:
        for shard in shards:
            folder = options.folder(shard.file)
            for encoded, path in shard.read(shard.encoded, shard.paths):
                yield encoded or (options.follow(folder, path.strip()) if path else b"")

    first = shards[0]
    columns = {
        "image": first.encoded or first.paths,
        "label": first.labels,
        "split": first.splits,
        "annotator": first.annotators,
        "group": first.groups,
    }
    reading = {"layout": _format(files[0]) + f", in {len(files):,} files" * (len(files) > 1)}
    reading |= {f"{kind}_column": field[0] for kind, field in columns.items() if field}
    if first.encoded and (renamed := _make_unique(ids, contents, places)):
        reading["ids_with_their_row_as_their_path_repeats"] = f"{renamed:,}"
    source = Source.of(origin, ids, labels, contents, declared, splits, annotators, groups).warning(
        *first.warnings
    )
    if first.has_boxes and len(set(ids)) < len(ids):
        source = source.warning(
            f"The rows of {origin} seem to be boxes, and each image gets the commonest class of its boxes. "
            "Saved as CSV, an image that holds several classes is left out."
        )
    source = replace(source, reading=reading, tables=tuple(files), holds_its_images=bool(first.encoded))
    return _without_failed_downloads(source, shards) if all(shard.statuses for shard in shards) else source


def _without_failed_downloads(source: Source, shards: Sequence["_Shard"]) -> Source:
    """img2dataset keeps a row for each."""
    is_there_N = np.array([status == "success" for x in shards for (status,) in x.read(x.statuses)], bool)
    splits = None if source.splits is None else source.splits.filter(is_there_N)
    failed = +Counter({"downloads that failed": int(np.sum(~is_there_N))})
    return replace(source.select(is_there_N), splits=splits, rows_left_out=failed)


def _make_unique(
    ids: list[str], contents: Callable[[], Iterator[Content]], starts: Sequence[tuple[str, int]]
) -> int:
    """Hugging Face keeps only base names. A path's first picture keeps it, and others become PATH (FILE#ROW).

    Rows with the same path and the same picture keep one id, as they are votes. Returns how many changed.
    """
    repeated = {id for id, count in Counter(ids).items() if count > 1}
    names, renamed = dict[str, dict[bytes, str]](), 0
    for row, content in enumerate(contents() if repeated else ()):
        if (id := ids[row]) in repeated:
            file, start = starts[bisect_right(starts, row, key=lambda place: place[1]) - 1]
            digest = hashlib.sha256(
                content if isinstance(content, bytes) else repr(content).encode()
            ).digest()
            pictures = names.setdefault(id, {digest: id})
            ids[row] = pictures.setdefault(digest, f"{id} ({file}#{row - start})")
            renamed += ids[row] != id
    return renamed


Field = tuple[str, ...]
"""A column, or a column and a field of its struct. Empty if the table has none."""


@dataclass(frozen=True)
class _Shard:
    file: Place
    encoded: Field
    paths: Field
    labels: Field
    splits: Field
    annotators: Field
    groups: Field
    statuses: Field
    has_boxes: bool
    classes: tuple[str, ...]
    warnings: tuple[str, ...]

    def read(self, *fields: Field) -> Iterator[tuple[Any, ...]]:
        for batch in self._batches(fields):
            yield from zip(*(_values(batch, field) for field in fields), strict=True)

    def _batches(self, fields: Sequence[Field]) -> Iterator[pa.RecordBatch]:
        columns = [".".join(field) for field in fields if field]
        most_rows = IMAGES_PER_BATCH if self.encoded and self.encoded in fields else ROWS_PER_BATCH
        with _opened(self.file) as table:
            if isinstance(table, pq.ParquetFile):
                for number in range(table.num_row_groups):
                    rows = min(most_rows, _rows_that_fit(table.metadata.row_group(number), columns))
                    yield from table.iter_batches(rows, [number], columns, use_threads=False)
            else:
                is_stream = isinstance(table, pa.RecordBatchReader)
                for batch in table if is_stream else map(table.get_batch, range(table.num_record_batches)):
                    yield from (batch.slice(at, most_rows) for at in range(0, batch.num_rows, most_rows))


def _rows_that_fit(group: pq.RowGroupMetaData, columns: Sequence[str]) -> int:
    chunks = map(group.column, range(group.num_columns))
    size = sum(chunk.total_uncompressed_size for chunk in chunks if chunk.path_in_schema in columns)
    return max(1, BYTES_PER_BATCH * group.num_rows // max(1, size))


def _values(batch: pa.RecordBatch, field: Field) -> list[Any]:
    if not field:
        return [None] * batch.num_rows
    return (pc.struct_field(batch[field[0]], field[1]) if field[1:] else batch[field[0]]).to_pylist()


def _format(file: Place) -> str:
    return "Arrow" if has_suffix(file.name, ARROW) else "Parquet"


@contextmanager
def _opened(file: Place) -> Iterator[Any]:
    """A Parquet file, or a reader of Arrow's file or stream format. Hugging Face saves the latter."""
    with file.open() as stream:
        try:
            if _format(file) == "Arrow":
                is_file = stream.read(len(ARROW_FILE_START)) == ARROW_FILE_START
                stream.seek(0)
                yield pa.ipc.open_file(stream) if is_file else pa.ipc.open_stream(stream)
            else:  # Buffered, or a whole row group of images would be read at once.
                yield pq.ParquetFile(stream, buffer_size=8 << 20, pre_buffer=False)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{file} is not a whole {_format(file)} file: {error}") from None


def _describe(file: Place, options: TableOptions) -> _Shard:
    with _opened(file) as table:
        schema = table.schema_arrow if isinstance(table, pq.ParquetFile) else table.schema
    image, label, split, warnings = options.find(schema.names, file)
    kind = _value_type(schema.field(image).type)
    encoded: Field = ()
    paths: Field = ()
    if pa.types.is_struct(kind):
        encoded, paths = ((image, name) if name in kind.names else () for name in ("bytes", "path"))
    elif kind in TEXT:
        paths = (image,)
    elif kind in BINARY:
        others = TableOptions().images(schema.names)
        encoded, paths = (image,), tuple(n for n in others if _value_type(schema.field(n).type) in TEXT)[:1]
    if not (encoded or paths):
        raise InputError(f"{file}: column {image!r} must be struct<bytes, path>, binary or text, not {kind}.")

    splits, annotator = (split,) if split else (), options.annotators(schema.names, file)
    shard = _Shard(
        file,
        encoded,
        paths,
        (label,) if label else (),
        splits,
        (annotator,) if annotator else (),
        (group,) if (group := options.groups(schema.names, file)) else (),
        ("status",) if {"status", "error_message", "url"} <= set(schema.names) else (),
        has_boxes(schema.names),
        _declared_classes(schema, label),
        warnings,
    )
    plain = (
        x.name for x in schema if _value_type(x.type) in (*TEXT, pa.bool_()) or pa.types.is_integer(x.type)
    )
    others = [name for name in plain if name not in (image, label, annotator, *paths)]
    if options.to_predict or not others:
        return shard
    found, doubtful = columns_like_splits(others, shard.read(*((name,) for name in others)))
    if found and split not in found and not named([split or ""], list(SPLIT_FLAGS)):
        return replace(shard, splits=(found[0],))
    return shard if split else replace(shard, warnings=warnings + unused_split_warnings(doubtful, file))


def _declared_classes(schema: pa.Schema, label: str) -> tuple[str, ...]:
    try:
        names = list(
            map(str, parse_json(schema.metadata[b"huggingface"])["info"]["features"][label]["names"])
        )
    except (KeyError, TypeError, ValueError):  # There is no metadata, or this is no ClassLabel.
        return ()
    # ImageNet has two classes called crane.
    repeats = Counter(names)
    return tuple(name if repeats[name] == 1 else f"{name} ({number})" for number, name in enumerate(names))


def _value_type(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _class_name(label: object, classes: Sequence[str], file: Place) -> str | None:
    try:
        text = label_text(label)
    except ValueError as error:
        raise InputError(f"{file}: {error}.") from None
    if not classes or isinstance(label, str | bool) or text in (None, "-1"):
        return text
    if not 0 <= (number := int(str(text))) < len(classes):
        raise InputError(
            f"{file} has the label {text}, but names only {len(classes)} classes, counted from 0."
        )
    return classes[number]
