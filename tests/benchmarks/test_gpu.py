"""The GPU benchmark's bookkeeping. `--rehearse` runs the parts themselves, which takes minutes."""

import json

import pytest
import typer
from typer.testing import CliRunner

from benchmarks.gpu.__main__ import main
from benchmarks.gpu.figures import Figure
from benchmarks.gpu.setting import Setting
from benchmarks.gpu.turn import SECONDS_PER_TURN, SECONDS_TO_STOP, take_turn
from benchmarks.speed import GPU_PLAN
from orchestrator.config.loading import load_config


def benchmark(*words):
    app = typer.Typer()
    app.command()(main)
    return CliRunner().invoke(app, list(map(str, words)))


@pytest.mark.slow
def test_it_goes_on_past_a_failing_part_and_writes_one_file(tmp_path):
    result = benchmark("balanced", "stage_two_speed", "--rehearse", "--output", tmp_path / "figures.json")
    found = json.loads((tmp_path / "figures.json").read_text())
    failed, finished = found["parts"].values()
    assert (result.exit_code, found["rehearsal"], failed["state"]) == (1, True, "failed")
    assert "--cifar10n" in failed["error"] and finished["state"] == "finished"
    assert finished["figures"]["speedup"]["value"] > 0 and finished["figures"]["speedup"]["target"] == [
        ">=",
        10,
    ]
    assert finished["figures"]["captured"] == {"value": False, "target": ["==", True], "met": False}
    assert benchmark("photos", "--output", tmp_path / "figures.json").exit_code == 2


@pytest.mark.parametrize(("part", "state"), [("balanced", "unfinished"), ("photos", "failed")])
@pytest.mark.slow
def test_a_turn_is_stopped_in_time(tmp_path, part, state):
    outcome = take_turn(part, Setting(tmp_path, rehearses=True, earlier_seconds=100), seconds=0.1)
    assert outcome.state == state and outcome.seconds > 100
    assert SECONDS_PER_TURN + SECONDS_TO_STOP < 9 * 60


def test_targets():
    assert [Figure(value=14, target=target).met for target in ((">=", 15), ("<=", 15), None)] == [
        False,
        True,
        None,
    ]
    assert GPU_PLAN.large_batch == load_config(None, [("preset", "balanced")]).training.batch_size
