"""One contract for both executors, and the choice between them."""

import os

import pytest

from cluster.sizing import Resources
from coteach.core.errors import root_cause
from coteach.core.executor import JobError, LocalExecutor
from orchestrator.execution.ray_executor import RayExecutor
from orchestrator.execution.sizer import Sizer, choose_executors


@pytest.fixture(params=["local", "ray"])
def executor(request):
    if request.param == "local":
        return LocalExecutor(1, False)
    request.getfixturevalue("cluster")
    settings = Resources(cpus_per_worker=1)
    return RayExecutor(Sizer(settings, [{"CPU": 2}]).tasks, settings, print)


def test_each_job_gets_its_resources_and_gives_its_result_under_its_position(executor):
    jobs = [lambda resources, n=n: (n * n, resources) for n in range(5)]
    assert dict(executor.map(jobs, 5)) == {n: (n * n, {"CPU": 1}) for n in range(5)}
    assert not executor.has_gpu


def test_jobs_are_made_only_as_there_is_room(executor):
    made = []
    results = executor.map((made.append(n) or len for n in range(9)), 9)
    next(results)
    assert len(made) <= 2 and len(list(results)) == 8


def test_a_job_that_raises_gives_its_cause(executor):
    with pytest.raises(JobError) as failure:
        list(executor.map([lambda resources: resources["TPU"]], 1))
    assert root_cause(failure.value) == "KeyError: 'TPU'"


def test_only_the_local_executor_stays_in_this_process(executor):
    ((_, process),) = executor.map([lambda resources: os.getpid()], 1)
    assert (process == os.getpid()) == isinstance(executor, LocalExecutor)


@pytest.mark.parametrize(
    ("machine", "settings", "small", "bulk_is_on_ray"),
    [
        ({"CPU": 2}, {}, {"CPU": 2}, False),
        ({"CPU": 64}, {}, {"CPU": 8}, True),
        ({"CPU": 64, "GPU": 1}, {}, {"CPU": 8, "GPU": 1}, False),
        ({"CPU": 8, "GPU": 4}, {}, {"CPU": 8, "GPU": 1}, True),
        ({"CPU": 8, "GPU": 4}, {"gpus_per_worker": 0}, {"CPU": 8}, False),
    ],
)
def test_one_machine_does_small_jobs_itself_and_a_cluster_never_does(
    monkeypatch, machine, settings, small, bulk_is_on_ray
):
    monkeypatch.setattr("orchestrator.execution.sizer.node_resources", lambda: [machine])
    sizer = Sizer(Resources(**settings), [machine])
    for_small, for_bulk = choose_executors(sizer, False, print)
    assert (for_small, isinstance(for_bulk, RayExecutor)) == (
        LocalExecutor(small["CPU"], "GPU" in small),
        bulk_is_on_ray,
    )
    assert [type(executor) for executor in choose_executors(sizer, True, print)] == [RayExecutor] * 2


def test_the_driver_stays_off_a_gpu_that_workers_want_whole():
    executors = choose_executors(Sizer(Resources(gpus_per_worker=1), [{"CPU": 8, "GPU": 1}]), False, print)
    assert [type(executor) for executor in executors] == [RayExecutor] * 2


def test_work_for_cpus_holds_no_gpu_and_gets_several_cores():
    sizer = Sizer(Resources(), [{"CPU": 8, "GPU": 1}])
    on_cluster, _ = choose_executors(sizer, True, print)
    assert on_cluster.has_gpu and not on_cluster.on_cpus().has_gpu
    assert on_cluster.on_cpus().size_for(1).worker["CPU"] > 1
    assert LocalExecutor(8, True).on_cpus() == LocalExecutor(8, False)
