import csv
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from coteach.auditing.examining import examine
from coteach.auditing.label_issues import write_noise_matrix
from coteach.networks.specs import EnsembleSpec
from coteach.runs.ledger import checkpoint_file
from orchestrator.config.loading import load_config
from orchestrator.steps import audit as steps_audit
from orchestrator.steps.audit import audit_given_labels
from orchestrator.steps.beliefs import judge_labels, predict_beliefs
from tests.runs import without_ray
from tests.support import COLOURS, picture, trial_spec, write_files
from trainables.engine.loop import TrainingLoop


def test_label_issues_are_ranked_and_safe_in_a_spreadsheet(coteach, tmp_path):
    names = list(COLOURS)
    files = {f"{names[n % 3]}/@{n}.png": picture(COLOURS[names[n % 3]], seed=n) for n in range(60)}
    files["=red/'é,1.png"] = picture(COLOURS["[blue]"], seed=99)
    data = write_files(tmp_path / "data", files)
    coteach("audit", "--train", data, "--preset=quick", "--out", tmp_path / "out")
    first, *others = csv.DictReader((tmp_path / "out/label_issues.csv").read_text("utf-8").splitlines())
    assert [first[key] for key in ("id", "given_label", "alternative_label", "flagged")] == [
        "'=red/'é,1.png",
        "'=red",
        "[blue]",
        "true",
    ]
    scores = [float(row["score"]) for row in (first, *others)]
    assert scores == sorted(scores, reverse=True) and not any(row["scene"].startswith("=") for row in others)


def test_the_noise_matrix_lists_the_cells_that_hold_images(tmp_path):
    write_noise_matrix(tmp_path / "matrix.csv", ["cat", "=1+1"], np.array([[7.5, 2.5], [0.1, 9.9]]))
    assert list(csv.reader((tmp_path / "matrix.csv").read_text("utf-8").splitlines())) == [
        ["true_label", "given_label", "images", "share"],
        ["cat", "cat", "7.5", "0.7500"],
        ["cat", "'=1+1", "2.5", "0.2500"],
        ["'=1+1", "'=1+1", "9.9", "0.9900"],
    ]


def test_the_folds_beliefs_return_to_their_rows_when_there_are_unlabelled_images(
    folders, tmp_path, monkeypatch
):
    """Every fold has the same network here, so together they must say what it says of the whole split."""
    files = {f"{n}.png": picture(colour, seed=1000 + n) for n, colour in enumerate([*COLOURS.values()] * 5)}
    rows = [f"{file},{file.parent.name}" for file in sorted(folders.glob("train/*/*"))]
    files["train.csv"] = "\n".join(["path,label", *rows, *(f"{name}," for name in files)])
    table = write_files(tmp_path, files) / "train.csv"
    settings = {
        "data": {"train": table, "val": folders / "val", "cache": tmp_path / "cache"},
        "audit.folds": 3,
    }
    examine(run := without_ray(load_config(None, settings.items(), "smoke"), tmp_path / "out"))
    list(TrainingLoop(trial_spec(run.prepared, tmp_path), torch.device("cpu")))
    ensemble = EnsembleSpec(checkpoints={checkpoint_file(tmp_path, 3): 1})
    records = [
        SimpleNamespace(number=n, epochs=[None] * 3, checkpoint=checkpoint_file(tmp_path, 3))
        for n in (2, 0, 1)
    ]
    monkeypatch.setattr(steps_audit, "train_folds", lambda *_: records)
    found = audit_given_labels(run, SimpleNamespace(ensemble=ensemble, best_of_step={"stage_one": None}))
    train = run.table.of("train")
    expected = judge_labels(run, predict_beliefs(run, [(ensemble, train)])[0], train)
    assert len(run.table.rows_of("unlabelled")) == 15 and found.is_out_of_fold and found.is_flagged_N.any()
    assert found.of_given_N == pytest.approx(expected.of_given_N, abs=1e-3)
