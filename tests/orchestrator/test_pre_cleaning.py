"""Reading another model's predictions. The end-to-end tests train on them."""

import re
import shutil

import mlflow.pyfunc
import pytest

from coteach.core.errors import InputError
from coteach.core.terminal import Terminal
from coteach.data.dataset import open_dataset
from coteach.quality.types import UNLABELLED
from orchestrator.config.loading import load_config
from orchestrator.pre_cleaning import open_external_predictions
from tests.support import write_files, write_parquet

FIRST, SECOND = "007/right-12.png", "=red/wrong-0.png"


@pytest.fixture
def outside(folders, prepared, tmp_path):
    def open_source(source, **settings):
        settings |= {"source": str(source)}
        overrides = {"data.train": folders, "pre_cleaning": settings, "preset": "smoke"}
        config = load_config(None, [*overrides.items(), ("tracking_uri", f"sqlite:///{tmp_path}/mlflow.db")])
        return open_external_predictions(config, open_dataset(config.data, Terminal()), prepared, Terminal())

    return open_source


@pytest.fixture
def predictions(outside, prepared, tmp_path):
    def read(content, **settings):
        file = (
            write_files(tmp_path, {"table.csv": content}) / "table.csv"
            if isinstance(content, str | bytes)
            else content
        )
        labels, ids = outside(file, **settings).predict(None), prepared.split("train").index["id"].to_pylist()
        return {
            id: prepared.manifest.classes[n] for id, n in zip(ids, labels, strict=True) if n != UNLABELLED
        }

    return read


@pytest.mark.parametrize(
    "content",
    [
        f"id,label\n{FIRST},[blue]\n{SECOND},007\n",
        f"\ufeffPath;Prediction\r\n{FIRST};[blue]\r\n{SECOND};007\r\n\r\n",
        f"id\tlabel\tpredicted\n{SECOND}\t=red\t007\n./{FIRST}\t007\t[blue]\n",
        f"id,given_label,suggested_label\n{FIRST},007,[blue]\n'{SECOND},'=red,007\n",
        f"id,label\n{FIRST},[blue]\n{SECOND},007\n{SECOND},007\nother.png,zebra\n007/right-3.png,\n",
        f"id,label\n{FIRST},[blue]\n{SECOND},007\n".replace("/", "\\"),
    ],
)
def test_a_table_as_people_save_it(predictions, content):
    assert predictions(content) == {FIRST: "[blue]", SECOND: "007"}


def test_parquet_and_named_columns(predictions, tmp_path):
    file = write_parquet(tmp_path / "table.parquet", photo=[FIRST], label=["007"], guess=["=red"])
    assert predictions(file, id_column="photo", label_column="guess") == {FIRST: "=red"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"id,label\n{FIRST},zebra\n", "predicts classes that the train data does not have: 'zebra'"),
        (f"id,label\n{FIRST},007\n{FIRST},[blue]\n", "predicts both '007' and '[blue]'"),
        ("id,label\nright-12.png,007\n", "has no prediction for any training image"),
        (f"id,guess\n{FIRST},007\n", "pre_cleaning.label_column=NAME"),
        (f"photo,label\n{FIRST},007\n", "pre_cleaning.id_column=NAME"),
    ],
)
def test_a_bad_table_names_its_fault(predictions, content, message):
    with pytest.raises(InputError, match=re.escape(message)):
        predictions(content)


def test_other_predictions_make_another_run(outside, tmp_path):
    files = {
        "a.csv": f"id,label\n{FIRST},007",
        "b.csv": f"path;label\n{FIRST};007",
        "c.csv": f"id,label\n{FIRST},[blue]",
    }
    a, b, c = (outside(write_files(tmp_path, files) / name).identity for name in files)
    assert a == b != c


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ("['007'] * len(images)", None),
        ("['zebra'] * len(images)", "'zebra'"),
        ("[[0.5, 0.5]] * len(images)", "one class for each"),
    ],
)
def test_a_model_is_tried_before_the_run_begins(outside, tmp_path, answer, message):
    code = (
        f"import mlflow\nmlflow.models.set_model(lambda model_input: (lambda images: {answer})(model_input))"
    )
    script = write_files(tmp_path, {"model.py": code}) / "model.py"
    mlflow.pyfunc.save_model(tmp_path / "model", python_model=str(script), pip_requirements=[])
    if message:
        with pytest.raises(InputError, match=message):
            outside(tmp_path / "model").try_out()
    else:
        assert outside(tmp_path / "model").try_out() is None


def test_another_model_in_the_same_place_makes_another_run(outside, tmp_path):
    code = "import mlflow\nmlflow.models.set_model(lambda model_input: [])"
    script, identities = write_files(tmp_path, {"model.py": code}) / "model.py", []
    for _ in range(2):
        shutil.rmtree(tmp_path / "model", ignore_errors=True)
        mlflow.pyfunc.save_model(tmp_path / "model", python_model=str(script), pip_requirements=[])
        identities += [outside(tmp_path / "model").identity for _ in range(2)]
    assert identities[0] == identities[1] != identities[2]


@pytest.mark.parametrize("source", ["models:/absent/1", "absent.csv"])
def test_a_missing_source_is_named(outside, source):
    with pytest.raises(InputError, match="absent"):
        outside(source).try_out()
