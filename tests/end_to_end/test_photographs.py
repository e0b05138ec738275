"""Photographs on a real Ray: an audit, a review, a run that builds on both, and the model's answers."""

import json
import re
import subprocess
import sys
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import onnxruntime
import pandas as pd
import pytest

import coteach as api
from benchmarks.accuracy.finished import FinishedRun
from tests.photographs import CLASSES, JUNK, PATCHES, photograph, save_encoder, write_photographs
from tests.reviewing import Tab
from tests.support import TINY_RUN, encode


@pytest.fixture
def command(coteach, cluster, tmp_path):
    photos = write_photographs(tmp_path / "insects")
    data = (
        "--train",
        photos / "train.csv",
        "--test",
        photos / "test",
        f"--set=data.cache={tmp_path / 'cache'}",
    )
    training = "--preset", "smoke", "--tracking-uri", f"sqlite:///{tmp_path}/mlflow.db", *TINY_RUN

    def run(name, *more):
        output = coteach(name, *data, *more, *training * (name == "run"), "--out", tmp_path / name).output
        return output, json.loads((tmp_path / name / "summary.json").read_bytes())

    return run


def review(folder, count):
    """Decides on the first flagged images, by the requests that the page makes. Returns their labels."""
    command = [Path(sys.executable).with_name("coteach"), "review", folder, "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = next(found[0] for line in server.stdout if (found := re.search(r"http://127\S+", line)))
            (items,) = (tab := Tab(url)).grid("sure")
            items = [item for item in items if "wrong" in item["id"]][:count]
            tab.do("decide", items, label=items[0]["suggested"])
        finally:
            server.terminate()
    return {item["id"]: CLASSES[item["suggested"]] for item in items}


def test_from_an_audit_through_a_review_to_a_model_that_marks_junk(command, coteach, tmp_path):
    options = *PATCHES, "--frozen", "--val", tmp_path / "insects/val", "--set=data.fit=pad"
    audited = command("audit", *options)
    decided = review(tmp_path / "audit", 3)
    assert len(decided) == 3
    assert all(label == CLASSES[int(re.search(r"wrong-(\d+)", id)[1]) % 3] for id, label in decided.items())
    trained = command("run", *options, "--corrections", tmp_path / "audit/corrections.csv")
    assert "Cluster: every node" in audited[0] and "Features:" in audited[0] and "Features:" not in trained[0]
    assert trained[1]["counts"]["train"] == 138 - 12 - 2 and trained[1]["model"]["champion"]
    assert len(FinishedRun(tmp_path / "run").given) == 138 - 12 - 2
    before, after = (
        pd.read_csv(tmp_path / name / "label_issues.csv").set_index("id").sort_index()
        for name in ("audit", "run")
    )
    assert after.given_label[after.reviewed].to_dict() == decided
    assert set(before.index[before.flagged]) - set(after.index[after.flagged]) == set(decided)
    assert after.is_outlier.equals(before.is_outlier) and after.is_outlier.sum() == 12

    uri, store = (trained[1]["model"][key] for key in ("uri", "tracking_uri"))
    model, pictures = api.load_model(uri, store), [photograph(1, 901), photograph(JUNK, 902)]
    table = model.predict([pictures[0], np.asarray(pictures[1])], outliers=True)
    assert table.is_outlier.tolist() == [False, True] and table.label[0] == "bee"
    assert model.predict(pictures[0], outliers=False).columns.tolist() == [
        "id",
        "label",
        "confidence",
        "error",
    ]
    files = tmp_path / "insects/photos/junk-0.jpg", tmp_path / "insects/photos/right-0.jpg"
    assert (
        "1 of the images. --outliers"
        in coteach("predict", uri, *files, "--tracking-uri", store, "--no-outliers").stderr
    )
    marked = coteach("predict", uri, *files, "--tracking-uri", store).stdout
    assert [line.split(",")[4] for line in marked.split()] == ["is_outlier", "true", "false"]

    served = mlflow.pyfunc.load_model(str(next(tmp_path.glob("mlartifacts/**/MLmodel")).parent))
    answer = served.predict(pd.DataFrame({"image": list(map(encode, pictures))}), params={"outliers": True})
    for column in "confidence", "outlier_score":
        assert answer[column].tolist() == pytest.approx(table[column].tolist(), abs=1e-4)
    coteach("export", uri, "--tracking-uri", store, "--outliers", "--output", tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert [output.name for output in session.get_outputs()] == ["probabilities", "outlier_score"]
    assert json.loads(session.get_modelmeta().custom_metadata_map["preprocessing"])["fit"] == "pad"


@pytest.mark.slow
def test_an_encoder_is_fine_tuned_registered_and_exported_with_no_trusted_image(command, coteach, tmp_path):
    save_encoder(tmp_path / "encoder")
    _, summary = command("run", "--backbone", tmp_path / "encoder", "--no-frozen", "--set=data.image_size=48")
    assert all(summary["results"][step]["trials"] for step in ("teacher", "stage_one", "stage_two"))
    assert not any("failed its check" in note or "lacks" in note for note in summary["notes"])
    store, file = summary["model"]["tracking_uri"], tmp_path / "model.onnx"
    coteach("export", summary["model"]["uri"], "--tracking-uri", store, "--output", file)
    assert [output.name for output in onnxruntime.InferenceSession(file).get_outputs()] == ["probabilities"]
