"""MLflow as companies run it: behind a gateway, with files on S3, or as a cloud's service."""

import sys
from contextlib import contextmanager

import pytest
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException, RestException
from mlflow.store.model_registry.rest_store import RestStore as RestRegistry
from mlflow.store.tracking.rest_store import RestStore
from mlflow.tracking._model_registry.utils import _get_store_registry
from mlflow.tracking._tracking_service.utils import _tracking_store_registry
from mlflow.utils.rest_utils import MlflowHostCreds

import coteach as api
from coteach.core.errors import InputError, RunError
from coteach.core.mlflow_uris import store_uri
from coteach.runs.folder import RunFolder
from coteach.runs.record import RunRecord
from coteach.runs.summary import RegisteredModel
from coteach.serving.mlflow_store import client_settings, connect, mlflow_uris
from coteach.serving.package import open_package
from coteach.serving.packaging import save_model
from orchestrator.tracking import outbox
from orchestrator.tracking.registry import Registry
from orchestrator.tracking.store_check import check_store
from orchestrator.tracking.tracker import Tracker
from orchestrator.tracking.unseen import UnseenPredictions
from tests.support import picture, write_files


@pytest.fixture
def tracking(prepared, tmp_path, monkeypatch):
    """Opens a parent run. The URI is checked as a command's would be."""
    monkeypatch.setattr(outbox, "SECONDS_BETWEEN_SENDS", 0.01)

    @contextmanager
    def open_run(uri, experiment=None):
        uri = store_uri(uri)
        with client_settings(uri):
            tracker = Tracker(connect(uri, tmp_path.name, experiment))
            with tracker.parent_run(RunFolder(tmp_path / "out", RunRecord()), {}, prepared.manifest):
                yield tracker

    return open_run


@pytest.fixture
def check(tmp_path):
    def warnings_of(tracker, is_joined=False):
        check_store(tracker, tmp_path / "out/run.json", is_joined, (said := []).append)
        return said

    return warnings_of


@pytest.mark.parametrize(
    ("credentials", "header"), [("t%2Fken", "Bearer t/ken"), ("ann:secret", "Basic YW5uOnNlY3JldA==")]
)
def test_credentials_in_the_uri_are_sent_with_every_request(gateway, tracking, check, credentials, header):
    with tracking(gateway.uri.replace("//", f"//{credentials}@")) as tracker:
        assert check(tracker, is_joined=True) == []
    assert gateway.authorisations == {header}


@pytest.mark.parametrize("credentials", ["secret:", ":secret"])
def test_credentials_that_mlflow_would_not_send_are_refused(credentials):
    with pytest.raises(InputError, match="TOKEN@HOST") as refusal:
        store_uri(f"https://{credentials}@localhost")
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize("request_kind", ["upload", "record"])
@pytest.mark.parametrize("status", [401, 403, 413, 408, 429, 503])
def test_only_a_status_that_may_pass_is_retried(gateway, tracking, trial, status, request_kind):
    statuses = [status] * 2
    with tracking(gateway.uri) as tracker:
        send = {
            "upload": lambda: tracker.client.log_artifact(tracker.run_id, trial / "model/MLmodel"),
            "record": lambda: tracker.client.set_tag(tracker.run_id, "key", "value"),
        }[request_kind]
        gateway.status_of = lambda r: (
            ("MLmodel" in r.path or "set-tag" in r.path) and statuses and statuses.pop()
        )
        if status in (408, 429, 503):
            tracker.outbox.insist(send)
            assert statuses == []
        else:
            with pytest.raises(RunError, match=rf"refused a request .*{status}"):
                tracker.outbox.insist(send)
            assert statuses == [status]


@pytest.mark.parametrize("fault", [None, "boto3", "credentials", "bucket"])
def test_a_store_on_s3_is_tried_before_training(
    mlflow_server, tracking, check, on_s3, tmp_path, monkeypatch, fault
):
    from mlflow.store.artifact.s3_artifact_repo import _cached_get_s3_client

    _cached_get_s3_client.cache_clear()
    monkeypatch.setattr("boto3.DEFAULT_SESSION", None)
    bucket = "absent" if fault == "bucket" else on_s3.path.partition("/")[0]
    MlflowClient(mlflow_server).create_experiment(tmp_path.name, f"s3://{bucket}/files")
    monkeypatch.setenv("MLFLOW_S3_ENDPOINT_URL", "http://" + on_s3.options.split("=")[1].partition("&")[0])
    if fault == "boto3":
        monkeypatch.setitem(sys.modules, "boto3", None)
    if fault == "credentials":
        monkeypatch.delenv("AWS_ACCESS_KEY_ID")
        monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with tracking(mlflow_server) as tracker:
        if not fault:
            assert check(tracker) == []
            return
        with pytest.raises(InputError, match=rf"(?i)cannot keep files at s3://.* \(.*{fault}.*\)\. .*boto3"):
            check(tracker)
        if fault != "boto3":  # As when credentials expire during the run.
            with pytest.raises(RunError, match="refused a request"):
                tracker.outbox.insist(lambda: tracker.client.log_text(tracker.run_id, "text", "file.txt"))


def test_a_registry_that_refuses_is_found_before_training(gateway, tracking, check):
    gateway.status_of = lambda request: "registered-models" in request.path and 403
    with tracking(gateway.uri) as tracker, pytest.raises(InputError, match=r"cannot register .*403"):
        check(tracker)


@pytest.mark.parametrize(
    ("error", "is_retried"),
    [
        *(
            (RestException({"error_code": code}), False)
            for code in ("NOT_FOUND", "FEATURE_DISABLED", "QUOTA_EXCEEDED")
        ),
        *(
            (RestException({"error_code": code}), True)
            for code in ("INTERNAL_ERROR", "TEMPORARILY_UNAVAILABLE")
        ),
        (MlflowException("The client itself refuses."), False),
    ],
)
def test_only_a_code_that_may_pass_is_retried(error, is_retried):
    assert outbox.may_pass(error) == is_retried


def test_a_database_on_a_cluster_says_where_the_files_stay(tracking, check, uri):
    with tracking(uri) as tracker:
        assert check(tracker) == []
        assert "files on this machine, in file:///" in check(tracker, is_joined=True)[0]


def test_versions_are_read_from_the_registry_that_they_were_written_to(
    tracking, check, uri, trial, prepared, tmp_path, monkeypatch
):
    import mlflow

    monkeypatch.setenv("MLFLOW_REGISTRY_URI", f"sqlite:///{tmp_path}/other.db")
    with tracking(uri) as tracker:
        assert "MLFLOW_REGISTRY_URI is not used" in check(tracker)[0]
        Registry(tracker, (), UnseenPredictions({}, frozenset())).add_version(
            trial / "model", prepared.manifest, 1
        )
    model_uri = f"models:/{tracker.name}/1"
    assert api.load_model(model_uri, uri).classes == prepared.manifest.classes
    monkeypatch.chdir(write_files(tmp_path, {"picture.png": picture()}))
    try:
        exec(RegisteredModel.model_construct(tracking_uri=uri).loading_code(model_uri), {})
    finally:
        mlflow.set_tracking_uri(None)
        mlflow.set_registry_uri(None)
    assert not (tmp_path / "other.db").exists()


def test_databricks_takes_an_experiment_path(gateway, tracking, check, trial, prepared, monkeypatch):
    """Its workspace has MLflow's REST API, so a real MLflow server stands in for it."""
    monkeypatch.setenv("DATABRICKS_HOST", gateway.uri)
    monkeypatch.setenv("DATABRICKS_TOKEN", "token")
    with pytest.raises(InputError, match="--tracking-uri databricks-uc --name"), tracking("databricks"):
        pass
    with pytest.raises(InputError, match="--set experiment=/Shared/"), tracking("databricks-uc"):
        pass
    found = connect("databricks-uc", "main.default.pets", "/Shared/pets")
    assert found.client.get_experiment(found.experiment_id).name == "/Shared/pets"
    assert "Bearer token" in gateway.authorisations


def test_unity_catalog_is_the_registry_of_its_workspace():
    assert mlflow_uris(store_uri("databricks-uc")) == (
        "databricks",
        "databricks-uc",
    )
    assert mlflow_uris("databricks-uc://work") == ("databricks://work", "databricks-uc://work")
    with pytest.raises(InputError, match=r"CATALOG\.SCHEMA\.MODEL"):
        connect("databricks-uc", "pets", "/Shared/pets")


def test_a_sagemaker_arn_goes_to_its_plugin(mlflow_server, tracking, trial, prepared, monkeypatch):
    """The plugin is a pair of REST stores for the scheme `arn`. These lead to a real MLflow server."""
    arn = "arn:aws:sagemaker:eu-west-1:123456789012:mlflow-tracking-server/pets"
    with pytest.raises(InputError, match="sagemaker-mlflow"), tracking(arn):
        pass
    for registry, store in (_tracking_store_registry, RestStore), (_get_store_registry(), RestRegistry):
        plugin = lambda store=store, **_: store(lambda: MlflowHostCreds(mlflow_server))  # noqa: E731
        monkeypatch.setitem(registry._registry, "arn", plugin)
    MlflowClient(mlflow_server).create_experiment("on-sagemaker", (trial / "artifacts").as_uri())
    with tracking(arn, "on-sagemaker") as tracker:
        Registry(tracker, (), UnseenPredictions({}, frozenset())).add_version(
            trial / "model", prepared.manifest, 1
        )
    assert (
        open_package(f"models:/{tracker.name}@latest-run", arn).settings.classes == prepared.manifest.classes
    )


def test_the_users_uv_project_stays_out_of_the_model(prepared, tmp_path, monkeypatch):
    project = {
        "uv.lock": "version = 1",
        "pyproject.toml": "[project]\nname = 'private'",
        ".python-version": "3.9",
    }
    monkeypatch.chdir(write_files(tmp_path / "project", project))
    save_model(tmp_path / "model", b"", "2.14.1", prepared.manifest, 2)
    assert not {file.name for file in (tmp_path / "model").rglob("*")} & project.keys()
