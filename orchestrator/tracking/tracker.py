"""The MLflow experiment, the parent run and its children."""

import platform
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID

from orchestrator.config.loading import flatten
from orchestrator.config.locations import SQLITE, without_password
from orchestrator.errors import InputError, root_cause
from orchestrator.run_folder import RunFolder
from trainables.shards import Manifest

PACKAGES = ("coteach", "mlflow", "numpy", "optuna", "pillow", "ray", "timm", "torch", "torchvision")


class Tracker:
    """Uses a client of its own, and leaves MLflow's global URI and active run alone."""

    run_id: str

    def __init__(self, uri: str, name: str) -> None:
        self.uri, self.name = uri, name
        # Without a server to keep them, MLflow would put artifacts in the working directory.
        folder = Path(uri.removeprefix(SQLITE)).parent if uri.startswith(SQLITE) else Path.home() / "coteach"
        artifacts = (
            None if uri.startswith(("http", "databricks")) else (folder / "mlartifacts" / name).as_uri()
        )
        try:
            folder.mkdir(parents=True, exist_ok=True)
            # Two processes cannot create one database, or one experiment, at the same time.
            with FileLock(folder / ".mlflow.lock"):
                self.client = MlflowClient(uri, registry_uri=uri)
                found = self.client.get_experiment_by_name(name)
                self.experiment_id = (
                    found.experiment_id if found else self.client.create_experiment(name, artifacts)
                )
        except Exception as error:  # Each kind of store raises its own.
            raise InputError(without_password(f"Cannot use MLflow at {uri}: {root_cause(error)}")) from None
        if found and found.lifecycle_stage != "active":
            raise InputError(
                f"The MLflow experiment {name!r} was deleted. Restore it, or choose another --name."
            )

    @contextmanager
    def parent_run(self, folder: RunFolder, config: Mapping[str, Any], manifest: Manifest) -> Iterator[None]:
        """The run of the whole pipeline. A continued folder keeps its own, unless that was deleted."""
        if folder.state.mlflow_run_id and self._is_active(folder.state.mlflow_run_id):
            self.run_id = folder.state.mlflow_run_id
            self.client.update_run(self.run_id, status="RUNNING")
        else:
            self.run_id = self.client.create_run(self.experiment_id, run_name=folder.path.name).info.run_id
            data = {
                "fingerprint": manifest.fingerprint,
                "classes": len(manifest.classes),
                "counts": manifest.counts,
                "trusted_val": manifest.trusted_val,
            }
            params = flatten({**config, "dataset": data, "version": _versions()})
            self.log(self.run_id, params=dict(params), tags={"out": folder.path})
            folder.state.mlflow_run_id = self.run_id
            folder.save_state()
        with self._ending(self.run_id):
            yield

    @contextmanager
    def child_run(self, name: str) -> Iterator[str]:
        run_id = self.start_child(name, self.run_id)
        with self._ending(run_id):
            yield run_id

    def start_child(self, name: str, parent_id: str) -> str:
        tags = {MLFLOW_PARENT_RUN_ID: parent_id}
        return self.client.create_run(self.experiment_id, run_name=name, tags=tags).info.run_id

    def log(
        self,
        run_id: str,
        params: Mapping[str, Any] | None = None,
        metrics: Mapping[str, float] | None = None,
        tags: Mapping[str, Any] | None = None,
    ) -> None:
        self.client.log_batch(
            run_id,
            metrics=as_metrics(metrics or {}),
            params=[Param(key, str(value)) for key, value in (params or {}).items()],
            tags=[RunTag(key, str(value)) for key, value in (tags or {}).items()],
        )

    def _is_active(self, run_id: str) -> bool:
        try:
            return self.client.get_run(run_id).info.lifecycle_stage == "active"
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return False

    @contextmanager
    def _ending(self, run_id: str) -> Iterator[None]:
        status = "KILLED"
        try:
            yield
            status = "FINISHED"
        except Exception:
            status = "FAILED"
            raise
        finally:
            self.client.set_terminated(run_id, status)


def as_metrics(values: Mapping[str, float], step: int = 0) -> list[Metric]:
    now = int(time.time() * 1000)
    return [Metric(key, value, now, step) for key, value in values.items()]


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in PACKAGES:
        try:
            versions[package] = metadata.version(package)
        except metadata.PackageNotFoundError:  # Such as coteach itself, in a job's uploaded folder.
            versions[package] = "not installed"
    return versions
