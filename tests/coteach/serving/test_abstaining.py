"""The command, the Python API, the served model and the ONNX file make the same promise."""

import json

import mlflow.pyfunc
import pandas as pd
import pytest
from mlflow.exceptions import MlflowException

import coteach as api
from coteach.serving.exporting import _metadata
from coteach.serving.package import open_package


def test_every_way_to_predict_abstains_on_the_same_images(coteach, trial, folders, tmp_path):
    model, files = trial / "model", sorted(folders.glob("test/*/*.png"))
    said = coteach("predict", model, *files, "--precision", 0.8, "--output", tmp_path / "out.parquet").stderr
    table = pd.read_parquet(tmp_path / "out.parquet")
    assert (
        list(table.abstain) == list(table.confidence < 0.99) and f"abstains on {table.abstain.sum()}" in said
    )
    assert list(api.load_model(model).predict(files, precision=0.8).abstain) == list(table.abstain)
    served, images = (
        mlflow.pyfunc.load_model(str(model)),
        pd.DataFrame({"image": [x.read_bytes() for x in files]}),
    )
    assert list(served.predict(images, params={"precision": 0.8}).abstain) == list(table.abstain)
    assert not served.predict(images, params={"precision": 0.55}).abstain.any()
    assert json.loads(_metadata(open_package(str(model)))["abstention"])["thresholds"] == [
        [0.6, 0],
        [0.9, 0.99],
    ]
    with pytest.raises(MlflowException, match=r"can promise up to 0\.9"):
        served.predict(images, params={"precision": 0.98})


@pytest.mark.parametrize(
    ("precision", "words"), [(0.98, "at least 114 trusted labels"), (98, "between 0 and 1")]
)
def test_what_cannot_be_promised_is_refused_and_nothing_is_written(
    coteach, trial, folders, tmp_path, precision, words
):
    options = "--precision", precision, "--output", tmp_path / "out.csv"
    assert words in coteach("predict", trial / "model", folders / "test", *options, status=2).stderr
    assert not list(tmp_path.iterdir())
