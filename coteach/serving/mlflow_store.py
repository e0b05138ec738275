"""Reaching an MLflow store: quickly, or with a clear refusal, and without showing credentials."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock
from urllib.parse import unquote, urlsplit

import mlflow.artifacts
import sqlalchemy
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from coteach.core.errors import InputError, root_cause
from coteach.core.mlflow_uris import (
    DATABRICKS,
    SAGEMAKER,
    SQLITE,
    UNITY_CATALOG,
    tracking_and_registry,
    without_credentials,
)

SECONDS_TO_ANSWER = 15


@dataclass(frozen=True)
class Connection:
    """A client of our own, which leaves MLflow's global URI and active run alone."""

    uri: str
    name: str
    client: MlflowClient
    experiment_id: str


def is_server(uri: str) -> bool:
    return uri.startswith(("http", DATABRICKS, SAGEMAKER))


def mlflow_uris(uri: str) -> tuple[str, str]:
    """The tracking and the registry URI. A server's credentials go by `client_settings` instead."""
    return tracking_and_registry(without_credentials(uri) if is_server(uri) else uri)


def client_settings(uri: str) -> AbstractContextManager[object]:
    """MLflow takes these from the environment alone."""
    # Its own retries would hold the preflight for minutes, and can create a run twice.
    settings = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false"}
    settings["MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT"] = "true"  # It costs a request for each trial.
    parts = urlsplit(uri)
    # Left in the URI, they would be in MLflow's error messages.
    if uri.startswith("http") and parts.username:
        first, password = unquote(parts.username), unquote(parts.password or "")
        settings["MLFLOW_TRACKING_USERNAME" if password else "MLFLOW_TRACKING_TOKEN"] = first
        settings["MLFLOW_TRACKING_PASSWORD"] = password
    return mock.patch.dict(os.environ, settings)


def connect(uri: str, name: str, experiment: str | None = None) -> Connection:
    """Find or create the experiment, by default of the model's name. Call it within `client_settings`."""
    experiment = experiment or name
    if uri.startswith(DATABRICKS) and not uri.startswith(UNITY_CATALOG):
        raise InputError(
            "A Databricks workspace's own registry has no aliases, so no run could finish there. Use Unity "
            f"Catalog: --tracking-uri {uri.replace(DATABRICKS, UNITY_CATALOG, 1)} --name "
            "CATALOG.SCHEMA.MODEL."
        )
    if uri.startswith(DATABRICKS) and not experiment.startswith("/"):
        raise InputError(f"Databricks needs the experiment's path, as in --set experiment=/Shared/{name}.")
    if uri.startswith(UNITY_CATALOG) and name.count(".") != 2:
        raise InputError("Unity Catalog needs a name of three parts: --name CATALOG.SCHEMA.MODEL.")
    try:
        connection, is_deleted = (_to_server if is_server(uri) else _to_database)(uri, name, experiment)
    except Exception as error:  # Each kind of store raises its own.
        plugin = " SageMaker needs the package sagemaker-mlflow." * uri.startswith(SAGEMAKER)
        raise InputError(
            without_credentials(f"Cannot use MLflow at {uri}: {root_cause(error)}{plugin}")
        ) from None
    if is_deleted:
        raise InputError(
            f"The MLflow experiment {experiment!r} was deleted. Restore it, or choose another "
            f"{'--name' if experiment == name else 'with --set experiment=NAME'}."
        )
    return connection


@contextmanager
def existing_store(uri: str) -> Iterator[MlflowClient]:
    """For commands that read a store, which must not create one. MLflow's errors become refusals."""
    if uri.startswith(SQLITE) and not Path(uri.removeprefix(SQLITE)).is_file():
        raise InputError(f"There is no MLflow store at {uri}. Name the run's with --tracking-uri.")
    with client_settings(uri):
        try:
            tables = None if is_server(uri) else _tables_of(uri)
        except Exception as error:  # Each database's driver raises its own, and may not be installed.
            raise InputError(
                without_credentials(f"Cannot use MLflow at {uri}: {root_cause(error)}")
            ) from None
        if tables is not None and "registered_models" not in tables:  # MLflow would add its own.
            raise InputError(without_credentials(f"The database at {uri} is no MLflow store."))
        try:
            yield MlflowClient(*mlflow_uris(uri))
        except (MlflowException, sqlalchemy.exc.SQLAlchemyError) as error:
            raise InputError(without_credentials(f"MLflow at {uri} says: {root_cause(error)}")) from None


def download_model(model_uri: str, uri: str, folder: Path) -> Path:
    """MLflow looks `models:/` up in its global store and registry, whichever ones it is given."""
    before = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None
    tracking, registry = mlflow_uris(uri)
    with client_settings(uri), mock.patch.dict(os.environ, MLFLOW_REGISTRY_URI=registry):
        mlflow.set_tracking_uri(tracking)
        try:
            return Path(
                mlflow.artifacts.download_artifacts(model_uri, dst_path=str(folder), registry_uri=registry)
            )
        finally:
            mlflow.set_tracking_uri(before)  # type: ignore[arg-type]


def all_pages(search: Callable[..., Any]) -> Iterator[Any]:
    yield from (page := search())
    while page.token:
        yield from (page := search(page_token=page.token))


def _to_server(uri: str, name: str, experiment: str) -> tuple[Connection, bool]:
    with mock.patch.dict(os.environ, MLFLOW_HTTP_REQUEST_TIMEOUT=str(SECONDS_TO_ANSWER)):
        return _open(without_credentials(uri), name, experiment, artifacts=None)


def _to_database(uri: str, name: str, experiment: str) -> tuple[Connection, bool]:
    # Without a server to keep them, MLflow would put artifacts in the working directory.
    folder = Path(uri.removeprefix(SQLITE)).parent if uri.startswith(SQLITE) else Path.home() / "coteach"
    folder.mkdir(parents=True, exist_ok=True)
    _tables_of(uri)
    # Two processes cannot create one database, or one experiment, at the same time.
    with FileLock(folder / ".mlflow.lock"):
        return _open(uri, name, experiment, (folder / "mlartifacts" / name).as_uri())


def _tables_of(uri: str) -> list[str]:
    """Fails at once for a database that is out of reach. MLflow would try for minutes."""
    return sqlalchemy.inspect(sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool)).get_table_names()


def _open(uri: str, name: str, experiment: str, artifacts: str | None) -> tuple[Connection, bool]:
    client = MlflowClient(*mlflow_uris(uri))
    found = client.get_experiment_by_name(experiment)
    try:
        experiment_id = found.experiment_id if found else client.create_experiment(experiment, artifacts)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS" or not (
            found := client.get_experiment_by_name(experiment)
        ):
            raise
        experiment_id = found.experiment_id  # Another run has just made it.
    return Connection(uri, name, client, experiment_id), bool(found and found.lifecycle_stage != "active")
