"""One contract for every reader, on a disk and on S3."""

import csv
import json
from functools import partial

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coteach.core.errors import InputError
from coteach.core.spreadsheet import write_csv
from coteach.data.decoding import DecodeError
from coteach.data.source import read_content
from tests.support import open_source, write_files, write_parquet


def as_folders(folder, ids, labels, contents):
    return write_files(folder, dict(zip(ids, contents, strict=True)))


def as_our_csv(folder, ids, labels, contents):
    write_csv(
        as_folders(folder, ids, labels, contents) / "a.csv",
        ["id", "given_label"],
        zip(ids, labels, strict=True),
    )
    return folder / "a.csv"


def as_delimited(delimiter, folder, ids, labels, contents):
    path = as_folders(folder, ids, labels, contents) / "a.tsv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(
            [("Class", "File name"), *zip(labels, ids, strict=True)]
        )
    return path


def as_json_lines(folder, ids, labels, contents):
    lines = [json.dumps({"image": id, "label": label}) for id, label in zip(ids, labels, strict=True)]
    return write_files(as_folders(folder, ids, labels, contents), {"a.jsonl": "\n".join(lines)}) / "a.jsonl"


def cells(ids, contents):
    return [{"bytes": content, "path": id} for id, content in zip(ids, contents, strict=True)]


def as_parquet_with_names(folder, ids, labels, contents):
    names = sorted(set(labels), reverse=True)
    return write_parquet(
        folder / "a.parquet", names, image=cells(ids, contents), label=list(map(names.index, labels))
    )


def as_binary_parquet(folder, ids, labels, contents):
    return write_parquet(
        folder / "a.parquet", path=ids, img=contents, label=pa.array(labels).dictionary_encode()
    )


def as_parquet_of_paths(folder, ids, labels, contents):
    return write_parquet(
        as_folders(folder, ids, labels, contents) / "a.parquet", filepath=ids, category=labels
    )


def as_parquet_of_structs_without_bytes(folder, ids, labels, contents):
    image = pa.array(cells(ids, [None] * len(ids)), pa.struct({"bytes": pa.binary(), "path": pa.string()}))
    return write_parquet(as_folders(folder, ids, labels, contents) / "a.parquet", image=image, label=labels)


def as_parquet_shards(folder, ids, labels, contents):
    for start in range(0, len(ids), 3):
        rows = slice(start, start + 3)
        write_parquet(folder / f"part-{start}.parquet", image=cells(ids, contents)[rows], label=labels[rows])
    return write_files(folder, {"_SUCCESS": ""})


WRITERS = [
    *(as_folders, as_our_csv, partial(as_delimited, "\t"), partial(as_delimited, ";"), as_json_lines),
    *(as_parquet_with_names, as_binary_parquet, as_parquet_of_paths, as_parquet_of_structs_without_bytes),
    as_parquet_shards,
]
LABELS = ["NA", "None", "007", "7", "=A1", "a b", "猫", 'say "a,b;c"', "1%20?#+"]


def write_rows(write, folder, rows):
    samples = [(f"{label}/{number}.png", label, content) for number, (label, content) in enumerate(rows)]
    return write(folder, *map(list, zip(*samples, strict=True))), sorted(samples)


def read_back(source):
    return [(id, label, read_content(content)) for id, label, content in source]


@pytest.mark.parametrize("write", WRITERS)
@given(rows=st.lists(st.tuples(st.sampled_from(LABELS), st.binary(min_size=1)), min_size=1, max_size=7))
def test_a_reader_gives_back_what_was_written_every_time(write, rows, tmp_path_factory):
    path, samples = write_rows(write, tmp_path_factory.mktemp("split"), rows)
    source = open_source(path)
    assert len(source) == len(samples)
    assert sorted(read_back(source)) == samples
    assert list(source) == list(source)


@pytest.mark.parametrize("write", WRITERS)
def test_s3_gives_what_a_disk_gives(write, tmp_path, to_s3):
    path, _ = write_rows(write, tmp_path, [(label, label.encode()) for label in LABELS])
    write_files(tmp_path, {"__MACOSX/a/1.png": "x", "7/.hidden.png": "x"})
    uri = to_s3(tmp_path, "" if path == tmp_path else path.name)
    assert read_back(open_source(uri)) == read_back(open_source(path))


def test_on_s3_a_missing_image_is_skipped_but_a_missing_split_is_refused(tmp_path, to_s3):
    write_files(tmp_path, {"lists/a.csv": "path,label\n../1.png,a\n../2.png,a\n", "1.png": "x"})
    there, gone = open_source(to_s3(tmp_path, "lists/a.csv")).contents()
    assert read_content(there) == b"x"
    with pytest.raises(DecodeError, match=r"there is no file s3://.*/my set/2\.png"):
        read_content(gone)
    with pytest.raises(InputError, match="nowhere does not exist"):
        open_source(to_s3(tmp_path, "nowhere"))


def test_an_s3_server_that_is_down_is_no_missing_image():
    with pytest.raises(InputError, match="Cannot read s3://bucket/data"):
        open_source("s3://bucket/data?endpoint_override=127.0.0.1:9&scheme=http")
