import pytest

from coteach.audit.inspection import inspect_images
from coteach.core.terminal import Terminal
from coteach.data.sizes import Sizes
from coteach.runs.folder import RunFolder
from coteach.runs.step_results import save_inspection
from orchestrator.config.loading import load_config
from orchestrator.execution.run import start_run
from orchestrator.tracking.tracker import NAME_TAG, ROOT_TAG


@pytest.mark.parametrize("is_known_to_mlflow", [True, False])
def test_a_step_whose_result_was_stored_before_a_kill_ends_as_finished_in_mlflow(
    cluster, uri, prepared, tmp_path, is_known_to_mlflow
):
    config = load_config(None, {"tracking_uri": uri, "name": f"stored-step-{is_known_to_mlflow}"}.items())
    folder, network = RunFolder(tmp_path, {}), Network("small_cnn", Sizes(12, 12, 12))
    with start_run(config, prepared, network, folder, Terminal()) as run:
        save_inspection(Inspected.of_copies(prepared).found, folder.inspection)
        if is_known_to_mlflow:
            run.tracker.client.create_run(
                run.tracker.experiment_id,
                run_name="inspect",
                tags={ROOT_TAG: run.tracker.run_id, NAME_TAG: "inspect"},
            )
        else:
            folder.record.finished_steps["inspect"] = 3
    with start_run(config, prepared, network, folder, Terminal()) as run:
        inspect_images(run, None)
    runs = run.tracker.client.search_runs([run.tracker.experiment_id])
    statuses = sorted((found.info.run_name, found.info.status) for found in runs)
    assert statuses == [(name, "FINISHED") for name in ("inspect", tmp_path.name)]
    assert list(folder.record.finished_steps) == ["inspect"]
    if not is_known_to_mlflow:
        assert folder.record.finished_steps["inspect"] == 3
