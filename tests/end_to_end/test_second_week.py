"""A finished run gets more trials, and then more data with a new class. Its model is then distilled."""

import json
from types import SimpleNamespace

import pytest
import yaml
from mlflow import MlflowClient
from typer.testing import CliRunner

import coteach as api
from coteach.data.image_table import ImageTable
from coteach.runs.ledger import Ledger
from coteach.runs.summary import Summary
from orchestrator.cli import app
from search_spaces.presets import ADJUSTMENTS
from tests.photographs import PATCHES, stripes
from tests.support import TINY_RUN, write_files


def command(*words, status=0):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result.stdout + result.stderr


def files_of(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_more_trials_extend_the_run_and_redo_only_what_rests_on_them(cluster, folders, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("COTEACH_COMMIT", "abc123")
    run = "run", "--train", folders, "--preset", "smoke", *TINY_RUN, "--metric", "macro_f1"
    command(*run)
    (out,) = (tmp_path / "coteach/runs").iterdir()
    trials, first = Ledger(out / "ledger").trials, Summary.read(out / "summary.json")
    before = {step: trials(step) for step in ("baseline", "stage_one", "stage_two")}

    said = command(*run, "--set=stage_one.trials=3")  # With only two before, the third is among the best.
    second = Summary.read(out / "summary.json")
    assert [out] == list(out.parent.iterdir()) and second.trials == {"stage_one": 3, "stage_two": 1}
    assert trials("baseline") == before["baseline"]
    assert [x.epochs for x in trials("stage_one")[:2]] == [x.epochs for x in before["stage_one"]]
    assert "Stage two is done again" in said and trials("stage_two")[0].generation == 1
    assert Summary.read(out / "superseded/summary.0.json") == first
    is_same = all(
        x.generation == 0 for step in before for x in trials(step) if x.id in second.results["final"].trials
    )
    is_same &= second.results["final"].trials == first.results["final"].trials
    assert second.model.version == (1 if is_same else 2)
    assert "already finished" in command(*run, "--set=stage_one.trials=3")

    client = MlflowClient(first.model.tracking_uri, first.model.tracking_uri)
    version = client.get_model_version("colours", "1")
    parent = client.get_run(version.run_id)
    digests = {x.dataset.name: x.dataset.digest for x in parent.inputs.dataset_inputs}
    assert digests == {f"colours-{x}": version.tags[f"{x}_digest"] for x in ("train", "val", "test")}
    assert float(version.tags["test_macro_f1"]) == first.results["final"].test_macro_f1
    assert (
        version.tags["encoders"] == "small_cnn@12"
        and parent.data.tags["mlflow.source.git.commit"] == "abc123"
    )
    linked = {x.key: x for x in client.get_logged_model(parent.outputs.model_outputs[0].model_id).metrics}
    assert linked["test_recall/1__red"].value == first.per_class["test"]["=red"].recall
    assert linked["final.test_accuracy"].dataset_digest == digests["colours-test"]
    leader = client.get_run(version.tags[f"run_of_{first.results['final'].trials[0]}"])
    assert leader.data.metrics["system/worker_memory_usage_megabytes"] > 10


@pytest.fixture(scope="module")
def weeks(cluster, tmp_path_factory):
    root = tmp_path_factory.mktemp("weeks")
    config = yaml.safe_load(ADJUSTMENTS["encoder-search"].read_text())
    config["stage_one"] |= {"trials": 2, "epochs": 2, "further_epochs": 2}
    config["stage_one"]["space"]["encoder"] = [{"name": "small_cnn", "image_size": x} for x in (24, 32)]
    config["relabel"] |= {"trials": 1, "epochs": 4}
    config |= {"audit": {"folds": 2, "epochs": 4}, "views": {"enabled": False}, "preset": "smoke"}
    (root / "config.yaml").write_text(yaml.safe_dump(config))

    def add_images(kinds, **counts):
        seeds = ((x, n, kinds[n % len(kinds)], count) for x, count in counts.items() for n in range(count))
        files = {f"{x}/{kind}/{count}-{n}.png": stripes(kind, [n, count]) for x, n, kind, count in seeds}
        write_files(root / "stripes", files)

    add_images([1, 2], train=240, val=40, test=60)
    store = f"sqlite:///{root}/mlflow.db"
    places = f"--set=data.cache={root}/cache", "--tracking-uri", store, "--out", root / "first"
    command("run", root / "config.yaml", "--train", root / "stripes", *PATCHES, "--frozen", *places)
    (root / "first/corrections.csv").write_text("id,label\n1/240-0.png,1")
    add_images([0], train=100, val=21, test=30)
    before = files_of(root / "first")
    said = command("run", "--from", root / "first", "--out", root / "second")
    assert files_of(root / "first") == before
    return SimpleNamespace(
        root=root, store=store, said=said, summary=Summary.read(root / "second/summary.json")
    )


@pytest.mark.slow
def test_a_warm_start_learns_a_new_class_in_few_epochs_and_keeps_the_reviews(weeks):
    summary, trials = weeks.summary, Ledger(weeks.root / "second/ledger").trials
    assert summary.classes == ["0", "1", "2"] and summary.results["final"].test_accuracy > 0.8
    for step in "baseline", "stage_one", "audit", "relabel_1":
        assert all(x.warm_start and len(x.epochs) == 1 for x in trials(step)), step
        assert not any("augmentation.turn" in x.params for x in trials(step)), step
    assert "with 1 reviewed" in weeks.said and not any(
        "lacks" in x or "no report" in x for x in summary.notes
    )
    assert summary.model.version == 2 and "of the 2 that they share" in summary.model.champion_reason


@pytest.mark.slow
def test_no_network_is_judged_on_an_image_that_it_learnt_in_the_earlier_run(weeks):
    first, second = (
        ImageTable.read(weeks.root / x / "targets/images.arrow").of("train") for x in ("first", "second")
    )

    def keys(table, rows):
        return set(table.keys_N.take(rows).to_pylist())

    withheld, learnt = (
        keys(second, second.is_withheld_N.nonzero()[0]),
        keys(first, (~first.is_withheld_N).nonzero()[0]),
    )
    assert len(withheld) > first.is_withheld_N.sum() and not withheld & learnt
    assert all(
        keys(first, first.audit_fold_rows(n, 2)) < keys(second, second.audit_fold_rows(n, 2)) for n in (0, 1)
    )


@pytest.mark.slow
def test_networks_that_have_learnt_todays_test_images_are_not_taken_over(weeks):
    root = weeks.root
    moved = {
        f"{x.parent.name}/{x.name}": x.read_bytes() for x in sorted(root.glob("stripes/train/*/*-1?.png"))
    }
    options = (
        "--test",
        write_files(root / "moved", moved),
        "--out",
        root / "third",
        "--set=stage_one.trials=1",
    )
    said = command("run", "--from", root / "first", *options, "--name", "other")
    (trial,), earlier = (Ledger(root / x / "ledger").trials("stage_one") for x in ("third", "first"))
    assert "not from its networks" in said and not trial.warm_start and len(trial.epochs) == 2
    assert trial.params["learning_rate"] in [x.params["learning_rate"] for x in earlier]


@pytest.mark.slow
def test_a_bad_warm_start_is_refused_before_anything_is_written(weeks):
    first = weeks.root / "first"
    before = files_of(first)
    assert "must differ" in command("run", "--from", first, "--out", first, status=2)
    assert "holds no run" in command("run", "--from", weeks.root, status=2)
    assert files_of(first) == before


@pytest.mark.slow
def test_a_student_learns_from_unlabelled_images_and_records_its_parent(weeks, tmp_path):
    write_files(tmp_path / "more", {f"{n}.png": stripes(n % 3, n) for n in range(150)})
    data = (
        "--train",
        tmp_path / "more",
        "--test",
        weeks.root / "stripes/test",
        "--val",
        weeks.root / "stripes/val",
    )
    options = "--backbone", "small_cnn", "--image-size", 32, "--epochs", 6, "--tracking-uri", weeks.store
    command("distil", "models:/stripes@latest-run", *data, *options)
    (student,) = json.loads(command("models", "stripes-small", "--json", "--tracking-uri", weeks.store))
    assert (student["parent"], student["aliases"]) == ("models:/stripes/2", ["champion", "latest-run"])
    assert student["test_score"] > 0.9 and 0 < student["onnx_bytes"] < 2e6 and student["latency_ms"] > 0
    model = api.load_model("models:/stripes-small/1", weeks.store)
    assert model.predict(stripes(0, 999), precision=0.9).label[0] == "0"
