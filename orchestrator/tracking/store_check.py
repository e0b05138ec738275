"""Before any training: can the MLflow store take a model's files, give them back, and register it?"""

import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from coteach.core.errors import InputError, root_cause
from coteach.core.mlflow_uris import without_credentials
from coteach.core.storage import Location, on_disk
from coteach.serving.mlflow_store import is_server, mlflow_uris
from orchestrator.tracking.registry import create_model
from orchestrator.tracking.tracker import Tracker

PROBE = "coteach_probe_"
ADVICE_FOR_S3 = (
    " MLflow has this machine write to S3 itself, which takes the package boto3 and AWS credentials, "
    "and MLFLOW_S3_ENDPOINT_URL for another provider."
)


def check_store(tracker: Tracker, small_file: Location, is_joined: bool, warn: Callable[[str], None]) -> None:
    """Upload the file to the parent run, and download it. `is_joined` means that the run is on a cluster."""
    client, run_id = tracker.client, tracker.run_id
    artifacts = str(tracker.outbox.insist(lambda: client.get_run(run_id)).info.artifact_uri)
    with on_disk(small_file) as file, tempfile.TemporaryDirectory() as scratch:
        try:
            client.log_artifact(run_id, str(file))
            if Path(client.download_artifacts(run_id, file.name, scratch)).read_bytes() != file.read_bytes():
                raise ValueError("a file came back changed")
        except Exception as error:  # Each kind of artifact store has its own client, which may be missing.
            cause = f"MLflow cannot keep files at {artifacts}, so nothing was trained ({root_cause(error)})."
            raise InputError(
                without_credentials(cause) + ADVICE_FOR_S3 * artifacts.startswith("s3:")
            ) from None

    try:
        _probe_registry(client, tracker.name, f"{PROBE}{run_id[:8]}")
    except MlflowException as error:
        cause = f"MLflow cannot register {tracker.name}, so nothing was trained ({root_cause(error)})."
        raise InputError(without_credentials(cause)) from None

    if urlsplit(artifacts).scheme in ("", "file") and (is_joined or is_server(tracker.uri)):
        warn(
            f"MLflow will keep the model's files on this machine, in {artifacts}. "
            "If other machines cannot reach that, use an MLflow server that keeps artifacts."
        )
    elsewhere = os.environ.get("MLFLOW_REGISTRY_URI")
    if elsewhere and without_credentials(elsewhere) != without_credentials(mlflow_uris(tracker.uri)[1]):
        warn(f"MLFLOW_REGISTRY_URI is not used. Models are registered in {without_credentials(tracker.uri)}.")


def _probe_registry(client: MlflowClient, name: str, probe: str) -> None:
    """It leaves nothing behind, and never deletes a model that another run may be adding to."""
    try:
        client.set_registered_model_tag(name, probe, "probe")
        client.delete_registered_model_tag(name, probe)
    except MlflowException as error:
        if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "NOT_FOUND"):
            raise
        create_model(client, f"{name}_{probe}")
        with suppress(MlflowException):  # The right to register need not include the right to delete.
            client.delete_registered_model(f"{name}_{probe}")
