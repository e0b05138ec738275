"""Which run a command means. `format-1/` holds files that commit 20ee43a wrote, on the tests' own images."""

import json
import shutil
from pathlib import Path

import pytest

from coteach.core.migrations import first_readers_preprocessing
from coteach.core.terminal import Terminal
from coteach.runs.folder import RunFolder
from coteach.runs.ledger import Ledger
from coteach.runs.summary import Summary
from coteach.runs.summary_display import show_summary
from orchestrator.config.loading import load_config
from orchestrator.run_lookup import find_run, record_of
from search_spaces import presets

STORED = Path(__file__).with_name("format-1")


@pytest.fixture
def find(folders, tmp_path, monkeypatch):
    """Returns the config and the folder of a command. If it `begins`, that run then exists."""
    monkeypatch.setenv("COTEACH_STORAGE", str(tmp_path))
    command = {"data.train": folders, "tracking_uri": "sqlite:////data/mlflow.db", "preset": "quick"}
    command |= {"stage_one.trials": 2, "stage_two.trials": 1}

    def find(settings={}, file=None, begins=False):  # noqa: B006
        inputs, path = find_run(
            load_config(file, ({"data.train": folders} if file else command | settings).items()), Terminal()
        )
        if begins:
            RunFolder(path, record_of(inputs))
        return inputs.config, path

    return find


@pytest.fixture
def begun(tmp_path):
    return shutil.copytree(
        STORED, tmp_path / "colours-44ce4b91d3", ignore=shutil.ignore_patterns("summary.json")
    )


def test_a_setting_that_shapes_the_result_makes_another_run_and_no_other_does(find, tmp_path):
    _, path = find({"relabel.rounds": 0}, begins=True)
    for free in (
        {"speed.compile": False},
        {"stage_one.trials": 9},
        {"relabel.epochs": 3},
        {"data.cache": tmp_path / "x"},
    ):
        assert find({"relabel.rounds": 0} | free)[1] == path
    for other in (
        {},
        {"relabel.rounds": 0, "seed": 1},
        {"relabel.rounds": 0, "stage_one.space.training.momentum": [0, 0.9]},
    ):
        assert find(other)[1] != path


def test_more_trials_begin_a_new_run_beside_a_finished_one(find):
    (path := find(begins=True)[1]).joinpath("summary.json").touch()
    assert find()[1] == path and find({"stage_one.trials": 9})[1].name == f"{path.name}-2"


def test_another_runs_folder_is_refused_with_the_difference(find, folders, coteach):
    config, path = find(begins=True)
    words = (
        "--train",
        folders,
        "--preset=quick",
        "--tracking-uri",
        config.tracking_uri,
        "--seed=1",
        "--out",
        path,
    )
    assert coteach("run", *words, status=2).stderr.endswith("Choose another --out.\n  seed: 0 there, 1 now\n")


def test_the_same_command_continues_a_run_though_a_default_has_changed_since(find, tmp_path, monkeypatch):
    before, path = find({"seed": 3}, begins=True)
    (file := tmp_path / "quick.yaml").write_text(
        presets.PRESETS["quick"].read_text().replace("epochs: 15", "epochs: 16")
    )
    monkeypatch.setitem(presets.PRESETS, "quick", file)
    assert find({"seed": 3}) == (before, path)
    for other in {}, {"seed": 4}, {"seed": 3, "stage_one.epochs": 16}, {"seed": 3, "preset": "smoke"}:
        assert find(other)[1] != path


def test_the_seeds_of_a_grid_are_different_runs(find):
    config, path = find(begins=True)
    assert find_run(config.changed({"seed": 1}), Terminal())[1] != path


@pytest.mark.parametrize("way", ["the same command", "with --out", "its config.yaml"])
def test_a_run_of_format_1_goes_on_with_the_settings_that_it_began_with(find, begun, way):
    config, path = find(
        {"out": begun} if "out" in way else {}, begun / "config.yaml" if "yaml" in way else None
    )
    assert (path, config.stage_one.epochs, config.relabel.rounds) == (begun, 40, 0)
    assert (config.stage_two.selection, config.baseline.trials) == ("overall", 1)
    assert list(RunFolder(path).record.finished_steps) == ["baseline", "stage_one"]


def test_asking_for_a_newer_part_makes_another_run(find, begun):
    config, path = find({"relabel.rounds": 2})
    assert path != begun and config.baseline.trials == 3


@pytest.mark.parametrize(
    ("name", "expected"), [("xception", {"data.image_size": 224}), ("timm/resnet18", {})]
)
def test_a_timm_model_under_an_outdated_name_is_fed_as_the_first_readers_did(name, expected):
    config = load_config(
        None, {"backbone": {"name": name, "mean": [0, 0, 0], "std": [1, 1, 1]}}.items(), "quick"
    )
    assert first_readers_preprocessing(config.by_key()) == expected


@pytest.mark.parametrize(
    ("settings", "has_teacher"),
    [({}, True), ({"teacher.enabled": False}, False), ({"preset": "paper-clothing1m"}, False)],
)
def test_a_new_run_has_a_teacher_unless_told_otherwise(settings, has_teacher):
    frozen = {"backbone": {"name": "tests.factories:maps", "frozen": True}}
    assert load_config(None, (frozen | settings).items(), "quick").has_teacher == has_teacher


def test_its_ledger_and_summary_open(capsys):
    (record,) = Ledger(STORED / "ledger").trials("stage_two")
    assert (record.best.epoch, record.best.score, record.members) == (1, 1, 2)
    show_summary(Summary.read(STORED / "summary.json"), STORED, Terminal(), is_new=False)
    assert "Stage two (Co-teaching)" in capsys.readouterr().out


def test_its_status_and_report_open(coteach, tmp_path):
    out = shutil.copytree(STORED, tmp_path / "out")
    rows = "id,given_label,suggested_label,score,flagged\n"
    rows += "'=red/1.png,'=red,007,0.9,true\n007/2.png,007,007,0,false\n"
    (out / "label_issues.csv").write_text(rows)
    status = json.loads(coteach("status", out, "--json").stdout)
    assert (status["state"], status["model"]["uri"]) == ("finished", "models:/colours/1")
    assert not {"relabel_1", "audit"} & {step["name"] for step in status["steps"]}
    coteach("report", out)
    page = (out / "report.html").read_text()
    assert "Not measurably" in page and page.count('<img class="plot') == 1 and "did not record" in page


def test_an_unfinished_run_has_a_status_and_no_report(coteach, begun):
    assert "The same command again continues it" in coteach("status", begun).stdout
    assert "has not finished" in coteach("report", begun, status=2).stderr
    assert "holds no run" in coteach("status", begun.parent, status=2).stderr
