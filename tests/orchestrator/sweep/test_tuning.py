from ray import tune
from ray.exceptions import RayActorError

from orchestrator.sweep.tuning import TUNE_SETTINGS


def test_tune_reports_a_preempted_trial_and_does_not_start_it_again(cluster, tmp_path, monkeypatch):
    """Only the dispatcher knows the epoch to go on from, and frees the lost attempt's workers."""
    for name, value in TUNE_SETTINGS.items():
        monkeypatch.setenv(name, value)
    starts = tmp_path / "starts"

    def preempted_once(config):
        with starts.open("a") as file:
            file.write("x")
        if starts.read_text() == "x":
            raise RayActorError(preempted=True)

    config = tune.RunConfig(storage_path=str(tmp_path), verbose=0)
    results = tune.Tuner(preempted_once, run_config=config).fit()
    assert (results.num_errors, starts.read_text()) == (1, "x")
