import pytest

from coteach.auditing.inspection import inspect_images
from coteach.core.terminal import Terminal
from coteach.data.dataset import open_dataset
from coteach.data.settings import Data
from coteach.quality.inspection import Inspection
from coteach.runs.step_results import save_inspection
from orchestrator.config.loading import load_config
from orchestrator.tracking.tracker import NAME_TAG, ROOT_TAG
from tests.runs import started


@pytest.mark.parametrize("is_known_to_mlflow", [True, False])
def test_a_step_whose_result_was_stored_before_a_kill_ends_as_finished_in_mlflow(
    folders, cluster, uri, prepared, tmp_path, is_known_to_mlflow
):
    config = load_config(None, {"tracking_uri": uri, "name": f"stored-step-{is_known_to_mlflow}"}.items())
    with started(config, prepared, tmp_path, open_dataset(Data(train=folders), Terminal())) as run:
        save_inspection(Inspection.of_copies(run.table.clusters_N), run.folder.inspection)
        if is_known_to_mlflow:
            run.tracker.client.create_run(
                run.tracker.experiment_id,
                run_name="inspect",
                tags={ROOT_TAG: run.tracker.run_id, NAME_TAG: "inspect"},
            )
        else:
            run.folder.record.finished_steps["inspect"] = 3
            run.folder.save_record()
    with started(config, prepared, tmp_path, open_dataset(Data(train=folders), Terminal())) as run:
        inspect_images(run, run.table)
    runs = run.tracker.client.search_runs([run.tracker.experiment_id])
    statuses = sorted((found.info.run_name, found.info.status) for found in runs)
    assert statuses == [(name, "FINISHED") for name in ("inspect", tmp_path.name)]
    assert list(run.folder.record.finished_steps) == ["inspect"]
    if not is_known_to_mlflow:
        assert run.folder.record.finished_steps["inspect"] == 3
