"""The tree of runs in a real MLflow store, and the outbox that fills it."""

import pytest
from mlflow.exceptions import MlflowException

from coteach.core.errors import InputError, RunError
from coteach.runs.folder import RunFolder, claim_run_folder
from coteach.runs.record import RunRecord
from coteach.serving.mlflow_store import connect
from orchestrator.tracking import outbox
from orchestrator.tracking.tracker import Tracker


@pytest.fixture(scope="module")
def uri(tmp_path_factory):
    return f"sqlite:///{tmp_path_factory.mktemp('store')}/mlflow.db"


@pytest.fixture
def tracker(uri, tmp_path, monkeypatch):
    monkeypatch.setattr(outbox, "SECONDS_BETWEEN_SENDS", 0.01)
    return Tracker(connect(uri, tmp_path.name))


def runs(tracker):
    return {run.info.run_name: run for run in tracker.client.search_runs([tracker.experiment_id])}


def test_a_continued_run_keeps_its_parent_and_tags_what_changed(tracker, prepared, tmp_path):
    for trials in 3, 5:
        with tracker.parent_run(RunFolder(tmp_path, RunRecord()), {"trials": trials}, prepared.manifest):
            pass
    (parent,) = tracker.client.search_runs([tracker.experiment_id])
    assert (parent.data.params["trials"], parent.data.tags["resumed.trials"]) == ("3", "5")


def test_a_folder_whose_mlflow_run_was_deleted_gets_another(tracker, prepared, tmp_path):
    with tracker.parent_run(RunFolder(tmp_path, RunRecord()), {}, prepared.manifest):
        tracker.client.delete_run(gone := tracker.run_id)
    with tracker.parent_run(RunFolder(tmp_path, RunRecord()), {}, prepared.manifest):
        assert tracker.run_id != gone and runs(tracker)[tmp_path.name].info.status == "RUNNING"


def test_a_replaced_driver_leaves_the_runs_to_its_successor(tracker, prepared, tmp_path):
    with (
        pytest.raises(RunError, match="taken this run over"),
        claim_run_folder(tmp_path, RunRecord()) as folder,
        tracker.parent_run(folder, {}, prepared.manifest),
        tracker.child_run("step"),
    ):
        assert tracker.outbox.flush(60)
        for run_id in tracker.run_ids.values():
            tracker.client.set_terminated(run_id)
        folder._claim.file.unlink()
        folder._claim.renew()
        folder.save_record()
    assert [run.info.status for run in runs(tracker).values()] == ["FINISHED"] * 2


def test_a_run_is_made_once_though_the_answer_is_lost(tracker, prepared, tmp_path, monkeypatch):
    create_run = tracker.client.create_run

    def unanswered(*arguments, **options):
        create_run(*arguments, **options)
        raise MlflowException("API request failed") from ConnectionResetError()

    monkeypatch.setattr(tracker.client, "create_run", unanswered)
    with (
        tracker.parent_run(RunFolder(tmp_path, RunRecord()), {}, prepared.manifest),
        tracker.child_run("step"),
    ):
        tracker.log("step", metrics={"score": 1})
    assert [run.info.status for run in tracker.client.search_runs([tracker.experiment_id])] == [
        "FINISHED"
    ] * 2
    assert runs(tracker)["step"].data.metrics == {"score": 1}


def test_a_long_outage_ends_the_run_with_its_cause_and_no_password(monkeypatch):
    monkeypatch.setattr(outbox, "PATIENCE_SECONDS", 0.1)
    monkeypatch.setattr(outbox, "SECONDS_BETWEEN_SENDS", 0.01)
    warnings = []

    def request():
        raise ConnectionError("No route to postgresql://ann:hunter2@host/db")

    with pytest.raises(RunError, match=r"ann@host/db.*same command"):
        outbox.Outbox(warnings.append).insist(request)
    assert len(warnings) == 1 and "hunter2" not in warnings[0]


def test_a_deleted_experiment_is_refused(tracker):
    tracker.client.delete_experiment(tracker.experiment_id)
    with pytest.raises(InputError, match="was deleted"):
        connect(tracker.uri, tracker.name)
