"""A manifest with unlabelled rows and no trusted set, a user's frozen backbone, and a search on a subset."""

import csv
import json
import shutil
import sys
from itertools import takewhile
from pathlib import Path
from types import SimpleNamespace

import pytest
from mlflow import MlflowClient

from tests.end_to_end.test_pipeline import LOAD_WITHOUT_US
from tests.support import REPOSITORY

COTEACH = Path(sys.executable).with_name("coteach")


@pytest.fixture(scope="module")
def run(machine, folders):
    shutil.copy(REPOSITORY / "tests/factories.py", machine.cwd / "my_networks.py")
    rows = [f"{file};{file.parent.name}" for file in sorted(folders.glob("train/*/*"))]
    rows[1], rows[-1] = (row.rpartition(";")[0] + ";" for row in (rows[1], rows[-1]))
    (machine.cwd / "labels.csv").write_text("\r\n".join(["Photo;Vote", *rows, "=gone.png;007"]))
    data = [
        "--train",
        "labels.csv",
        "--test",
        folders / "test",
        "--image-column",
        "photo",
        "--label-column",
        "vote",
    ]
    options = [*data, "--backbone", "my_networks:maps", "--frozen", "--preset", "smoke", "--name", "colours"]
    options += ["--set", "stage_one.subset=60", "--set", "stage_two.pair_from_top=2"]
    result = machine.run(COTEACH, "run", *options, "--out", "out")
    assert result.returncode == 0, result.stderr
    out = machine.cwd / "out"
    summary = json.loads((out / "summary.json").read_text())
    return SimpleNamespace(data=data, options=options, result=result, out=out, summary=summary)


def test_the_outputs_say_that_choices_were_made_on_noisy_labels(run, machine):
    assert run.result.stdout.count("every choice was made on noisy labels") == 2  # At the start and the end.
    assert not run.summary["trusted_val"] and "noisy labels" in run.summary["warnings"][-1]
    assert list(MlflowClient(machine.tracking_uri).get_registered_model("colours").aliases) == ["latest-run"]


def test_the_report_says_so_too_and_pictures_the_held_out_images(run):
    evidence = json.loads((run.out / "evidence.json").read_text())
    assert len(evidence["suspects"]) == run.summary["flagged"]
    assert all(suspect["picture"] for suspect in evidence["suspects"])
    assert "Noisy hold-out" in (run.out / "report.html").read_text()


def test_every_training_image_is_audited_or_listed_as_skipped(run):
    audited, skipped = (
        [row["id"] for row in csv.DictReader((run.out / name).read_text().splitlines())]
        for name in ("label_issues.csv", "skipped.csv")
    )
    assert (len(set(audited)), len(skipped), skipped[0]) == (148, 3, "'=gone.png")
    assert run.summary["unlabelled"] == 2


def test_the_best_settings_of_the_subset_are_trained_again_on_all_images(run):
    ledger = {file.stem: json.loads(file.read_text()) for file in (run.out / "ledger").iterdir()}
    searched = [ledger[f"stage_one-00{number}"] for number in range(3)]
    searched.sort(key=lambda record: -record["epochs"][-1]["best_val_accuracy"])
    assert [ledger[f"refit-00{number}"]["params"] for number in range(2)] == [
        r["params"] for r in searched[:2]
    ]
    assert set(ledger["stage_two-000"]["parents"]) == {"refit-000", "refit-001"}
    assert run.summary["trials"]["stage_one"] == 3
    assert run.summary["results"]["stage_one"]["trials"][0].startswith("refit")


def test_the_model_holds_the_frozen_backbone_and_needs_no_code_for_it(run, machine, folders):
    script = LOAD_WITHOUT_US.replace("@champion", "/1").replace('"ray"', '"ray", "my_networks"')
    result = machine.run(sys.executable, "-c", script, machine.tracking_uri, folders / "test")
    assert result.returncode == 0, result.stderr
    assert float(result.stdout) == run.summary["results"]["final"]["test_accuracy"] > 0.9


def test_another_run_reuses_the_images_and_their_features(run, machine):
    with machine.start(COTEACH, "run", *run.options, "--seed", 1) as driver:
        before_training = "".join(takewhile(lambda line: "baseline-000" not in line, driver.stdout))
        driver.terminate()
        _, errors = driver.communicate()
    assert driver.returncode == 130, errors
    for words in "images take about", "Features: ":
        assert words in run.result.stdout and words not in before_training


def test_check_agrees_with_the_run_and_starts_no_other_process(run, machine):
    machine.guard_log.write_text("")
    report = json.loads(machine.run(COTEACH, "check", *run.data, "--json").stdout)
    assert (report["classes"], report["counts"]) == (run.summary["classes"], run.summary["counts"])
    assert machine.guard_log.read_text() == "watching\n"


def test_the_teacher_finds_the_noise_with_no_trusted_label(run):
    low, high = run.summary["noise_range"]
    assert low <= 0.2 <= high + 0.01 and f"{low:.0%} to {high:.0%}" in (run.out / "report.html").read_text()
    assert run.summary["results"]["final"]["trials"] == ["teacher-000"]
    assert run.summary["results"]["baseline"]["trials"] == ["linear-000"]
    rows = csv.DictReader((run.out / "label_issues.csv").read_text().splitlines())
    assert all((row["flagged"] == "true") == ("wrong" in row["id"]) for row in rows)
