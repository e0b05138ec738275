from orchestrator.config import load_config
from orchestrator.execution.run import start_run
from orchestrator.ingest.backbone import Network
from orchestrator.ingest.sizes import Sizes
from orchestrator.runs.folder import RunFolder
from orchestrator.terminal import Terminal
from orchestrator.tracking.tracker import NAME_TAG, ROOT_TAG


def test_steps_that_a_continued_run_skips_end_as_finished_in_mlflow(cluster, uri, prepared, tmp_path):
    config = load_config(None, {"tracking_uri": uri, "name": "skipped-steps"}.items())
    folder, network = RunFolder(tmp_path, {}), Network("small_cnn", Sizes(12, 12, 12))
    with start_run(config, prepared, network, folder, Terminal()) as run:
        # As kills leave them: one step's end was not recorded, and MLflow never heard of the other.
        run.tracker.client.create_run(
            run.tracker.experiment_id,
            run_name="features",
            tags={ROOT_TAG: run.tracker.run_id, NAME_TAG: "features"},
        )
    folder.state.finished_steps["inspect"] = 3
    with start_run(config, prepared, network, folder, Terminal()) as run:
        pass
    runs = run.tracker.client.search_runs([run.tracker.experiment_id])
    statuses = sorted((found.info.run_name, found.info.status) for found in runs)
    assert statuses == [(name, "FINISHED") for name in ("features", "inspect", tmp_path.name)]
    assert folder.state.finished_steps.keys() == {"features", "inspect"}
    assert folder.state.finished_steps["inspect"] == 3
