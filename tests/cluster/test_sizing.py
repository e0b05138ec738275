import pytest
from hypothesis import given
from hypothesis import strategies as st

from cluster.sizing import ResourceError, Resources, TrialSize, size_trials

LAPTOP = [{"CPU": 2}]
GPUS = [{"CPU": 0}, *[{"CPU": 16, "GPU": 4, "accelerator_type:A100": 1}] * 2, {"CPU": 8, "GPU": 1}]


@pytest.mark.parametrize(
    ("wanted", "nodes", "trials", "expected"),
    [
        ({}, LAPTOP, 12, ("actor", {"CPU": 1}, 2)),
        ({}, LAPTOP, 1, ("actor", {"CPU": 2}, 1)),
        ({"runner": "train"}, LAPTOP, 12, ("train", {"CPU": 1}, 2)),
        ({"cpus_per_worker": 2}, LAPTOP, 12, ("actor", {"CPU": 2}, 1)),
        ({}, [{"CPU": 16}], 12, ("actor", {"CPU": 4}, 4)),
        ({}, GPUS, 12, ("train", {"CPU": 1, "GPU": 1}, 4)),
        ({"max_gpus": 3}, GPUS, 12, ("train", {"CPU": 1, "GPU": 1}, 3)),
        ({}, GPUS, 300, ("train", {"CPU": 1, "GPU": 0.5}, 18)),
        ({"max_concurrent_trials": 12}, GPUS, 12, ("train", {"CPU": 1, "GPU": 1}, 9)),
        ({"max_gpus": 3}, GPUS, 300, ("train", {"CPU": 1, "GPU": 0.5}, 6)),
        ({"gpus_per_worker": 0.4}, GPUS, 300, ("train", {"CPU": 1, "GPU": 0.4}, 18)),
        ({"workers_per_trial": 2}, LAPTOP, 12, ("train", {"CPU": 1}, 1, 2)),
        ({"workers_per_trial": 4}, GPUS, 300, ("train", {"CPU": 1, "GPU": 1}, 2, 4)),
        ({"workers_per_trial": 2, "max_gpus": 5}, GPUS, 300, ("train", {"CPU": 1, "GPU": 1}, 2, 2)),
        ({"autoscaling": True, "gpus_per_worker": 1}, [{}], 30, ("train", {"CPU": 1, "GPU": 1}, 10)),
        ({"autoscaling": True, "max_gpus": 2}, GPUS, 30, ("train", {"CPU": 1, "GPU": 0.5}, 4)),
        ({"gpus_per_worker": 0}, GPUS, 300, ("actor", {"CPU": 1}, 40)),
        (
            {"accelerator_type": "A100", "gpus_per_worker": 1},
            GPUS,
            300,
            ("train", {"CPU": 1, "GPU": 1, "accelerator_type:A100": 0.001}, 8),
        ),
    ],
)
def test_sizes(wanted, nodes, trials, expected):
    assert size_trials(Resources(**wanted), nodes, trials) == TrialSize(*expected)


@pytest.mark.parametrize(
    "wanted",
    [{"cpus_per_worker": 3}, {"gpus_per_worker": 1}, {"accelerator_type": "T4"}, {"workers_per_trial": 7}],
)
def test_a_trial_that_fits_no_node_is_refused(wanted):
    with pytest.raises(ResourceError, match="the nodes have: 2 CPU"):
        size_trials(Resources(**wanted), LAPTOP * 3, 4)


def test_work_that_is_no_search_uses_all_the_room_that_it_may():
    assert size_trials(Resources(max_gpus=5), GPUS, 12, is_search=False).at_once == 10


@given(st.lists(st.integers(1, 70), min_size=1, max_size=5), st.integers(1, 200), st.integers(1, 8))
def test_the_trials_at_once_always_fit(cpus, trials, workers):
    workers = min(workers, sum(cpus))
    size = size_trials(Resources(workers_per_trial=workers), [{"CPU": count} for count in cpus], trials)
    assert 1 <= size.at_once <= min(trials, sum(count // size.worker["CPU"] for count in cpus) // workers)


def test_ten_trials_use_all_of_eight_gpus():
    size = size_trials(Resources(max_concurrent_trials=10), [{"CPU": 64, "GPU": 8}], 30)
    assert (size.worker["GPU"], size.at_once) == (1, 8)
