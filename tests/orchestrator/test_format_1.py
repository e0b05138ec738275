"""`format-1/` holds files that commit 20ee43a wrote, for `COMMAND` on the tests' own images."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from coteach.core.errors import InputError
from coteach.core.terminal import Terminal
from coteach.data.sizes import Sizes
from coteach.runs.folder import RunFolder
from coteach.runs.ledger import Ledger
from coteach.runs.summary import Summary
from coteach.runs.summary_display import show_summary
from orchestrator.config.loading import load_config
from orchestrator.run_lookup import find_run

STORED = Path(__file__).with_name("format-1")
FOLDER_NAME = "colours-44ce4b91d3"
COMMAND = {
    "data.train": "/data/colours",
    "tracking_uri": "sqlite:////data/mlflow.db",
    "preset": "quick",
    "stage_one.trials": 2,
    "stage_two.trials": 1,
}
IDENTITY = json.loads((STORED / "run.json").read_text())["identity"]


def find(config):
    fingerprint = IDENTITY["data.fingerprint"]
    data = SimpleNamespace(folder=Path(fingerprint), manifest=SimpleNamespace(fingerprint=fingerprint))
    return find_run(config, data, Network("small_cnn", Sizes(12, 12, 12)), None)


@pytest.fixture
def begun(tmp_path, monkeypatch):
    monkeypatch.setenv("COTEACH_STORAGE", str(tmp_path))
    return shutil.copytree(STORED, tmp_path / FOLDER_NAME, ignore=shutil.ignore_patterns("summary.json"))


@pytest.mark.parametrize("way", ["the same command", "with --out", "its config.yaml"])
def test_a_run_goes_on_with_the_settings_that_it_began_with(begun, way):
    overrides = {"the same command": COMMAND, "with --out": COMMAND | {"out": begun}}.get(way, {})
    config, folder, identity = find(
        load_config(None if overrides else begun / "config.yaml", overrides.items())
    )
    assert (folder, identity) == (begun, IDENTITY)
    assert (config.stage_one.epochs, config.relabel.rounds, config.stage_two.selection) == (40, 0, "overall")
    assert list(RunFolder(folder, identity).state.finished_steps) == ["baseline", "stage_one"]


def test_asking_for_a_newer_part_makes_another_run(begun):
    command = COMMAND | {"relabel.rounds": 2}
    assert find(load_config(None, command.items()))[1] != begun
    with pytest.raises(InputError, match=r"relabel\.rounds"):
        RunFolder(begun, find(load_config(None, (command | {"out": begun}).items()))[2])


def test_a_new_run_with_a_part_turned_off_is_not_taken_for_an_old_one(tmp_path, monkeypatch):
    monkeypatch.setenv("COTEACH_STORAGE", str(tmp_path))
    recipe = COMMAND | {"preset": "paper-animal10n"}
    _, folder, identity = find(load_config(None, (recipe | {"stage_one.warmup_steps": 0}).items()))
    RunFolder(folder, identity)
    config, other, _ = find(load_config(None, recipe.items()))
    assert other != folder and config.stage_one.warmup_steps == 6000


def test_without_an_earlier_run_the_same_command_uses_every_part():
    config, _, identity = find(load_config(None, COMMAND.items()))
    assert config.relabel.rounds == identity["relabel.rounds"] == 1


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
