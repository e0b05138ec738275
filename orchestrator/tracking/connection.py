"""Reaching an MLflow store: quickly, or with a clear refusal, and without showing credentials."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest import mock
from urllib.parse import unquote, urlsplit

import mlflow.artifacts
import sqlalchemy
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from orchestrator.config.locations import SQLITE, without_credentials
from orchestrator.errors import InputError, root_cause

SECONDS_TO_ANSWER = 15


@dataclass(frozen=True)
class Connection:
    """A client of our own, which leaves MLflow's global URI and active run alone."""

    uri: str
    name: str
    client: MlflowClient
    experiment_id: str


def is_server(uri: str) -> bool:
    return uri.startswith(("http", "databricks"))


def client_settings(uri: str) -> AbstractContextManager[object]:
    """MLflow takes these from the environment alone."""
    # Its own retries would hold the preflight for minutes, and can create a run twice.
    settings = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false"}
    parts = urlsplit(uri)
    if is_server(uri) and parts.username:  # Left in the URI, they would be in MLflow's error messages.
        settings["MLFLOW_TRACKING_USERNAME"] = unquote(parts.username)
        settings["MLFLOW_TRACKING_PASSWORD"] = unquote(parts.password or "")
    return mock.patch.dict(os.environ, settings)


def connect(uri: str, name: str) -> Connection:
    """Find or create the experiment. Call it within `client_settings`."""
    try:
        connection, is_deleted = _to_server(uri, name) if is_server(uri) else _to_database(uri, name)
    except Exception as error:  # Each kind of store raises its own.
        raise InputError(without_credentials(f"Cannot use MLflow at {uri}: {root_cause(error)}")) from None
    if is_deleted:
        raise InputError(f"The MLflow experiment {name!r} was deleted. Restore it, or choose another --name.")
    return connection


@contextmanager
def existing_store(uri: str) -> Iterator[MlflowClient]:
    """For commands that read a store, which must not create one. MLflow's errors become refusals."""
    if uri.startswith(SQLITE) and not Path(uri.removeprefix(SQLITE)).is_file():
        raise InputError(f"There is no MLflow store at {uri}. Name the run's with --tracking-uri.")
    with client_settings(uri):
        plain = without_credentials(uri) if is_server(uri) else uri
        try:
            tables = None if is_server(uri) else _tables_of(uri)
        except Exception as error:  # Each database's driver raises its own, and may not be installed.
            raise InputError(
                without_credentials(f"Cannot use MLflow at {uri}: {root_cause(error)}")
            ) from None
        if tables is not None and "registered_models" not in tables:  # MLflow would add its own.
            raise InputError(without_credentials(f"The database at {uri} is no MLflow store."))
        try:
            yield MlflowClient(plain, registry_uri=plain)
        except (MlflowException, sqlalchemy.exc.SQLAlchemyError) as error:
            raise InputError(without_credentials(f"MLflow at {uri} says: {root_cause(error)}")) from None


def download_model(model_uri: str, uri: str, folder: Path) -> Path:
    """MLflow looks `models:/` up in its global store, whichever one it is given."""
    before = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None
    with client_settings(uri):
        mlflow.set_tracking_uri(without_credentials(uri) if is_server(uri) else uri)
        try:
            return Path(mlflow.artifacts.download_artifacts(model_uri, dst_path=str(folder)))
        finally:
            mlflow.set_tracking_uri(before)  # type: ignore[arg-type]


def _to_server(uri: str, name: str) -> tuple[Connection, bool]:
    with mock.patch.dict(os.environ, MLFLOW_HTTP_REQUEST_TIMEOUT=str(SECONDS_TO_ANSWER)):
        return _open(without_credentials(uri), name, artifacts=None)


def _to_database(uri: str, name: str) -> tuple[Connection, bool]:
    # Without a server to keep them, MLflow would put artifacts in the working directory.
    folder = Path(uri.removeprefix(SQLITE)).parent if uri.startswith(SQLITE) else Path.home() / "coteach"
    folder.mkdir(parents=True, exist_ok=True)
    _tables_of(uri)
    # Two processes cannot create one database, or one experiment, at the same time.
    with FileLock(folder / ".mlflow.lock"):
        return _open(uri, name, (folder / "mlartifacts" / name).as_uri())


def _tables_of(uri: str) -> list[str]:
    """Fails at once for a database that is out of reach. MLflow would try for minutes."""
    return sqlalchemy.inspect(sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool)).get_table_names()


def _open(uri: str, name: str, artifacts: str | None) -> tuple[Connection, bool]:
    client = MlflowClient(uri, registry_uri=uri)
    found = client.get_experiment_by_name(name)
    experiment_id = found.experiment_id if found else client.create_experiment(name, artifacts)
    return Connection(uri, name, client, experiment_id), bool(found and found.lifecycle_stage != "active")
