"""The sweeps fine-tune an encoder beside a frozen one, and withheld labels decide whether it joins."""

import csv
import json

import pytest
import yaml

from coteach.data.image_table import ImageTable
from coteach.runs.ledger import Ledger, ranked
from search_spaces.presets import ADJUSTMENTS
from tests.photographs import PATCHES, stripes, write_photographs
from tests.support import write_files


@pytest.fixture
def run(coteach, cluster, tmp_path):
    config = yaml.safe_load(ADJUSTMENTS["encoder-search"].read_text())
    config["stage_one"] |= {"trials": 2, "epochs": 2, "further_epochs": 2}
    config["stage_one"]["space"]["encoder"] = [{"name": "small_cnn", "image_size": x} for x in (24, 32)]
    config["audit"] = {"folds": 2, "epochs": 4}
    config["relabel"] |= {"trials": 1, "epochs": 2}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config | {"views": {"enabled": False}}))

    def run(*data):
        options = (
            "--frozen",
            "--preset",
            "smoke",
            f"--set=data.cache={tmp_path}/cache",
            "--out",
            tmp_path / "run",
        )
        store = "--tracking-uri", f"sqlite:///{tmp_path}/mlflow.db"
        said = coteach("run", tmp_path / "config.yaml", *data, *PATCHES, *options, *store)
        assert "This should take about" in said.stdout
        summary = json.loads((tmp_path / "run/summary.json").read_bytes())
        assert not any("failed" in note or "lacks" in note for note in summary["notes"])
        return summary

    return run


def test_networks_that_see_more_than_the_teacher_join_it(run, tmp_path):
    counts = {"train": 240, "val": 15, "test": 60}
    files = {
        f"{x}/{n % 3}/{n}.png": stripes(n % 3, [n, count])
        for x, count in counts.items()
        for n in range(count)
    }
    for n in range(0, 240, 10):
        files[f"train/{(n + 1) % 3}/wrong-{n}.png"] = files.pop(f"train/{n % 3}/{n}.png")
    summary = run("--train", write_files(tmp_path / "stripes", files))
    results = summary["results"]
    assert results["final"]["test_accuracy"] > max(0.9, results["teacher"]["test_accuracy"] + 0.1)
    assert "teacher-000" in results["final"]["trials"] and results["stage_two"]["trials"]
    assert any("withheld training labels" in note for note in summary["notes"])
    table = ImageTable.read(tmp_path / "run/targets/images.arrow")
    assert table.is_withheld_N.sum() == table.of("train").is_withheld_N.sum() == 240 // 7
    trials = Ledger(tmp_path / "run/ledger").trials
    flips = {
        x.params["augmentation.flip"]
        for step in ("stage_one", "finalists", "stage_two", "relabel_1")
        for x in trials(step)
    }
    assert len(flips) == 1
    for finalist, parent in zip(trials("finalists"), ranked(trials("stage_one")), strict=True):
        assert finalist.params == parent.params | {"start": parent.id} and parent.id in finalist.parents
        assert finalist.epochs[0].train_loss < parent.epochs[0].train_loss
    best_first = ranked([*trials("finalists"), *trials("stage_one")])
    assert results["stage_one"]["trials"] == [best_first[0].id]
    sizes = {x.id: x.params["encoder"] for x in best_first}
    assert all(len({sizes[parent] for parent in pair.parents}) == 2 for pair in trials("stage_two"))
    assert "encoder = small_cnn@" in (tmp_path / "run/report.html").read_text()
    assert any("by the teacher and by networks" in note for note in summary["notes"])
    with (tmp_path / "run/label_issues.csv").open(encoding="utf-8-sig") as file:
        flagged = {row["id"] for row in csv.DictReader(file) if row["flagged"] == "true"}
    wrong = {name.removeprefix("train/") for name in files if name.startswith("train") and "wrong" in name}
    assert len(flagged & wrong) > 0.8 * len(flagged | wrong)


@pytest.mark.slow
def test_the_run_ends_after_stage_one_if_the_teacher_needs_no_help(run, tmp_path):
    photos = write_photographs(tmp_path / "insects")
    summary = run("--train", photos / "train.csv", "--val", photos / "val")
    assert summary["results"]["final"]["trials"] == ["teacher-000"] and summary["trials"]["stage_two"] == 0
    assert any("later sweeps were left out" in note for note in summary["notes"])
