"""Labels that are mostly wrong on purpose, an MLflow model that knows better, and balanced accuracy."""

import csv
import json
import sys

import pytest

from tests.support import write_files

OUTSIDE_MODEL = """
import io, mlflow, numpy, PIL.Image

def predict(model_input):
    colours = [numpy.array(PIL.Image.open(io.BytesIO(cell))).mean((0, 1)) for cell in model_input["image"]]
    return [("=red", "007", "[blue]")[colour.argmax()] for colour in colours]

mlflow.models.set_model(predict)
"""
REGISTER = """
import mlflow, sys
mlflow.set_tracking_uri(sys.argv[1])
mlflow.set_experiment(experiment_id=mlflow.create_experiment("outside", sys.argv[2] + "-artifacts"))
mlflow.pyfunc.log_model(python_model=sys.argv[2], pip_requirements=[], registered_model_name="outside")
"""


def test_the_stages_learn_from_the_model_and_the_baseline_from_the_spoiled_labels(
    machine, data_options, folders, tmp_path
):
    script, uri = (
        write_files(tmp_path, {"model.py": OUTSIDE_MODEL}) / "model.py",
        f"sqlite:///{tmp_path}/mlflow.db",
    )
    registered = machine.run(sys.executable, "-c", f"import orchestrator{REGISTER}", uri, script)
    assert registered.returncode == 0, registered.stderr
    options = ["--pre-clean", "models:/outside/1", "--metric", "balanced_accuracy", "--tracking-uri", uri]
    options += ["--set", "noise={kind: class_map, rate: 0.7}", "--set", "relabel.rounds=3"]
    options += ["--set", "stage_one.trials=2", "--test", folders / "test", "--out", tmp_path / "out"]
    result = machine.pipeline(*data_options, *options)
    assert result.returncode == 0, result.stderr

    summary = json.loads((tmp_path / "out/summary.json").read_text())
    scores = {step: row["test_balanced_accuracy"] for step, row in summary["results"].items()}
    assert scores.pop("baseline") < 0.7 and min(scores.values()) > 0.9
    assert "Balanced accuracy" in result.stdout and "changed 70.0% of the training labels" in result.stdout
    assert summary["relabel_rounds"] == 1 and "round 1 did not improve" in result.stdout

    rows = list(csv.DictReader((tmp_path / "out/label_issues.csv").read_text().splitlines()))
    assert summary["noise_rate"] == pytest.approx(0.76, abs=0.08)
    assert f"Pre-Cleaning changed {sum(row['flagged'] == 'true' for row in rows)} of the 150" in result.stdout
    assert set(machine.guard_log.read_text().splitlines()) == {"watching"}
    assert not list(machine.cwd.iterdir())
