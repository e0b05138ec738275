"""One contract for every reader, then what is particular to each."""

import json
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.errors import InputError
from orchestrator.ingest.demo import demo_sources
from orchestrator.ingest.prepare import open_source
from orchestrator.ingest.source import Sample
from tests.support import write_files


def write_parquet(path, images, names=None, **columns):
    table = pa.table({"image": images, **columns})
    if names:
        features = {column: {"names": names} for column in columns}
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    pq.write_table(table, path, row_group_size=2)
    return path


def cells(samples):
    return [{"bytes": sample.encoded, "path": sample.id} for sample in samples]


def as_folders(folder, samples):
    return write_files(folder, {sample.id: sample.encoded for sample in samples})


def as_parquet_with_names(folder, samples):
    names = sorted({sample.label for sample in samples}, reverse=True)
    return write_parquet(
        folder / "a.parquet", cells(samples), names, label=[names.index(s.label) for s in samples]
    )


def as_parquet_with_text(folder, samples):
    return write_parquet(folder / "a.parquet", cells(samples), label=[sample.label for sample in samples])


LABELS = st.sampled_from(["NA", "None", "007", "7", "=A1", "a b", "猫"])


@pytest.mark.parametrize("write", [as_folders, as_parquet_with_names, as_parquet_with_text])
@given(rows=st.lists(st.tuples(LABELS, st.binary(max_size=9)), min_size=1, max_size=7))
def test_a_reader_gives_back_what_was_written_every_time(write, rows, tmp_path_factory):
    samples = [Sample(f"{label}/{n}.png", label, content) for n, (label, content) in enumerate(rows)]
    source = open_source(write(tmp_path_factory.mktemp("split"), samples))
    assert len(source) == len(samples)
    assert sorted(source) == sorted(samples)
    assert list(source) == list(source)


def test_folders_ignore_clutter_and_read_nested_and_linked_files(tmp_path):
    clutter = [".DS_Store", "__MACOSX/a/._1.jpg", ".cache/1.jpg", "a/notes.txt", "a/._1.jpg"]
    root = write_files(tmp_path / "root", dict.fromkeys([*clutter, "a/deep/1.JPG", "loose.png"], b"x"))
    (root / "b").symlink_to(write_files(tmp_path / "elsewhere", {"2.webp": b"y"}))
    (root / "a/loop").symlink_to(root)
    (root / "a/gone.png").symlink_to(tmp_path / "missing")
    (root / os.fsdecode(b"a/caf\xe9.png")).write_bytes(b"z")
    assert list(open_source(root)) == [
        ("a/caf\\xe9.png", "a", b"z"),
        ("a/deep/1.JPG", "a", b"x"),
        ("a/gone.png", "a", b""),
        ("b/2.webp", "b", b"y"),
        ("loose.png", None, b"x"),
    ]


def test_parquet_reads_only_the_named_label_column(tmp_path):
    images = [{"bytes": b"x", "path": None}] * 3
    path = write_parquet(
        tmp_path / "a.parquet", images, ["cat", "dog"], true_label=[0, 0, 0], label=[1, -1, None]
    )
    assert [sample[:2] for sample in open_source(path)] == [
        ("a.parquet#0", "dog"),
        ("a.parquet#1", None),
        ("a.parquet#2", None),
    ]
    assert [sample.label for sample in open_source(path, "true_label")] == ["cat"] * 3


@pytest.mark.parametrize(
    ("images", "columns", "message"),
    [
        ([{"bytes": b"x"}], {"true_label": [0]}, "no column 'label'. It has: image, true_label"),
        ([{"bytes": b"x"}], {"label": [0.5]}, "must be integers or text"),
        ([{"bytes": b"x"}], {"label": [2]}, "has label 2, but the file names only 2 classes"),
        ([1], {"label": [0]}, "must be struct<bytes, path>"),
    ],
)
def test_bad_tables_are_refused(tmp_path, images, columns, message):
    with pytest.raises(InputError, match=message):
        list(open_source(write_parquet(tmp_path / "a.parquet", images, ["a", "b"], **columns)))


@pytest.mark.parametrize(
    ("name", "message"),
    [("nowhere", "does not exist"), ("1.png", "nor a whole Parquet file"), ("", "no class folders")],
)
def test_what_is_no_dataset_is_refused(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        open_source(write_files(tmp_path, {"1.png": b"x"}) / name)


def test_the_demo_flips_forty_percent_of_the_training_labels_only():
    from sklearn.datasets import load_digits

    truth, sources = load_digits().target, demo_sources()
    wrong = {
        split: sum(int(sample.label) != truth[int(sample.id[6:10])] for sample in source) / len(source)
        for split, source in sources.items()
    }
    assert wrong == {"train": pytest.approx(0.4, abs=0.001), "val": 0, "test": 0}
    assert len({sample.id for source in sources.values() for sample in source}) == len(truth)
