"""A job on a Ray head and one node. It trains on Ray Train workers, is killed, and is submitted again."""

import os
import re
import signal
from types import SimpleNamespace

import pytest

from benchmarks.integrity import epochs_of, find_damage, trials_of
from benchmarks.loopback import Servers, wait_until
from coteach.runs.lease import live_holder
from coteach.runs.summary import Summary
from tests.support import STARTUP

EPOCHS = 30


@pytest.fixture(scope="module")
def story(folders, tmp_path_factory):
    root = tmp_path_factory.mktemp("job")
    out, store = root / "out", f"sqlite:///{root}/mlflow.db"
    command = ["python", "-m", "orchestrator.pipeline", "--train", folders, "--preset", "smoke", "--out", out]
    command += ["--tracking-uri", store, f"--set=data.cache={root / 'cache'}", "--set=relabel.rounds=0"]
    command += [f"--set=stage_one.epochs={EPOCHS}", "--set=stage_one.trials=1", "--set=stage_two.trials=1"]
    command += ["--set=training.max_steps_per_epoch=5", "--set=speed.report_seconds=0"]

    with Servers({"PYTHONPATH": str(STARTUP), "GUARD_LOG": str(root / "guard.log")}) as servers:
        servers.start_head()
        servers.start_nodes("a")
        job = servers.ray_job("submit", "--", *command, "--set=resources.runner=train")
        wait_until(lambda: epochs_of(out, "stage_one-000") >= 2 or job.poll() is not None)
        assert job.poll() is None, job.stdout.read()
        os.kill(int(re.search(r"\d+", live_holder(out))[0]), signal.SIGKILL)
        killed = job.communicate(timeout=300)[0]

        job = servers.ray_job("submit", "--", *command)
        continued = job.communicate(timeout=300)[0]
        assert job.returncode == 0, continued
    return SimpleNamespace(out=out, store=store, killed=killed, continued=continued, root=root)


def test_a_trial_trains_to_its_end_on_a_ray_train_worker(story):
    baseline = trials_of(story.out)[0]
    assert "on Ray Train workers" in story.killed and "Cluster: every node (2)" in story.killed
    assert (baseline.state, len(baseline.epochs), len(baseline.attempts)) == ("finished", EPOCHS, 1)


def test_the_killed_trial_continues_from_its_last_epoch_and_nothing_is_lost_or_doubled(story):
    first, second = trials_of(story.out)[1].attempts
    assert first.after_epoch == 0 and 2 <= second.after_epoch < EPOCHS
    assert list(find_damage(story.out, story.store)) == []


def test_the_second_job_registers_a_good_model_and_no_other_host_is_contacted(story):
    summary = Summary.read(story.out / "summary.json")
    assert summary.model.champion and summary.results["final"].test_accuracy > 0.9
    assert set((story.root / "guard.log").read_text().splitlines()) == {"watching"}
