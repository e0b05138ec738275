import pytest

from benchmarks.integrity import epochs_of

pytestmark = pytest.mark.slow


def test_with_time_to_spend_every_relabel_round_runs_and_the_last_is_longer(machine, data_options, tmp_path):
    settings = ["stage_one.trials=1", "stage_two.trials=1", "audit.folds=0", "training.max_steps_per_epoch=1"]
    settings.append("relabel={rounds: 3, trials: 1, epochs: 1, persist: true}")
    options = [f"--set={setting}" for setting in settings]
    result = machine.pipeline(*data_options, *options, "--time-budget=1h", "--out", tmp_path)
    assert result.returncode == 0, result.stderr
    assert [epochs_of(tmp_path, f"relabel_{number}-000") for number in (1, 2, 3)] == [1, 1, 100]
