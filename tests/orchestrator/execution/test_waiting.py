"""Work that cannot start, on a real Ray of two CPUs."""

import os

import pytest
import ray

from benchmarks.loopback import free_port
from cluster.decoding import decoding_on_ray
from cluster.nodes import free_marked, new_mark
from coteach.core.errors import InputError, RunError
from orchestrator.config.loading import load_config
from orchestrator.execution import ray_executor, waiting
from orchestrator.pipeline import run_pipeline
from orchestrator.steps.baseline import train_baseline
from tests.runs import started


@pytest.fixture
def train(cluster, prepared, tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(waiting, "PATIENCE_SECONDS", 0)
    for module in waiting, ray_executor:
        monkeypatch.setattr(module, "SECONDS_BETWEEN_LOOKS", 0.1)

    def train(work=train_baseline, **resources):
        uri = f"sqlite:///{tmp_path_factory.getbasetemp()}/runners.db"
        config = load_config(None, {"tracking_uri": uri, "resources": resources}.items())
        with started(config, prepared, tmp_path) as run:
            return work(run)

    return train


def test_a_trial_that_fits_no_node_is_refused_at_once(train):
    with pytest.raises(InputError, match="It needs 3 CPU, and the nodes have: 2 CPU"):
        train(cpus_per_worker=3)


def test_with_an_autoscaler_it_waits_says_why_and_gives_up(train, capsys):
    with pytest.raises(RunError, match=r"baseline-000 could not start in 0\.02 minutes"):
        train(cpus_per_worker=3, autoscaling=True, max_wait_minutes=0.02)
    said = capsys.readouterr().out
    assert said.count("baseline-000 is waiting: the autoscaler has not added") == 1
    assert "fixed size, --set resources.autoscaling=false" in said


@pytest.fixture
def other_job(cluster):
    group = ray.util.placement_group([{"CPU": 2}])
    assert group.wait(60)
    yield lambda: ray.util.remove_placement_group(group)
    ray.util.remove_placement_group(group)


def test_a_task_behind_another_job_says_why_and_gives_up(train, other_job):
    with pytest.raises(RunError, match=r"A task could not start .* are in use"):
        train(lambda run: list(run.as_done([len], 1, "counting")), max_wait_minutes=0.01)


def test_a_task_whose_worker_dies_is_repeated(train, tmp_path):
    def dies_once(resources):
        if not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return "done"

    assert sorted(train(lambda run: list(run.as_done([dies_once, list], 2, "dying")))) == [
        (0, "done"),
        (1, ["CPU"]),
    ]


def test_preparation_behind_another_job_says_why(other_job, monkeypatch):
    monkeypatch.setattr("cluster.decoding.PATIENCE_SECONDS", 0.1)
    said = []
    with decoding_on_ray(lambda text: (said.append(text), other_job())) as helpers:
        assert list(helpers.map(len, [b"picture"])) == [1]
    assert "waiting for a free CPU" in said[0]


def test_what_can_be_refused_before_decoding_is(cluster, folders, tmp_path):
    for setting, words in [
        (("resources.cpus_per_worker", 3), "It needs 3 CPU"),
        (("tracking_uri", f"http://127.0.0.1:{free_port()}"), "Cannot use MLflow"),
    ]:
        config = load_config(None, [("data.train", str(folders)), ("data.cache", str(tmp_path)), setting])
        with pytest.raises(InputError, match=words):
            run_pipeline(config)
    assert not list(tmp_path.glob("*/manifest.json"))


def test_only_the_marked_reservation_is_freed(cluster):
    marks = new_mark(), new_mark()
    groups = [ray.util.placement_group([{"CPU": 1} | mark]) for mark in marks]
    assert all(group.wait(60) for group in groups)
    free_marked(marks[0])
    assert [ray.util.placement_group_table(group)["state"] for group in groups] == ["REMOVED", "CREATED"]
    free_marked(marks[1])
