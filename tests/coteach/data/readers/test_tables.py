"""Manifests and Parquet files as people really save them."""

import json
import unicodedata

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coteach.core.errors import InputError
from coteach.core.places import place_of
from coteach.data.readers.text import read_text
from coteach.data.source import read_content
from tests.support import open_source, write_files, write_parquet

CLEAN = "path,label\nimages/1.jpg,cat\nimages/2.jpg,dog\n"


@pytest.fixture
def read(tmp_path):
    write_files(tmp_path, {"images/1.jpg": "one", "images/2.jpg": "two"})

    def read(content, name="a.csv", **options):
        source = open_source(write_files(tmp_path, {name: content}) / name, **options)
        return [(label, read_content(content)) for _, label, content in source]

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace(",", " , ").replace("\n", " \n "),
        '"path" , "label" \n"images/1.jpg" , "cat" \n"images/2.jpg","dog" ',
        "\n" + CLEAN.replace("\n", "\n\n,\n"),
        "Pets; by label, image and date\n,\n" + CLEAN,
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("images/2", "path,label\nimages/2"),
        ',Image Path,true_label,LABEL,note\n0,images/1.jpg,x,cat,"a\nb"\n1,./images/2.jpg,x,dog\n',
        'path,label,note\nimages/1.jpg,cat,"one,\ntwo, three, four"\nimages/2.jpg,dog\n',
        pytest.param(f"path,label,mask\nimages/1.jpg,cat,{'1 ' * 99_999}\nimages/2.jpg,dog", id="long cell"),
        CLEAN.replace("images/", ""),
        CLEAN.encode("utf-16"),
        b"\xfe\xff" + CLEAN.replace(",", "\t").encode("utf-16be"),
        CLEAN.partition("\n")[2],
        CLEAN.partition("\n")[2].replace(",", " "),
        "cat,images/1.jpg\ndog,images/2.jpg",
        CLEAN.replace("path", "Picture"),
        CLEAN.replace("images/", "C:\\Users\\me\\images\\"),
        CLEAN.replace("images/", "/data/upload/7/0a1b2c3d-"),
        CLEAN.replace("images/", "/data/local-files/?d=my%20set%2Fimages/"),
        "id,fname,label\n2,images/1.jpg,cat\n1,images/2.jpg,dog",
        "image,cat,dog,is_valid\nimages/1.jpg,1.0,0,0\nimages/2.jpg,0,1,0",
        "WorkerId,AssignmentStatus,Input.url,Answer.pet\nA,Rejected,1.jpg,dog\nB,,1.jpg,cat\nB,,2.jpg,dog",
        "annotation_id,annotator,id,photo,pet,lead_time\n1,1,2,/data/upload/1/1.jpg,cat,1\n2,1,1,/x/2.jpg,dog,2",
        CLEAN.replace("images/", "").replace(".jpg", ""),
    ],
)
def test_a_messy_file_reads_as_the_clean_one(read, text):
    assert read(text) == [("cat", b"one"), ("dog", b"two")]


def task(image, *answers):
    annotations = [
        {
            "completed_by": {"id": n},
            "was_cancelled": x == "x",
            "result": [{"type": "choices", "from_name": "pet", "value": {"choices": [x]}}],
        }
        for n, x in enumerate(answers)
    ]
    return {"id": 1, "data": {"photo": f"/data/upload/1/{image}"}, "annotations": annotations}


@pytest.mark.parametrize(
    "document",
    [
        [{"file": "images/1.jpg", "class": "cat"}, {"file": "images/2.jpg", "class": ["dog"]}],
        {"version": 1, "items": [{"image": "1.jpg", "label": "cat"}, {"image": "2.jpg", "label": "dog"}]},
        {"images/1.jpg": "cat", "images/2.jpg": "dog"},
        {"classes": ["dog", "cat"], "labels": {"1": 1, "2": {"label": "dog"}}},
        [task("1.jpg", "x", "cat"), task("2.jpg", "dog")],
        [
            {"image": f"/data/upload/1/{n}.jpg", "id": n, "annotator": 1, "choice": x}
            for n, x in {1: "cat", 2: "dog"}.items()
        ],
    ],
)
def test_json_as_people_and_labelling_tools_write_it(read, document):
    assert read(json.dumps(document, indent=1), "a.json") == [("cat", b"one"), ("dog", b"two")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@given(
    labels=st.lists(st.text("aeèéçñüßœ€ ", min_size=1).map(str.strip).filter(bool), min_size=1, max_size=3)
)
def test_excels_encodings_give_the_same_labels(tmp_path_factory, encoding, labels):
    text = "path,label\n" + "".join(f"{n}.jpg,crème {label}\n" for n, label in enumerate(labels))
    file = write_files(tmp_path_factory.mktemp("table"), {"a.csv": text.encode(encoding)}) / "a.csv"
    assert open_source(file).labels.to_pylist() == [f"crème {label}" for label in labels]


def test_paths_start_from_the_manifest_unless_absolute_or_a_root_is_set(read, tmp_path):
    text = f"path,label\n../images/1.jpg,a\n{tmp_path}/images/2.jpg,b\n"
    assert read(text, "lists/a.csv") == [("a", b"one"), ("b", b"two")]
    assert read("path,label\n2.jpg,b", image_root=place_of(tmp_path / "images")) == [("b", b"two")]


def test_a_path_spelled_by_macos_finds_the_file(read, tmp_path):
    write_files(tmp_path, {unicodedata.normalize("NFC", "é.jpg"): "x"})
    assert read(unicodedata.normalize("NFD", "path,label\né.jpg,é")) == [("\u00e9", b"x")]


def test_labels_are_text_and_blank_or_minus_one_is_none(read):
    cells = ["NA", "None", "007", "7", "nan", "", " ", "-1", "-1.0"]
    text = "path,label\n" + "".join(f"images/1.jpg,{label}\n" for label in cells)
    assert [label for label, _ in read(text)] == cells[:5] + [None] * 4


def test_json_labels_of_every_type(read):
    cells = ['"007"', "7", "7.0", "true", "null", "-1", "NaN"]
    lines = [
        '{"file_name": "images/1.jpg"}',
        *(f'{{"file_name": "images/1.jpg", "label": {x}}}' for x in cells),
    ]
    found = read("\ufeff" + "\r\n\r\n".join(lines), "a.jsonl")
    assert [label for label, _ in found] == [None, "007", "7", "7", "true", None, None, None]


def test_named_columns_are_for_training_and_serve_trusted_tables_only_as_a_last_resort(read):
    named = {"image_column": "photo", "label_column": "vote"}
    both, alone = "photo,label,vote,gold\nimages/1.jpg,a,b,c", "path,vote\nimages/1.jpg,b"
    assert read(both, **named) == [("b", b"one")]
    assert read(both, **named, trusted=True) == [("a", b"one")]
    assert read(both, **named, trusted=True, trusted_label_column="gold") == [("c", b"one")]
    assert read(alone, **named, trusted=True) == [("b", b"one")]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "a.csv", "is empty"),
        ("a,b\n1,cat\n", "a.csv", "no column such as image or path. Its header names: a, b"),
        ("id,photo,label\n2,C:/1.jpg,cat", "a.csv", "'id' and 'photo' .* both name images"),
        ("1.jpg,cat,dog\n", "a.csv", "has the columns column2 and column3"),
        ("image,path,label\nimages/1.jpg,images/2.jpg,a", "a.csv", "'image' and 'path' .* both name images"),
        ("image,a,b\n1.jpg,1,1\n2.jpg,1,1", "a.csv", "An image can have one label"),
        ("path,label\n/x/1.jpg,a\n/y/1.jpg,b", "a.csv", "could both be"),
        ('{"a": [{}], "b": [{}]}', "a.json", "holds the arrays a and b"),
        ("[1, 2]", "a.json", "must be an array of objects"),
        ("x" * 2000, "a.tar", "not a whole tar file"),
        ("path;true_label\n1.jpg;a", "a.csv", "Its header names: path, true_label. .*--label-column"),
        ("path,class,category\n1.jpg,a,b", "a.csv", "has the columns class and category"),
        ("path,label,label\n1.jpg,a,b", "a.csv", "has the columns label and label"),
        (CLEAN + "\n3,4.jpg,cat\n", "a.csv", "line 5 .* more cells than the header"),
        ('path,label,note\n1.jpg,a,"open\n2.jpg,b,\n', "a.csv", "line 2 .* unexpected end"),
        ('path,label\n1.jpg,"a\n2.jpg,b"\n', "a.csv", "(?i)line 2 .* quote left open"),
        ('path,label,note\n1.jpg,a,"tall\n2.jpg,b,6"\n', "a.csv", "line 2 .* holds the rows after it"),
        (CLEAN + "\0\0", "a.csv", "NUL bytes"),
        ('{"image": "1\\u0000.jpg", "label": 1}', "a.jsonl", "holds a NUL character"),
        ('{"image": "1\\ud800.jpg", "label": 1}', "a.jsonl", "Line 1 .* surrogates"),
        (
            (CLEAN + "3.jpg,、").encode("shift_jis"),
            "a.csv",
            "not UTF-8, UTF-16 or Windows-1252 text.*data.encoding",
        ),
        (CLEAN.encode("utf-16le"), "a.csv", "NUL bytes.*data.encoding"),
        ("path,label\nhttp://localhost/3.jpg,a", "a.csv", "is a URL"),
        ('{"image": "1.jpg", "label": [1, 2]}', "a.jsonl", "Line 1 .* text or a whole number"),
        ('{"image": "1.jpg", "label": 1}\n{"image', "a.jsonl", "Line 2 .* not JSON"),
        ("x", "a.xlsx", "no spreadsheet that can be read"),
        ("x", "a.zip", "neither a folder nor a table"),
        ("x", "a.parquet", "not a whole Parquet file"),
    ],
)
def test_an_unclear_table_is_refused_with_the_reason(read, content, name, message):
    with pytest.raises(InputError, match=message):
        read(content, name)


def test_parquet_reads_only_the_named_label_column(tmp_path):
    columns = {"image": [{"bytes": b"x", "path": None}] * 3, "true_label": [0, 0, 0], "label": [1, -1, None]}
    path = write_parquet(tmp_path / "a.parquet", ["cat", "dog"], **columns)
    expected = [("a.parquet#0", "dog"), ("a.parquet#1", None), ("a.parquet#2", None)]
    assert [sample[:2] for sample in open_source(path)] == expected
    assert open_source(path, label_column="true_label").labels.to_pylist() == ["cat"] * 3


@pytest.mark.parametrize(
    "metadata", ["null", "{", '{"info": {"features": null}}', '{"info": {"features": {"label": [{}]}}}']
)
def test_parquet_metadata_that_names_no_classes_is_passed_over(tmp_path, metadata):
    table = pa.table({"image": [b"x"], "label": [3]}, metadata={"huggingface": metadata})
    pq.write_table(table, tmp_path / "a.parquet")
    assert open_source(tmp_path).labels.to_pylist() == ["3"]


def test_parquet_shards_share_the_names_that_one_of_them_has(tmp_path):
    write_parquet(tmp_path / "1.parquet", image=[b"x", b"x"], label=[2.0, float("nan")])
    write_parquet(tmp_path / "2.parquet", ["crane", "dog", "crane"], image=[b"x"], label=[0])
    assert open_source(tmp_path).labels.to_pylist() == ["crane (2)", None, "crane (0)"]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"image": [b"x"], "true_label": [0]}, "Its header names: image, true_label"),
        ({"image": [b"x"], "label": [0.5]}, "text or a whole number"),
        ({"image": [b"x"], "label": [2]}, "has the label 2, but names only 2 classes"),
        ({"image": [b"x"], "label": [-2]}, "has the label -2"),
        ({"image": [1], "label": [0]}, "must be struct<bytes, path>, binary or text"),
    ],
)
def test_bad_parquet_columns_are_refused(tmp_path, columns, message):
    with pytest.raises(InputError, match=message):
        open_source(write_parquet(tmp_path / "a.parquet", ["a", "b"], **columns))


@given(
    st.lists(
        st.sampled_from(["élan", "façade", "→", "★", "猫", "🐶", "кошка", "€5", "cat"]),
        min_size=1,
        max_size=4,
    )
)
def test_valid_utf_8_is_never_taken_for_another_encoding(tmp_path_factory, words):
    text = "image,label\n" + "".join(f"{word}.jpg,{word}\n" for word in words)
    file = write_files(tmp_path_factory.mktemp("table"), {"a.csv": text}) / "a.csv"
    assert read_text(place_of(file)) == text
