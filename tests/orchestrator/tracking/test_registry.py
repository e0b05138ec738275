"""The packaged model and its aliases, in a real MLflow store."""

import base64

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
from mlflow.exceptions import MlflowException

from tests.support import COLOURS, open_source, picture
from trainables.specs import val_probabilities_file


@pytest.fixture(scope="module")
def model(trial):
    return mlflow.pyfunc.load_model(str(trial / "model"))


def test_original_files_give_the_probabilities_of_validation(model, trial, folders):
    samples = list(open_source(folders / "val"))
    result = model.predict(pd.DataFrame({"image": [sample.content.read() for sample in samples]}))
    expected = np.load(val_probabilities_file(trial, 3))
    assert list(result.columns) == ["label", "confidence", "probabilities"]
    assert list(result["label"]) == [sample.label for sample in samples]
    assert np.allclose(result["probabilities"].tolist(), expected, atol=1e-5)
    assert np.allclose(result["confidence"], expected.max(1), atol=1e-5)


@pytest.mark.parametrize("wrap", [bytes, lambda content: base64.b64encode(content).decode()])
@pytest.mark.parametrize("rows", [0, 1, 3])
def test_bytes_or_base64_of_any_size(model, wrap, rows):
    images = pd.DataFrame({"image": [wrap(picture(COLOURS["=red"], side=50))] * rows})
    assert list(model.predict(images)["label"]) == ["=red"] * rows


def test_a_path_or_a_broken_image_is_refused_with_its_row(model, folders):
    for cell in str(next(folders.glob("val/*/*.png"))), b"<html>", None:
        with pytest.raises(MlflowException, match="Row 1 of `image`"):
            model.predict(pd.DataFrame({"image": [picture(), cell]}))


def test_champion_moves_only_for_a_better_score(add_version):
    assert [add_version(score)[:2] for score in (0.8, 0.7, 0.8, 0.81)] == [(1, 1), (2, 1), (3, 1), (4, 4)]


def test_champion_stays_when_the_classes_differ(add_version):
    add_version(0.5)
    assert add_version(0.9, classes=("a", "b")) == (
        2,
        1,
        "Version 1 stays champion: the two have different classes.",
    )


def test_noisy_validation_labels_never_make_a_champion(add_version):
    aliases = [
        add_version(score, trusted_val=trusted)[:2]
        for score, trusted in [(0.9, False), (0.5, True), (1, False)]
    ]
    assert aliases == [(1, 0), (2, 2), (3, 2)]


def test_on_other_validation_images_the_champion_is_scored_again(add_version):
    add_version(0.5)
    latest, champion, reason = add_version(0.9, val_fingerprint="other")
    assert (latest, champion) == (2, 1)
    assert "90.0% (cross-fitted) against version 1's 100.0%" in reason


def test_a_run_that_registers_again_keeps_its_one_version(add_version):
    add_version(0.5, out="same")
    assert add_version(0.5, out="same") == (1, 1, "It is the champion.")


def test_a_version_that_has_not_reproduced_its_predictions_is_not_champion(add_version):
    assert add_version(0.9, on_probation=True)[:2] == (1, 0)
