import csv
import io
import json
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from PIL import Image

from coteach import InputError, load_model
from coteach.runs.ledger import val_probabilities_file
from tests.support import COLOURS, encode, open_source, picture, write_files, write_parquet

RED, BLUE = picture(COLOURS["=red"], side=30), picture(COLOURS["[blue]"])


@pytest.fixture(scope="module")
def model(trial):
    return load_model(trial / "model")


def table(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


def test_a_folder_gets_the_probabilities_of_validation_in_batches_of_two(model, trial, folders):
    result, expected = model.predict(folders / "val", top_k=5), np.load(val_probabilities_file(trial, 3))
    assert list(result["id"]) == open_source(folders / "val").ids.to_pylist()
    assert list(result["label_2"]) == [model.classes[number] for number in expected.argsort(1)[:, 1]]
    confidences = result[["confidence_3", "confidence_2", "confidence"]].to_numpy()
    assert confidences == pytest.approx(np.sort(expected, 1), abs=1e-3)


def test_bad_images_get_rows_of_their_own_and_names_stay_text(coteach, trial, tmp_path):
    files = {
        "=SUM(A1).png": RED,
        "a/cut.png": RED[:60],
        "a/empty.jpg": b"",
        "a/page.png": "<html>",
        "z.PNG": BLUE,
    }
    write_files(tmp_path / "in", files | {"notes.txt": "x", "._z.PNG": "x"})
    result = coteach("predict", trial / "model", tmp_path / "in", "--output", tmp_path / "new/out.csv")
    rows = table((tmp_path / "new/out.csv").read_text())
    assert list(rows[0]) == ["id", "label", "confidence", "error"]
    assert [(row["id"], row["label"], row["error"][:12]) for row in rows] == [
        ("'=SUM(A1).png", "'=red", ""),
        ("a/cut.png", "", "the image is"),
        ("a/empty.jpg", "", "the file is "),
        ("a/page.png", "", "not an image"),
        ("z.PNG", "[blue]", ""),
    ]
    assert result.stdout == "" and "3 of the images could not be read" in result.stderr


def test_a_batch_may_hold_nothing_readable(model):
    assert list(model.predict([b"", b"x", RED])["label"].fillna("")) == ["", "", "=red"]
    assert model.predict([]).shape == (0, 4)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.csv", "path\nr.png\nhttp://127.0.0.1:9/x.png\nb.png\n"),
        ("list.csv", "\ufeffPath\r\nr.png\r\n\r\ngone.png\r\n\ufeffPath\r\nb.png"),
        ("list.csv", "Exported today\nlabel;File Name;class\n;r.png;\nx;gone.png;y\n;b.png;\n"),
        ("list.jsonl", "\n".join(json.dumps({"image": x, "label": [1]}) for x in ("r.png", "\0", "b.png"))),
    ],
)
def test_a_manifest_needs_no_labels(model, tmp_path, name, text):
    write_files(tmp_path, {name: text, "r.png": RED, "b.png": BLUE})
    result = model.predict(tmp_path / name)
    assert list(result["label"].fillna("")) == ["=red", "", "[blue]"]
    assert result["error"][1].startswith("there is no file")


def test_a_table_in_the_working_folder_is_read_and_one_with_no_image_fails(
    coteach, trial, tmp_path, monkeypatch
):
    monkeypatch.chdir(write_files(tmp_path, {"test.csv": "image\nimg/r.png", "img/r.png": RED}))
    limit = csv.field_size_limit()
    assert "img/r.png,'=red" in coteach("predict", trial / "model", "test.csv").stdout
    assert csv.field_size_limit() == limit < 2**31 - 1
    (tmp_path / "img/r.png").write_bytes(b"<html>")
    assert "No image could be read" in coteach("predict", trial / "model", "test.csv", status=2).stderr


def test_several_inputs_keep_their_order_and_distinct_ids(coteach, trial, tmp_path, monkeypatch, to_s3):
    write_files(tmp_path, {"a/1.png": RED, "b/1.png": BLUE, "photo": RED})
    cells = pa.array([{"bytes": BLUE, "path": "p.png"}, None])
    write_parquet(tmp_path / "shards/0.parquet", image=cells)
    monkeypatch.chdir(tmp_path)
    rows = table(
        coteach("predict", trial / "model", "b", "a/", "photo", "shards", to_s3(tmp_path / "a")).stdout
    )
    assert [row["id"] for row in rows[:5]] == [
        "b/1.png",
        "a/1.png",
        "photo",
        "shards/p.png",
        "shards/0.parquet#1",
    ]
    assert [row["label"] for row in rows] == ["[blue]", "'=red", "'=red", "[blue]", "", "'=red"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("model absent.png", "absent.png does not exist"),
        ("model empty", "holds no images"),
        ("model list.csv --output ./list.csv", "would overwrite the input"),
        ("model listed --output listed/list.csv", "would overwrite the input"),
        ("model mixed", "and Parquet, such as 0.parquet"),
        ("model list.csv --output empty", "must be a plain file"),
        ("model list.csv --output list.csv/out.csv", "Cannot write"),
        ("model list.csv --device cuda:99", "Cannot use the device"),
        ("colours list.csv", "models:/NAME@champion"),
        ("foreign list.csv", "not a model that coteach made"),
        ("later list.csv", "Upgrade coteach"),
        ("damaged list.csv", "cannot load"),
        ("models:/colours/1 list.csv --tracking-uri sqlite:///typo.db", "There is no MLflow store"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(coteach, trial, tmp_path, monkeypatch, words, message):
    for name in "model", "later", "damaged":
        shutil.copytree(trial / "model", tmp_path / name)
    changed = {"later/artifacts/settings.json": '{"format": 99}', "damaged/artifacts/ensemble.pt2": "x"}
    changed |= {"listed/list.csv": "path\n../1.png", "mixed/preview.png": "", "mixed/0.parquet": ""}
    write_files(
        tmp_path, changed | {"list.csv": "path\n1.png", "empty/.keep": "", "foreign/MLmodel": "flavors: {}"}
    )
    monkeypatch.chdir(tmp_path)
    before = set(tmp_path.iterdir())
    assert message in coteach("predict", *words.split(), status=2).stderr
    assert set(tmp_path.iterdir()) == before and (tmp_path / "list.csv").read_text() == "path\n1.png"


def test_pictures_and_arrays_are_predicted_as_their_files_are(model):
    picture, exif = Image.open(io.BytesIO(RED)), Image.Exif()
    exif[0x0112] = 6  # To be turned upright.
    turned, pixels = encode(picture.rotate(90), exif=exif), np.asarray(picture)
    same = [bytearray(RED), picture, picture.convert("CMYK"), pixels, turned, Image.open(io.BytesIO(turned))]
    found = pd.concat([model.predict(same), model.predict(pixels), model.predict(np.stack([pixels] * 2))])
    assert list(found["label"]) == ["=red"] * 9 and np.ptp(found["confidence"]) < 1e-5


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (pd.DataFrame({"image": [RED]}), "a PIL image or a NumPy array, not DataFrame"),
        ([np.zeros((12, 12, 3))], "is float64 of shape"),
        (np.zeros((3, 12, 12), np.uint8), "height, width, channels"),
    ],
)
def test_what_is_no_image_is_refused(model, images, message):
    with pytest.raises(InputError, match=message):
        model.predict(images)


def test_a_model_with_no_pretrained_backbone_says_that_it_cannot_mark_outliers(model):
    with pytest.raises(InputError, match="takes a run with a pretrained backbone"):
        model.predict(RED, outliers=True)


def test_pixels_of_another_size_or_type_are_refused(model):
    for pixels in np.zeros((1, 13, 13, 3), np.uint8), np.zeros((1, 12, 12, 3), np.float32):
        with pytest.raises(InputError, match=r"uint8 images of shape \(12, 12, 3\)"):
            model.probabilities(pixels)


def test_no_part_of_the_network_stays_on_the_cpu(trial):
    network = load_model(trial / "model", device="meta")._network
    assert network(torch.zeros(5, 12, 12, 3, dtype=torch.uint8, device="meta")).shape == (5, 3)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_is_used_and_answers_as_the_cpu_does(model, trial, folders):
    assert model.device.type == "cuda"
    on_cpu = load_model(trial / "model", device="cpu").predict(folders / "val")
    assert list(model.predict(folders / "val")["confidence"]) == pytest.approx(
        list(on_cpu["confidence"]), abs=0.01
    )
