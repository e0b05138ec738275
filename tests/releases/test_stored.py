"""The second promise: what a release stored opens whole. `freeze.py` says what the archives hold."""

import csv
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import coteach as api
from benchmarks.integrity import find_damage, trials_of
from coteach.auditing.features import compute_features
from coteach.core.terminal import Terminal
from coteach.data.prepared import PreparedData
from coteach.data.run_data import RunData
from coteach.networks.checkpoints import Checkpoint
from coteach.networks.members import Ensemble
from coteach.networks.prediction import all_probabilities
from coteach.report.evidence import Evidence
from coteach.runs.record import RunRecord
from coteach.runs.stored_run import open_run
from coteach.runs.summary import AuditSummary, Summary
from orchestrator.config.loading import load_config
from orchestrator.run_lookup import find_run
from tests.releases import offered as today
from tests.runs import without_ray
from tests.support import prepare_paths


def run_of(home, name):
    (out,) = home.glob(f"coteach/runs/{name}-*")
    return SimpleNamespace(
        out=out, command=["run", *json.loads((home / "commands.json").read_text())[name], "--out", out]
    )


def holds(found, stored):
    """Whether everything that was stored is in what was found. Later releases may add keys."""
    if isinstance(stored, dict):
        return all(key in found and holds(found[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(found) == len(stored) and all(map(holds, found, stored))
    return found == stored


def test_a_finished_run_opens_whole(home, coteach):
    run = run_of(home, "finished")
    for kind, name in (Summary, "summary.json"), (Evidence, "evidence.json"):
        stored = json.loads((run.out / name).read_text())
        assert holds(kind.read(run.out / name).model_dump(mode="json") | {"format": stored["format"]}, stored)
    stored, record = json.loads((run.out / "run.json").read_text()), RunRecord.read(run.out / "run.json")
    assert holds(record.model_dump(), {key: stored[key] for key in ("id", "finished_steps", "notes")})
    assert all(
        (record.settings | record.inputs).get(key) == value for key, value in stored["identity"].items()
    )
    for command, file in (["status", run.out], "status.json"), (["models"], "models.json"):
        assert holds(json.loads(coteach(*command, "--json").stdout), json.loads((home / file).read_text()))
    page = (run.out / "report.html").read_text()
    figures = page.count("<figure") or page.count('<img class="plot')
    (run.out / "report.html").unlink()
    coteach("report", run.out)
    assert (run.out / "report.html").read_text().count('<img class="plot') >= figures > 0


def test_its_command_and_its_config_find_it_with_its_corrections_and_prepared_data(home, coteach):
    run = run_of(home, "finished")
    for command in run.command, run.command[:-2], ["run", run.out / "config.yaml", "--out", run.out]:
        said = coteach(*command).stdout
        assert "already finished" in said and "Corrections changed 1" in said and "take about" not in said


def test_its_features_serve_a_new_run_on_the_same_data(home, capsys):
    config = load_config(run_of(home, "finished").out / "config.yaml", [("seed", 1)])
    compute_features(without_ray(config, home / "new"))
    assert "Features:" not in capsys.readouterr().out


def test_its_checkpoints_give_their_probabilities_on_its_features(home):
    run = open_run(str(run_of(home, "finished").out))
    (features,) = (file.parent for file in home.glob("coteach/prepared/features-*/test"))
    records = [record for records in run.trials.values() for record in records]
    data = RunData(entries={"backbone": features})
    assert len(records) >= 5
    for record in records:
        ensemble = Ensemble(Checkpoint.load(run.folder.path / record.checkpoint).members()).eval()
        found = all_probabilities(ensemble, data, data.images().of("val"), torch.device("cpu"))
        assert found == pytest.approx(np.load(run.folder.path / record.val_probabilities), abs=1e-4)


def test_checkpoints_of_the_built_in_backbones_still_fit(offered):
    assert holds(today.built_in_tensors(), offered["built_in_tensors"])


def test_its_registered_model_predicts_as_it_did(home):
    stored = list(csv.DictReader((home / "predictions.csv").read_text().splitlines()))
    table = api.load_model("models:/finished@champion").predict("data/test")
    assert [[row[key].lstrip("'") for key in ("id", "label")] for row in stored] == table[
        ["id", "label"]
    ].values.tolist()
    assert list(table["confidence"]) == pytest.approx([float(row["confidence"]) for row in stored], abs=1e-4)


def test_the_stopped_run_continues_without_repeating_a_trial(home, coteach, private_ray):
    """Its val split stays, though 007f0d7 kept a picture that is in test."""
    run = run_of(home, "stopped")
    before = trials_of(run.out)
    assert [(record.id, record.state) for record in before[-2:]] == [
        ("stage_two-000", "finished"),
        ("stage_two-001", "running"),
    ]
    entry = RunRecord.read(run.out / "run.json").inputs["data.fingerprint"]
    val = PreparedData(home / "coteach/prepared" / entry).manifest.counts["val"]
    said = coteach(*run.command[:-2]).stdout
    after = trials_of(run.out)
    assert after[: len(before) - 1] == before[:-1] and "starts again" not in said
    epochs = load_config(run.out / "config.yaml").stage_two.epochs
    done, continued = len(before[-1].epochs), after[len(before) - 1]
    assert continued.epochs[:done] == before[-1].epochs and len(continued.epochs) == epochs
    assert [start.after_epoch for start in continued.attempts] == [0, done][: 1 + (done < epochs)]
    summary = Summary.read(run.out / "summary.json")
    assert (summary.counts["val"], summary.model.champion, summary.trials["stage_two"]) == (val, True, 2)
    assert list(find_damage(run.out, summary.model.tracking_uri)) == []


def test_without_its_cache_the_stopped_run_is_found_if_its_images_are_read_as_then(home, release, coteach):
    run = run_of(home, "stopped")
    shutil.rmtree(home / "coteach/prepared")
    if release.name.startswith("007f0d7"):
        stored = {file: file.read_bytes() for file in run.out.rglob("*") if file.is_file()}
        refusal = coteach(*run.command, status=2)
        assert (
            "an earlier release read it in another way" in refusal.stdout
            and "data.fingerprint" in refusal.stderr
        )
        assert all(file.read_bytes() == content for file, content in stored.items())
    else:
        assert find_run(load_config(run.out / "config.yaml"), Terminal())[1] == run.out


@pytest.mark.parametrize("release", [Path(__file__).with_name("007f0d7.tar.xz")], ids=["007f0d7"])
def test_a_new_run_on_its_cache_removes_the_val_picture_that_is_in_test(home):
    data = prepare_paths(
        home / "coteach/prepared", 8, train="data/train", val="data/val", test="data/overlapping"
    )
    before = RunRecord.read(run_of(home, "stopped").out / "run.json").inputs["data.fingerprint"]
    old = PreparedData(home / "coteach/prepared" / before).manifest
    assert (old.counts["val"], data.manifest.counts["val"]) == (12, 11)
    assert old.val_fingerprint != data.manifest.val_fingerprint


def test_an_audit_opens_with_its_review(home, coteach):
    if not (audit := home / "audit").exists():
        pytest.skip("This release had no audit.")
    for kind, name in (AuditSummary, "summary.json"), (Evidence, "evidence.json"):
        stored = json.loads((audit / name).read_text())
        assert holds(kind.read(audit / name).model_dump(mode="json") | {"format": stored["format"]}, stored)
    coteach("report", audit)
    decisions = (audit / "corrections.csv").read_bytes()
    coteach("clean", audit, "--output", "again.csv")
    before, now = (
        [
            row
            for row in csv.DictReader((home / name).read_text().splitlines())
            if row["label_from"] == "reviewed"
        ]
        for name in ("cleaned.csv", "again.csv")
    )
    assert now == before != []
    command = json.loads((home / "commands.json").read_text())["audit"]
    command.append("--set=views.enabled=false")  # The changelog's step for keeping the cached features.
    assert "Features:" not in coteach("audit", *command, "--corrections", audit / "corrections.csv").stdout
    assert (audit / "corrections.csv").read_bytes() == decisions
