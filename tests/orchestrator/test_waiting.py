"""Work that cannot start, on a real Ray of two CPUs."""

import pytest
import ray

from cluster.nodes import free_marked, new_mark
from orchestrator import waiting
from orchestrator.backbone import Network
from orchestrator.config import load_config
from orchestrator.errors import InputError, RunError
from orchestrator.ingest.sizes import Sizes
from orchestrator.run import start_run
from orchestrator.run_folder import RunFolder
from orchestrator.stages.supervised import train_baseline
from orchestrator.terminal import Terminal


@pytest.fixture
def train(cluster, prepared, tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(waiting, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(waiting, "SECONDS_BETWEEN_LOOKS", 0.1)

    def train(**resources):
        uri = f"sqlite:///{tmp_path_factory.getbasetemp()}/runners.db"
        config = load_config(None, {"tracking_uri": uri, "resources": resources}.items())
        network, folder = Network("small_cnn", Sizes(12, 12, 12)), RunFolder(tmp_path, {})
        with start_run(config, prepared, network, folder, Terminal()) as run:
            train_baseline(run)

    return train


def test_a_trial_that_fits_no_node_is_refused_at_once(train):
    with pytest.raises(InputError, match="It needs 3 CPU, and the nodes have: 2 CPU"):
        train(cpus_per_worker=3)


def test_with_an_autoscaler_it_waits_says_why_and_gives_up(train, capsys):
    with pytest.raises(RunError, match=r"baseline-000 could not start in 0\.02 minutes"):
        train(cpus_per_worker=3, autoscaling=True, max_wait_minutes=0.02)
    assert capsys.readouterr().out.count("baseline-000 is waiting: the autoscaler has not added") == 1


def test_only_the_marked_reservation_is_freed(cluster):
    marks = new_mark(), new_mark()
    groups = [ray.util.placement_group([{"CPU": 1} | mark]) for mark in marks]
    assert all(group.wait(60) for group in groups)
    free_marked(marks[0])
    assert [ray.util.placement_group_table(group)["state"] for group in groups] == ["REMOVED", "CREATED"]
    free_marked(marks[1])
