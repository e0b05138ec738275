import csv
from types import SimpleNamespace

import numpy as np
import torch

from coteach.audit.label_issues import write_noise_matrix
from coteach.networks.specs import EnsembleSpec
from coteach.runs.ledger import checkpoint_file
from orchestrator.config.loading import load_config
from orchestrator.steps import audit
from tests.support import COLOURS, picture, prepare_paths, trial_spec, write_files
from trainables.engine.loop import TrainingLoop
from trainables.inference.jobs import form_beliefs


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
    data = prepare_paths(tmp_path / "cache", use_unlabelled=True, train=table, val=folders / "val")
    list(TrainingLoop(trial_spec(data, tmp_path), torch.device("cpu")))
    ensemble = EnsembleSpec(checkpoints={checkpoint_file(tmp_path, 3): 1})

    def believe(ensemble, rows):
        return form_beliefs(ensemble, data.folder, None, None, rows, {"CPU": 1})

    records = [SimpleNamespace(number=number, epochs=[None] * 3) for number in (2, 0, 1)]
    monkeypatch.setattr(audit, "_train_folds", lambda *_: records)
    monkeypatch.setattr(audit, "predict_beliefs", lambda _, asked, labels: [believe(*x) for x in asked])
    run = SimpleNamespace(
        config=load_config(overrides=[("audit.folds", 3)]),
        data=data,
        given_labels=None,
        checkpoint=lambda record: checkpoint_file(tmp_path, 3),
    )
    found, is_out_of_fold = audit._beliefs_of_networks(
        run, SimpleNamespace(ensemble=ensemble), data.split("train")
    )
    expected = believe(ensemble, "train").take(slice(150))
    assert is_out_of_fold and np.array_equal(found.classes_NK, expected.classes_NK)
    assert np.allclose(found.probabilities_NK, expected.probabilities_NK, atol=1e-5)
