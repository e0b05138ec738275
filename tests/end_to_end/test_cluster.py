"""Jobs on a Ray head with two nodes, MLflow on PostgreSQL and S3, while each of them is struck in turn."""

import os
import shutil
import signal
from types import SimpleNamespace

import pytest
from mlflow import MlflowClient

from benchmarks.integrity import epochs_of, find_damage, trials_of, worker_of
from benchmarks.loopback import Servers, family, postgres_folder, survivors, wait_until
from coteach.core.storage import files_in, location_of
from coteach.runs.summary import Summary
from tests.support import REPOSITORY, STARTUP, write_files

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not postgres_folder(), reason="PostgreSQL is not installed"),
]
PASSWORD = "hunter2"
EPOCHS = 24


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    guard_log = tmp_path_factory.mktemp("guard") / "log"
    with Servers({"PYTHONPATH": str(STARTUP), "GUARD_LOG": str(guard_log)}) as servers:
        servers.s3_options, servers.guard_log = servers.start_s3("runs"), guard_log
        servers.start_mlflow()
        servers.start_head()
        servers.start_nodes("a", "b")
        servers.wait_for_mlflow()
        yield servers


def submit(servers, folders, *options, job=()):
    uri = servers.tracking_uri.replace("://", f"://ann:{PASSWORD}@")
    options = ["--train", folders, "--preset", "smoke", "--tracking-uri", uri, *options]
    return servers.ray_job("submit", *job, "--", "python", "-m", "orchestrator.pipeline", *options)


def meanwhile(job, condition):
    wait_until(lambda: condition() or (job.poll() is not None and pytest.fail(job.stdout.read())))


@pytest.fixture(scope="module")
def story(servers, folders, tmp_path_factory):
    """Stopped in stage one, after losing a worker. Continued with two workers a trial, losing a node."""
    out, code = location_of(f"s3://runs/out?{servers.s3_options}"), tmp_path_factory.mktemp("code")
    for package in (
        "cluster",
        "orchestrator",
        "search_spaces",
        "coteach",
        "trainables",
    ):
        shutil.copytree(REPOSITORY / package, code / package, ignore=shutil.ignore_patterns("__pycache__"))
    options = ["--out", out, f"--set=stage_one.epochs={EPOCHS}", f"--set=stage_two.epochs={EPOCHS}"]
    options += [
        "--set=training.max_steps_per_epoch=10",
        "--set=stage_two.trials=1",
        "--set=speed.report_seconds=0",
    ]

    alone = "--set=resources.max_concurrent_trials=1"
    job = submit(servers, folders, *options, alone, job=["--submission-id", "first"])
    meanwhile(job, lambda: epochs_of(out, "stage_one-000") >= 2)
    os.kill(worker_of(out, "stage_one-000"), signal.SIGKILL)
    meanwhile(job, lambda: epochs_of(out, "stage_one-001") >= 2)
    worker = family(worker_of(out, "stage_one-001"))
    worker[0].suspend()  # It must not finish while the command below starts.
    stopping = servers.ray_job("stop", "first")
    stopped = stopping.communicate()[0] + job.communicate(timeout=600)[0]
    for process in survivors(worker):
        process.resume()
    wait_until(lambda: not survivors(worker), 60)
    client = MlflowClient(servers.tracking_uri)
    runs = client.search_runs([client.get_experiment_by_name("colours").experiment_id])
    when_stopped = {run.info.run_name: run.info.status for run in runs}

    changes = "--set=resources.workers_per_trial=2", "--set=stage_one.trials=2"
    job = submit(servers, folders, *options, *changes, job=["--working-dir", code])
    meanwhile(job, lambda: epochs_of(out, "stage_two-000") >= 2)
    servers.kill("mlflow")
    servers.kill(servers.node_of(worker_of(out, "stage_two-000")))
    servers.start_nodes("c")
    meanwhile(job, lambda: epochs_of(out, "stage_two-000") == EPOCHS)
    servers.start_mlflow()
    output = job.communicate(timeout=600)[0]
    assert job.returncode == 0, output
    return SimpleNamespace(out=out, stopped=stopped, when_stopped=when_stopped, output=output)


def test_a_stopped_job_says_so_and_leaves_no_run_running(story):
    assert "The same command again continues" in story.stopped
    assert story.when_stopped["stage_one-001"] == story.when_stopped["out"] == "KILLED"
    assert "RUNNING" not in story.when_stopped.values()


def test_nothing_is_lost_or_doubled(story, servers):
    assert list(find_damage(story.out, servers.tracking_uri)) == []
    summary = Summary.read(story.out / "summary.json")
    assert summary.trials == {"stage_one": 2, "stage_two": 1}
    assert summary.results["final"].test_accuracy > 0.9
    assert "MLflow is out of reach" in story.output and "2 a trial" in story.output


def test_each_struck_trial_continues_from_its_last_epoch(story):
    for record in trials_of(story.out)[1:4]:
        assert len(record.attempts) == 2 and record.attempts[1].after_epoch >= 2, record.id
        assert len(record.epochs) == EPOCHS


def test_each_node_fetches_the_data_into_its_own_cache_once(story, servers):
    for node in "abc":
        assert len(list(servers.home(node).glob("coteach/prepared/*/manifest.json"))) == 1
    # Each line names its process. Ray Train logs a printed line twice, and Ray folds lines that are alike.
    lines = set((story.out / "run.log").read_bytes().splitlines())
    assert 1 <= sum(b"Fetching" in line for line in lines) <= 3


def test_the_password_is_in_no_output_and_no_other_host_is_contacted(story, servers):
    client = MlflowClient(servers.tracking_uri)
    texts = [file.read_bytes().decode(errors="replace") for file in files_in(story.out)]
    texts += [str(client.search_runs([client.get_experiment_by_name("colours").experiment_id]))]
    texts += [line for line in story.output.splitlines() if "Running entrypoint" not in line]  # Ray's own.
    assert "Registered colours" in story.output and PASSWORD not in "".join(texts)
    assert set(servers.guard_log.read_text().splitlines()) == {"watching"}


def test_the_preflight_names_a_node_with_other_packages_and_the_job_fails(story, servers, folders, tmp_path):
    write_files(tmp_path, {"timm-0.1.dist-info/METADATA": "Name: timm\nVersion: 0.1\n"})
    servers.start_nodes("odd", PYTHONPATH=f"{tmp_path}{os.pathsep}{servers.env['PYTHONPATH']}")
    job = submit(servers, folders, "--name", "refused", "--out", tmp_path / "out")
    output = job.communicate(timeout=600)[0]
    assert job.returncode and "exit code 2" in output
    assert "has timm 0.1, and the driver has" in output and not (tmp_path / "out/ledger").exists()
