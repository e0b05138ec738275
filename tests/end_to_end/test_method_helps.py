"""Digits on which plain training fails: 40% of the labels are flipped at random, and 40% moved on by one."""

import json

SETTINGS = [
    "noise={kind: class_map, rate: 0.4}",
    "stage_one={trials: 2, epochs: 10, space: {compression: [nested, none], mixup_alpha: 0}}",
    "stage_two={trials: 1, epochs: 3}",
    "relabel={trials: 1, epochs: 20}",
    "audit.folds=0",
    "baseline.trials=1",
    "ensemble.max_members=2",
]


def test_the_final_model_is_far_better_than_the_baseline(machine, tmp_path):
    result = machine.pipeline(*(f"--set={setting}" for setting in SETTINGS), "--out", tmp_path)
    assert result.returncode == 0, result.stderr
    summary = json.loads((tmp_path / "summary.json").read_text())
    baseline, final = (summary["results"][step]["test_accuracy"] for step in ("baseline", "final"))
    assert baseline < 0.72 and final > baseline + 0.12, result.stdout
    assert "relabel_1-000 then learnt the validation images too" in " ".join(summary["notes"])
    assert summary["model"]["champion"], summary["model"]
    assert abs(summary["noise_rate"] - 0.62) < 0.06
