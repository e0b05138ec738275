"""The packaged model and its aliases, in a real MLflow store."""

import base64
import hashlib
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.utils.file_utils import local_file_uri_to_path

from coteach.core.migrations import share_outside_val_sample
from coteach.quality.metrics import selection_allowance
from coteach.runs.folder import RunFolder
from coteach.runs.ledger import val_probabilities_file
from coteach.runs.record import RunRecord
from coteach.serving.mlflow_store import connect
from orchestrator.tracking import alias_lock
from orchestrator.tracking.champion_history import history_of
from orchestrator.tracking.registry import Registry
from orchestrator.tracking.tracker import Tracker
from orchestrator.tracking.unseen import FILE, UnseenPredictions
from tests.support import COLOURS, open_source, picture

OF_OTHER_IMAGES = UnseenPredictions({}, frozenset())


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


def test_champion_stays_when_the_classes_differ_and_the_shared_ones_are_compared(add_version, prepared):
    add_version(0.5, unseen=with_errors(prepared, 6))
    *aliases, reason = add_version(0.9, classes=(*prepared.manifest.classes[:2], "new"))
    assert aliases == [2, 1] and "of the 2 that they share" in reason
    assert "this one has 100.0% (cross-fitted) and the champion 70.0%" in reason


def test_noisy_validation_labels_never_make_a_champion(add_version):
    aliases = [
        add_version(score, trusted_val=trusted)[:2]
        for score, trusted in [(0.9, False), (0.5, True), (1, False)]
    ]
    assert aliases == [(1, 0), (2, 2), (3, 2)]


def test_on_other_validation_images_the_champion_is_scored_again(add_version):
    add_version(0.5, unseen=OF_OTHER_IMAGES)
    latest, champion, reason = add_version(0.9, val_fingerprint="other")
    assert (latest, champion) == (2, 1)
    assert "90.0% (cross-fitted) against version 1's 100.0%" in reason


def test_a_challenger_that_alone_was_chosen_on_the_images_needs_more_than_that_luck(add_version):
    add_version(0.5, unseen=OF_OTHER_IMAGES)
    *aliases, reason = add_version(1.02, val_fingerprint="other")  # The champion is right on all 30.
    assert aliases == [2, 1] and "must lead by 3.2 points" in reason
    assert add_version(1.04, val_fingerprint="other")[:2] == (3, 3)


@pytest.mark.parametrize("images", [100, 2000])
def test_with_that_allowance_an_equal_challenger_wins_half_of_the_time(images):
    random, wins = np.random.default_rng(0), []
    for _ in range(1000):
        # Thirteen models of 85% that differ on a tenth of the images. The challenger is the best of twelve.
        chances = random.choice([0.05, 0.5, 1], images, p=[0.0526, 0.2, 0.7474])
        champion, *candidates = (random.random((13, images)) < chances).mean(1)
        lead = max(candidates) - champion
        wins.append([lead > 0, lead > selection_allowance(champion, np.zeros(images, np.int64))])
    without, with_allowance = np.mean(wins, 0)
    assert without > 0.85 and with_allowance == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize("scores", [(0.9, 0.5, 0.7), (0.5, 0.7, 0.9)])
def test_of_runs_that_register_at_once_the_best_is_champion(
    uri, trial, prepared, tmp_path, monkeypatch, scores
):
    registries, versions = (
        [Registry(Tracker(connect(uri, tmp_path.name)), (), OF_OTHER_IMAGES) for _ in scores],
        [],
    )
    for number, registry in enumerate(registries):
        with registry.tracker.parent_run(
            RunFolder(tmp_path / str(number), RunRecord()), {}, prepared.manifest
        ):
            versions.append(registry.add_version(trial / "model", prepared.manifest, scores[number]))
    set_alias = MlflowClient.set_registered_model_alias

    def slowly(client, name, alias, version):
        """All have found no champion before the first write lands, and the best one's lands first."""
        time.sleep(1.1 - scores[int(version) - 1])
        set_alias(client, name, alias, version)

    monkeypatch.setattr(MlflowClient, "set_registered_model_alias", slowly)
    with ThreadPoolExecutor(len(scores)) as threads:
        outcomes = list(
            threads.map(lambda r, version: r.challenge_champion(version, None), registries, versions)
        )
    model = registries[0].client.get_registered_model(tmp_path.name)
    assert int(model.aliases["champion"]) == history_of(model)[-1].version == 1 + scores.index(0.9)
    assert not any(key.startswith(alias_lock.TAG) for key in model.tags)
    assert sum("no champion before" in reason for _, reason in outcomes) == 1


def test_the_lock_of_a_killed_driver_is_taken_over(add_version, uri, tmp_path, monkeypatch):
    monkeypatch.setattr(alias_lock, "SECONDS_UNTIL_ABANDONED", 0.3)
    add_version(0.5)
    MlflowClient(uri, uri).set_registered_model_tag(tmp_path.name, f"{alias_lock.TAG}1", "left behind")
    assert add_version(0.6)[:2] == (2, 2)


def test_a_run_that_registers_again_keeps_its_one_version(add_version):
    add_version(0.5, out="same")
    assert add_version(0.5, out="same") == (1, 1, "It is the champion.")


def test_a_version_that_has_not_reproduced_its_predictions_is_not_champion(add_version):
    assert add_version(0.9, on_probation=True)[:2] == (1, 0)


def sample_of(digests):
    """The tag `val_sample`, as release 7905b7a wrote it."""
    return " ".join(sorted(digest.hex()[:8] for digest in digests)[:25])


@pytest.mark.parametrize(("shared", "expected"), [(1000, 0), (500, 0.5), (0, 1)])
def test_a_sample_tells_how_many_validation_images_are_new(shared, expected):
    digests = [hashlib.sha256(b"%d" % number).digest() for number in range(2000)]
    found = share_outside_val_sample(sample_of(digests[:1000]), digests[1000 - shared : 2000 - shared])
    assert found == pytest.approx(expected, abs=0.2 if shared == 500 else 0)


def with_errors(prepared, errors, learnt=0):
    """Cross-fitted predictions of val, of which the first are wrong. The last images were in train."""
    val = prepared.split("val")
    digests, predicted = val.keys.to_pylist(), (val.labels + (np.arange(len(val)) < errors)) % 3
    kept = len(val) - learnt
    return UnseenPredictions(
        dict(zip(digests[:kept], predicted.tolist(), strict=False)), frozenset(digests[kept:])
    )


@pytest.mark.parametrize("change", [{"val_fingerprint": "renamed"}, {"metric": "balanced_accuracy"}])
def test_a_champion_is_scored_by_its_cross_fitted_predictions_and_gets_no_margin(
    add_version, prepared, change
):
    add_version(0.8, unseen=with_errors(prepared, 6))  # The model itself is right on all 30.
    assert add_version(0.79, **change)[:2] == (2, 1)
    *aliases, reason = add_version(0.81, **change)
    assert aliases == [3, 3] and "81.0% (cross-fitted) against version 1's 80.0%" in reason


def test_images_that_the_champion_trained_on_count_for_neither(add_version, prepared):
    add_version(0.8, unseen=with_errors(prepared, 4, learnt=10))
    *aliases, reason = add_version(0.9, unseen=with_errors(prepared, 3), val_fingerprint="other")
    assert aliases == [2, 2]
    assert "85.0% (cross-fitted) against version 1's 80.0%" in reason and "less 10 that" in reason


def test_an_earlier_releases_champion_that_learnt_val_is_held_to_its_recorded_score(
    add_version, prepared, uri, tmp_path
):
    add_version(0.8)
    client = MlflowClient(uri, uri)
    run = client.get_run(client.get_model_version(tmp_path.name, "1").run_id).info
    Path(local_file_uri_to_path(run.artifact_uri), FILE).unlink()
    for tag in {
        "learnt_val": "True",
        "val_sample": sample_of(prepared.split("val").keys.to_pylist()),
    }.items():
        client.set_model_version_tag(tmp_path.name, "1", *tag)
    client.log_metric(run.run_id, "final.val_balanced_accuracy", 0.7)
    assert [add_version(score, metric="balanced_accuracy")[1] for score in (0.69, 0.71)] == [1, 3]
