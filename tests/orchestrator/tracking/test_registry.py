"""The packaged model and its aliases, in a real MLflow store."""

import base64
import uuid

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
import torch
from mlflow.exceptions import MlflowException

from orchestrator.run_folder import claim_run_folder
from orchestrator.tracking.connection import connect
from orchestrator.tracking.packaging import save_model
from orchestrator.tracking.registry import Registry
from orchestrator.tracking.tracker import Tracker
from tests.support import COLOURS, open_source, picture, trial_spec
from trainables.loop import TrainingLoop
from trainables.ray_adapter import export_program
from trainables.specs import EnsembleSpec, checkpoint_file, val_probabilities_file


@pytest.fixture(scope="module")
def trial(prepared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trial")
    assert list(TrainingLoop(trial_spec(prepared, folder), torch.device("cpu")))[-1].val_accuracy == 1
    ensemble = EnsembleSpec(checkpoints={checkpoint_file(folder, 3): 1})
    save_model(folder / "model", *export_program(ensemble, 12, None, {"CPU": 1}), prepared.manifest, 2)
    return folder


@pytest.fixture(scope="module")
def model(trial):
    return mlflow.pyfunc.load_model(str(trial / "model"))


@pytest.fixture(scope="module")
def uri(tmp_path_factory):
    return f"sqlite:///{tmp_path_factory.mktemp('store')}/new folder/mlflow.db"


@pytest.fixture
def add_version(uri, trial, prepared, folders, tmp_path):
    """Registers the model with a claimed score. Returns the aliases, and the reason given."""
    tracker = Tracker(connect(uri, tmp_path.name))
    registry = Registry(tracker)

    def add(score, out=None, **changes):
        manifest = prepared.manifest.model_copy(update=changes)
        with (
            claim_run_folder(tmp_path / (out or uuid.uuid4().hex), {}) as folder,
            tracker.parent_run(folder, {}, manifest),
        ):
            version = registry.add_version(trial / "model", manifest, score)
            _, reason = registry.challenge_champion(version, open_source(folders / "val"))
        aliases = tracker.client.get_registered_model(tracker.name).aliases
        return int(aliases["latest-run"]), int(aliases.get("champion", 0)), reason

    return add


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
