"""One run on class folders with every default, where Ray sees an Apple GPU, looked at as a user would."""

import csv
import json
import re
import shlex
import shutil
import sys
from collections import Counter
from types import SimpleNamespace
from urllib.request import urlopen

import numpy as np
import pytest
from mlflow import MlflowClient
from PIL import Image

from coteach.report.evidence import Evidence
from tests.support import COLOURS, REPOSITORY

COLD_WORKERS = True

LOAD_WITHOUT_US = """
import pathlib, sys
ours = ["orchestrator", "trainables", "cluster", "search_spaces", "coteach"]
sys.modules.update(dict.fromkeys([*ours, "ray", "optuna"]))
import mlflow, pandas
mlflow.set_tracking_uri(sys.argv[1])
model = mlflow.pyfunc.load_model("models:/colours@champion")
files = sorted(pathlib.Path(sys.argv[2]).glob("*/*.png"))
labels = model.predict(pandas.DataFrame({"image": [file.read_bytes() for file in files]}))["label"]
print((labels == [file.parent.name for file in files]).mean())
"""


@pytest.fixture(scope="module")
def run(machine, data_options, folders):
    options = [*data_options, "--test", folders / "test", "--set", "audit={folds: 2, epochs: 2}"]
    machine.env["APPLE_GPU"] = "1"
    result = machine.pipeline(*options)
    assert result.returncode == 0, result.stderr
    (out,) = (machine.home / "coteach/runs").iterdir()
    summary = json.loads((out / "summary.json").read_text())
    return SimpleNamespace(options=options, result=result, out=out, summary=summary)


def test_the_summary_follows_the_contract(run, machine):
    summary, results = run.summary, run.summary["results"]
    assert (summary["format"], summary["classes"]) == (2, list(COLOURS))
    assert summary["counts"] == {"train": 150, "val": 30, "test": 30}
    assert summary["trials"] == {"stage_one": 3, "stage_two": 2}
    assert summary["noise_rate"] == pytest.approx(0.2, abs=0.05)
    expected = {
        "name": "colours",
        "version": 1,
        "uri": "models:/colours/1",
        "tracking_uri": machine.tracking_uri,
    }
    assert expected.items() <= summary["model"].items()
    assert list(results) == ["baseline", "stage_one", "stage_two", "relabel", "final"]
    assert results["final"]["trials"][:1] == results[summary["best_step"]]["trials"]
    assert results["final"]["val_accuracy"] == max(result["val_accuracy"] for result in results.values())
    assert results["final"]["test_accuracy"] > 0.9


def test_the_wrong_labels_come_first(run):
    rows = list(csv.DictReader((run.out / "label_issues.csv").read_text().splitlines()))
    assert len(rows) == 150 and run.summary["audit_is_out_of_fold"]
    assert sum("wrong" in row["id"] and row["flagged"] == "true" for row in rows[:30]) >= 28


def test_the_noise_matrix_shows_which_class_is_taken_for_which(run):
    rows = list(csv.DictReader((run.out / "noise_matrix.csv").read_text().splitlines()))
    confused = {(row["true_label"], row["given_label"]): float(row["share"]) for row in rows}
    for pair in ("007", "'=red"), ("'=red", "[blue]"), ("[blue]", "007"):
        assert confused[pair] == pytest.approx(0.2, abs=0.06)


def test_the_terminal_shows_results_and_none_of_rays_noise(run):
    shown = run.result.stdout
    assert run.result.stderr == ""
    assert "Stage two (Co-teaching)" in shown and "models:/colours@champion" in shown
    assert len(shown.splitlines()) < 55 and "This should take about" in shown
    assert "trains on the CPU" in shown and "Apple's GPU" in shown
    assert "A new study created" in (run.out / "run.log").read_text()


def test_nothing_leaves_the_machine_or_lands_in_the_working_directory(run, machine):
    events = Counter(machine.guard_log.read_text().splitlines())
    assert list(events) == ["watching"] and events["watching"] > 8
    assert not list(machine.cwd.iterdir())
    assert not (machine.home / "ray_bootstrap_config.yaml").exists()


def test_compiled_code_contacts_no_other_host_in_a_run_or_an_export(run, machine, tmp_path):
    if "LD_PRELOAD" not in machine.env:
        pytest.skip("needs Linux and a C compiler")
    result = machine.coteach("export", "models:/colours@champion", "--output", tmp_path / "model.onnx")
    assert result.returncode == 0, result.stderr
    contacts = set(machine.native_guard_log.read_text().splitlines())
    assert [contact for contact in contacts if not contact.startswith("local")] == []
    assert any(contact.endswith("from raylet") for contact in contacts)


def test_mlflow_holds_the_whole_run_as_a_tree(run, machine):
    client = MlflowClient(machine.tracking_uri)
    runs = client.search_runs([client.get_experiment_by_name("colours").experiment_id])
    names = {item.info.run_id: item.info.run_name for item in runs}
    parents = {item.info.run_name: names.get(item.data.tags.get("mlflow.parentRunId")) for item in runs}
    trials = {"baseline": 1, "stage_one": 3, "stage_two": 2, "relabel_1": 1, "audit": 2}
    assert len(runs) == len(parents)
    assert parents == {
        run.out.name: None,
        **dict.fromkeys(["inspect", *trials, "ensemble", "register"], run.out.name),
        **{f"{step}-{number:03d}": step for step, count in trials.items() for number in range(count)},
    }
    assert {item.info.status for item in runs} == {"FINISHED"}

    by_name = {item.info.run_name: item for item in runs}
    top, pair = by_name[run.out.name], by_name["stage_two-000"].data.params
    assert {"seed", "version.torch", "version.ray", "stage_one.trials"} <= top.data.params.keys()
    assert top.data.params["dataset.fingerprint"] == pair["dataset.fingerprint"]
    assert top.data.metrics["final.test_accuracy"] == run.summary["results"]["final"]["test_accuracy"]
    assert (
        pair["parent_1.trial"] == run.summary["results"]["stage_one"]["trials"][0] != pair["parent_2.trial"]
    )
    assert (run.out / pair["parent_2.checkpoint"]).is_file()
    artifacts = {file.path for file in client.list_artifacts(top.info.run_id)}
    assert artifacts == {
        "unseen_predictions.safetensors",
        "config.yaml",
        "label_issues.csv",
        "noise_matrix.csv",
        "optuna.db",
        "report.html",
        "skipped.csv",
        "summary.json",
    }


def test_the_champion_loads_without_this_package_or_ray(run, machine, folders):
    result = machine.run(sys.executable, "-c", LOAD_WITHOUT_US, machine.tracking_uri, folders / "test")
    assert result.returncode == 0, result.stderr
    assert float(result.stdout) == run.summary["results"]["final"]["test_accuracy"]


def test_the_champion_has_reproduced_its_validation_predictions(run, machine):
    (version,) = json.loads(machine.coteach("models", "--json").stdout)
    assert (version["aliases"], version["reproduced"]) == (["champion", "latest-run"], True)
    assert (version["out"], version["test_score"]) == (
        str(run.out),
        run.summary["results"]["final"]["test_accuracy"],
    )


def test_predict_agrees_with_the_test_score(run, machine, folders):
    result = machine.coteach("predict", "models:/colours@champion", folders / "test")
    assert (result.returncode, result.stderr) == (0, "")
    rows = list(csv.DictReader(result.stdout.splitlines()))
    right = sum(row["id"].partition("/")[0] == row["label"] for row in rows)
    assert right / 30 == run.summary["results"]["final"]["test_accuracy"]


def test_decisions_made_in_the_report_are_applied_by_the_command_that_it_gives(run, machine, visit):
    page = visit(run.out / "report.html")
    assert page.locator("section h2").count() == 5
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    page.click("#more")
    cards = page.locator("#gallery figure")
    assert cards.locator("img").count() == run.summary["flagged"]
    page.select_option("#class-filter", f"given:{list(COLOURS).index('=red')}")
    cards.nth(0).get_by_role("button", name="Accept").click()
    cards.nth(1).get_by_role("button", name="Keep").click()
    with page.expect_download() as download:
        page.click("#download")
    file = machine.cwd / download.value.suggested_filename
    download.value.save_as(file)
    _, _, *arguments = shlex.split(page.locator("#labels pre", has_text="--corrections").inner_text())
    result = machine.coteach("check", *arguments, "--json")
    file.unlink()
    assert json.loads(result.stdout)["class_counts"]["train"] == {"007": 51, "=red": 49, "[blue]": 50}
    assert "changed 1 of the training labels, with 2 reviewed" in result.stderr


def test_the_evidence_is_of_the_final_model_and_the_best_pair(run):
    evidence, results = Evidence.read(run.out / "evidence.json"), run.summary["results"]
    assert sum(evidence.failures.correct) / 30 == results["final"]["test_accuracy"]
    curve = next(curve for curve in evidence.curves if [curve.trial] == results["stage_one"]["trials"])
    assert curve.scores[curve.kept] == pytest.approx(results["stage_one"]["val_accuracy"], abs=1e-4)
    pair = json.loads((run.out / f"ledger/{results['stage_two']['trials'][0]}.json").read_text())
    assert evidence.kept_shares == pytest.approx([1 - pair["params"]["forget_rate"]] * 3, abs=0.08)
    for suspect in (suspect for suspect in evidence.suspects if "wrong" in suspect.id):
        with urlopen(suspect.picture) as picture:
            colour = np.asarray(Image.open(picture)).mean((0, 1))
        assert colour == pytest.approx(list(COLOURS.values())[suspect.suggested], abs=20)


def test_the_report_is_rebuilt_from_a_copy_of_the_folder(run, machine, tmp_path):
    copy = shutil.copytree(run.out, tmp_path / "copy", ignore=shutil.ignore_patterns("report.html", "trials"))
    assert machine.coteach("report", copy).returncode == 0
    answers = [(out / "report.html").read_text().partition("<h2>4.")[0] for out in (copy, run.out)]
    assert answers[0].replace(str(copy), str(run.out)) == answers[1]


def test_the_python_api_finds_the_same_run_and_loads_its_model(run, machine, folders):
    example = re.search(
        r"```python\n(import coteach.*?)```", (REPOSITORY / "docs/models.md").read_text(), re.S
    )[1]
    settings = (
        f"test={str(folders / 'test')!r}, preset='smoke', settings={{'audit': {{'folds': 2, 'epochs': 2}}}}"
    )
    for old, new in ("noisy/", "train"), ("trusted/", "val"), ("new-images/", "test"):
        example = example.replace(f'"{old}"', repr(str(folders / new)))
    result = machine.run(sys.executable, "-c", example.replace('preset="quick"', settings))
    assert result.returncode == 0, result.stderr
    assert "already finished" in result.stdout and "007/right-0.png" in result.stdout
    assert set(machine.guard_log.read_text().splitlines()) == {"watching"}


def test_the_resolved_config_is_the_same_run(run, machine):
    result = machine.pipeline(run.out / "config.yaml")
    assert result.returncode == 0
    assert "already finished" in result.stdout and "models:/colours/1" in result.stdout
    assert "champion" not in result.stdout


def test_other_settings_in_the_same_folder_are_refused(run, machine):
    result = machine.pipeline(*run.options, "--out", run.out, "--seed", 1)
    assert result.returncode == 2
    assert "seed: 0 there, 1 now" in result.stderr
