"""The teacher step in a workspace, with neither Ray nor MLflow."""

import shutil
from itertools import count

import numpy as np
import pytest
import torch

from coteach.auditing.examining import examine
from coteach.networks.prediction import all_probabilities, load_ensemble
from coteach.serving.onnx_export import run_onnx, to_onnx
from orchestrator.config.loading import load_config
from orchestrator.steps.audit import audit_given_labels
from orchestrator.steps.baseline import fit_linear, learning_rate
from orchestrator.steps.ensemble import choose_final
from orchestrator.steps.stage_one import stage_one_plan
from orchestrator.steps.teacher import teach_and_pre_clean
from tests.runs import without_ray
from trainables.inference.jobs import export_ensemble


@pytest.fixture
def root(folders, tmp_path):
    return shutil.copytree(folders, tmp_path / "data")


@pytest.fixture
def workspace(root, tmp_path):
    runs = count()

    def make(frozen=True, **data):
        backbone = {"name": "tests.factories:maps", "frozen": frozen, "pretrained": True}
        settings = {"data": {"train": root, "cache": tmp_path / "cache", **data}, "backbone": backbone}
        settings["inspection"] = {"copies": False, "outliers": False}
        examine(
            run := without_ray(load_config(None, settings.items(), "smoke"), tmp_path / f"run-{next(runs)}")
        )
        return run

    return make


def changed_ids(run, labels):
    train = run.table.of("train")
    return set(train.ids_N.filter(labels[: len(train)] != train.labels_N).to_pylist())


def cleaned_labels(run):
    return run.data.images().of("train").training_labels_N


@pytest.mark.parametrize("frozen", [True, False])
def test_it_pre_cleans_audits_and_exports_as_a_member(workspace, frozen, tmp_path):
    run = workspace(frozen)
    choice = choose_final(run, {"teacher": [teach_and_pre_clean(run)]})
    cleaned, audit = changed_ids(run, cleaned_labels(run)), audit_given_labels(run, choice)
    assert len(cleaned) == audit.is_flagged_N.sum() == 30 and all("wrong-" in id for id in cleaned)
    assert changed_ids(run, audit.alternatives_N) == cleaned
    assert run.folder.record.noise_after_stage_one < 0.02 and audit.is_out_of_fold
    assert choice.val_accuracy == 1 and choice.has_learnt_val

    images, test = run.prepared.split("test").gather(), run.table.of("test")
    expected = all_probabilities(load_ensemble(choice.ensemble), run.data, test, torch.device("cpu"))
    assert (expected.argmax(1) == test.labels_N).all()
    (tmp_path / "model.pt2").write_bytes(
        export_ensemble(choice.ensemble, run.data, images.shape[1], None, {"CPU": 1})[0]
    )
    to_onnx(torch.export.load(tmp_path / "model.pt2"), images.shape[1], {}).save(tmp_path / "model.onnx")
    assert run_onnx(str(tmp_path / "model.onnx"), [images])[0] == pytest.approx(expected, abs=0.01)


def test_no_validation_label_reaches_the_sweeps_or_its_own_score(workspace, root):
    before = workspace()
    teach_and_pre_clean(before)
    first, second, third = sorted((root / "val").iterdir())
    for number, file in enumerate(sorted(first.iterdir())[:3]):
        file.rename((second, third)[number % 2] / f"moved-{file.name}")
    after = workspace()
    record, val = teach_and_pre_clean(after), after.prepared.split("val")
    assert np.array_equal(cleaned_labels(before), cleaned_labels(after))
    assert before.folder.record.noise_after_stage_one == after.folder.record.noise_after_stage_one
    is_moved = np.array(["moved-" in id for id in val.index["id"].to_pylist()])
    assert np.array_equal(after.val_probabilities(record).argmax(1) != val.labels, is_moved)


def test_a_reviewed_label_is_neither_overruled_nor_flagged(workspace, root, tmp_path):
    kept = next((root / "train").glob("*/wrong-*"))
    (tmp_path / "reviews.csv").write_text(f"id,label\n{kept.parent.name}/{kept.name},{kept.parent.name}\n")
    run = workspace(corrections=tmp_path / "reviews.csv")
    assert run.table.previous_labels_N[run.table.is_reviewed_N].tolist() == [
        run.table.classes.index(kept.parent.name)
    ]
    audit = audit_given_labels(run, choose_final(run, {"teacher": [teach_and_pre_clean(run)]}))
    for labels in cleaned_labels(run), audit.alternatives_N:
        assert len(changed := changed_ids(run, labels)) == 29 and not any(kept.name in id for id in changed)


@pytest.mark.parametrize("lost", ["teacher_audit", "image_table"])
def test_a_continued_run_makes_again_only_what_is_lost(workspace, lost):
    run = workspace()
    record, file = teach_and_pre_clean(run), getattr(run.folder, lost)
    assert teach_and_pre_clean(run) == record
    content = file.read_bytes()
    file.unlink()
    examine(run := without_ray(run.config, run.folder.path))
    assert run.table.is_pre_cleaned == (lost == "teacher_audit")
    assert (teach_and_pre_clean(run) == record) == (lost == "image_table")
    assert file.read_bytes() == content


def test_the_linear_baseline_is_a_checkpoint_that_gives_its_recorded_probabilities(workspace):
    run = workspace()
    choice = choose_final(run, {"baseline": [record := fit_linear(run)]})
    found = all_probabilities(
        load_ensemble(choice.ensemble), run.data, run.table.of("val"), torch.device("cpu")
    )
    assert found == pytest.approx(choice.val_probabilities, abs=1e-3)
    assert record.best.val_accuracy == 1 and fit_linear(run) == record


def test_the_baselines_rates_lie_on_both_sides_of_the_first():
    assert [learning_rate(0.1, trial) for trial in range(5)] == [0.1, 0.0333, 0.3, 0.0111, 0.9]


def test_without_a_teacher_heads_start_from_a_noise_rate_that_no_label_vouched_for(workspace):
    run = workspace()
    stage_one_plan(run, [fit_linear(run)])
    assert run.folder.record.noise_before_stage_one == pytest.approx(
        30 / len(run.table.of("train")), abs=0.03
    )
