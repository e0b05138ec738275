import json
import signal
import sys

import pytest
from mlflow import MlflowClient

from benchmarks.integrity import epochs_of, find_damage, trials_of
from benchmarks.loopback import family, survivors, wait_until
from coteach.runs.stored_run import open_run
from orchestrator.status import status_of

pytestmark = pytest.mark.slow


def statuses(machine, name):
    client = MlflowClient(machine.tracking_uri)
    runs = client.search_runs([client.get_experiment_by_name(name).experiment_id])
    return sorted((run.info.run_name, run.info.status) for run in runs)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--set", "stage_one.trails=3"], "unknown key"),
        (["--set", "stage_one.space.p=1.5"], "must lie in [0, 1)"),
        (["--test", "nowhere"], "nowhere does not exist"),
        (["--tracking-uri", "http://ann:hunter2@127.0.0.1:9"], "Cannot use MLflow at http://127.0.0.1:9:"),
        (["--out", "/proc/version/run"], "/proc/version"),
    ],
)
def test_bad_input_exits_with_2_before_ray_starts(machine, data_options, options, message):
    machine.guard_log.write_text("")
    result = machine.pipeline(*data_options, *options)
    assert result.returncode == 2
    assert message in result.stderr and "Traceback" not in result.stderr and "hunter2" not in result.stderr
    assert machine.guard_log.read_text() == "watching\n"  # The driver was the only Python process.


def test_when_every_trial_diverges_nothing_is_registered(machine, data_options, tmp_path):
    diverge = ["--set", "stage_one.space.learning_rate=1e30", "--set", "stage_one.trials=2"]
    result = machine.pipeline(*data_options, *diverge, "--name", "doomed", "--out", tmp_path / "out")
    assert result.returncode == 1
    assert "no trial of stage one gave a usable model" in result.stderr
    assert "stopped being finite" in result.stderr and "Traceback" not in result.stderr
    assert not MlflowClient(machine.tracking_uri).search_registered_models("name = 'doomed'")
    assert not (tmp_path / "out/summary.json").exists()
    failed = [name for name, status in statuses(machine, "doomed") if status == "FAILED"]
    assert failed == ["out", "stage_one", "stage_one-000", "stage_one-001"]


def test_stage_one_is_registered_though_the_other_steps_diverge(machine, data_options, tmp_path):
    settings = ["baseline.learning_rate=1e30", "stage_two.space.learning_rate=1e30", "stage_one.trials=2"]
    settings += ["relabel.learning_rate=1e30", "audit={folds: 2, epochs: 1}"]
    result = machine.pipeline(*data_options, *(f"--set={x}" for x in settings), "--out", tmp_path)
    assert result.returncode == 0, result.stderr
    assert "Stage two (Co-teaching) gave no model" in result.stdout
    summary = json.loads((tmp_path / "summary.json").read_text())
    empty = [step for step, row in summary["results"].items() if row["val_accuracy"] is None]
    assert (empty, summary["best_step"]) == (["baseline", "stage_two", "relabel"], "stage_one")
    assert not summary["audit_is_out_of_fold"] and "judged by the final model" in result.stdout
    assert "There is no telling" in (tmp_path / "report.html").read_text()


def test_a_run_outlives_a_kill_and_ctrl_c_and_they_leave_no_process(machine, data_options, tmp_path):
    out = tmp_path / "out"
    options = [*data_options, "--name", "paused", "--out", out, "--set", "stage_one.trials=1"]
    options += ["--set", "stage_one.epochs=30", "--set", "stage_two.trials=1", "--set", "relabel.epochs=30"]
    options += ["--set", "speed.report_seconds=0"]
    processes = {}
    for trial, how, status in ("baseline-000", signal.SIGKILL, -9), ("relabel_1-000", signal.SIGINT, 130):
        with machine.start(sys.executable, "-m", "orchestrator.pipeline", *options) as driver:
            wait_until(lambda: epochs_of(out, trial) or driver.poll() is not None)  # noqa: B023
            processes[how] = family(driver.pid)
            assert status_of(open_run(str(out))).driver.startswith(f"process {driver.pid} ")
            driver.send_signal(how)
            assert driver.wait(120) == status
        stopped = status_of(open_run(str(out)))
        (step,) = (step for step in stopped.steps if step.state == "stopped")
        assert (stopped.state, list(step.under_way)) == ("stopped", [trial])
    wait_until(lambda: not survivors(processes[signal.SIGINT]), 30)
    assert "RUNNING" not in dict(statuses(machine, "paused")).values()

    result = machine.pipeline(*options)
    assert result.returncode == 0, result.stderr
    assert "Stage two: finished earlier" in result.stdout and "pairs it with the baseline" in result.stdout
    assert list(find_damage(out, machine.tracking_uri)) == []
    assert [[bool(start.after_epoch) for start in record.attempts] for record in trials_of(out)] == [
        [False, True],
        [False],
        [False],
        [False, True],
    ]
    summary = json.loads((out / "summary.json").read_text())
    assert [row["test_accuracy"] for row in summary["results"].values()] == [None] * 5
    wait_until(lambda: not survivors(processes[signal.SIGKILL]), 120)  # Ray's agents take a minute.
