"""Where a run goes when the user does not say. Never the working directory: a Ray job's is temporary."""

import hashlib
import json
import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from coteach.core.errors import InputError
from coteach.core.places import place_of
from coteach.core.storage import Location, S3Path, location_of
from coteach.core.values import absolute, disk_or_s3
from coteach.data.cache import default_cache
from orchestrator.config import format_1
from orchestrator.config.loading import flatten
from orchestrator.config.schema import Config

SQLITE = "sqlite:///"
DATABRICKS, UNITY_CATALOG, SAGEMAKER = "databricks", "databricks-uc", "arn:"
DEMO_NAME = "digits-demo"
# These name a split, so the data's name is that of the folder above.
SPLIT_WORDS = ("train", "training", "data", "images", "labels", "manifest", "metadata")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".parquet", ".pq", ".json", ".xlsx", ".tar")
# A resume may change these, like the resources.
EFFORT_KEYS = ("stage_one.trials", "stage_two.trials", "time_budget")


def model_name(config: Config) -> str:
    if config.name or config.data.train is None:
        return config.name or DEMO_NAME
    train = Path(place_of(config.data.train).path)
    is_table = train.suffix.lower() in TABLE_SUFFIXES
    candidates = [train.stem if is_table else train.name, *(folder.name for folder in train.parents)]
    name = next(candidate for candidate in candidates if candidate.lower() not in SPLIT_WORDS)
    return re.sub(r"\W+", "-", name)[:64].strip("-") or "images"


def tracking_uri(config: Config) -> str:
    uri = config.tracking_uri or os.environ.get("MLFLOW_TRACKING_URI") or f"{SQLITE}{_home() / 'mlflow.db'}"
    if uri.startswith(SQLITE):
        return f"{SQLITE}{absolute(uri.removeprefix(SQLITE))}"
    if uri.startswith("http") and "@" in uri and "@" not in urlsplit(uri).netloc:
        raise InputError("In the tracking URI's password, write / as %2F, ? as %3F and # as %23.")
    if uri.startswith("http") and "" in (urlsplit(uri).username, urlsplit(uri).password):
        raise InputError("Write the tracking URI's credentials as USER:PASSWORD@HOST, or as TOKEN@HOST.")
    if "@" in uri and "://" not in uri:
        raise InputError("The tracking URI must begin with its scheme, such as http:// or postgresql://.")
    is_service = uri in (DATABRICKS, UNITY_CATALOG) or uri.startswith(SAGEMAKER)
    if uri.startswith("file:") or not ("://" in uri or is_service):
        raise InputError(
            f"The tracking URI {uri} names a folder, where MLflow cannot register models. "
            "Give a database, such as sqlite:////path/to/mlflow.db, or a server, such as http://host:5000."
        )
    return uri


def tracking_and_registry(uri: str) -> tuple[str, str]:
    """MLflow's two URIs for one of ours. Unity Catalog is only a registry, so runs go to its workspace."""
    return DATABRICKS + uri.removeprefix(UNITY_CATALOG) if uri.startswith(UNITY_CATALOG) else uri, uri


def without_credentials(text: str) -> str:
    """Text that may be shown or stored, though it holds a URI with credentials.

    A database's user name stays. A web address's goes too, since it can be a token.
    """
    text = re.sub(r"(https?://)[^/\s]*@", r"\1", text)
    text = re.sub(r"(://[^/:@\s]*):\S*@", r"\1@", text)
    return re.sub(r"(?i)([?&;][^=\s&]*(password|pwd|token|secret|odbc_connect)[^=\s&]*=)[^&\s]*", r"\1", text)


def cache_folder(config: Config) -> Path:
    storage = _storage()
    return config.data.cache or (storage / "prepared" if isinstance(storage, Path) else default_cache())


def for_workers(cached: Path, out: Location) -> Location:
    """Where workers find a folder of the driver's cache. For a run on S3, that is a copy on S3."""
    if isinstance(out, Path):
        return cached
    storage = _storage()
    return (storage if isinstance(storage, S3Path) else out) / "prepared" / cached.name


def run_effort(config: Config) -> dict[str, Any]:
    return {key: value for key, value in flatten(config.model_dump(mode="json")) if key in EFFORT_KEYS}


def run_identity(
    config: Config,
    fingerprint: str,
    weights_fingerprint: str | None = None,
    code_fingerprint: str | None = None,
    unlabelled: str | None = None,
    predictions: str | None = None,
) -> dict[str, Any]:
    """What makes two commands the same run: the data's content, and the settings that shape the result.

    `unlabelled` and `predictions` identify the unlabelled images and what Pre-Cleaning reads.
    """
    data_locations = {"train", "val", "test", "image_root", "cache", "ray_from", "corrections"}
    free: dict[str, Any] = dict.fromkeys(("out", "preset", "resources", "speed"), True)
    settings = config.model_dump(
        mode="json", exclude=free | {"data": data_locations, "backbone": {"revision"}}
    )
    shaping = {key: value for key, value in flatten(settings) if key not in EFFORT_KEYS}
    if predictions:
        shaping["pre_cleaning.source"] = predictions
    if unlabelled and config.relabel.rounds:
        shaping["data.unlabelled"] = unlabelled
    return format_1.without_unused(shaping) | {
        "name": model_name(config),
        "tracking_uri": without_credentials(tracking_uri(config)),
        "data.fingerprint": fingerprint,
        "backbone.weights": weights_fingerprint,
        "backbone.code": code_fingerprint,
    }


def out_folder(config: Config, identity: dict[str, Any]) -> Location:
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode())
    return config.out or (_storage() or _home() / "runs") / f"{model_name(config)}-{digest.hexdigest()[:10]}"


def audit_folder(config: Config) -> Location:
    """One for each place of the data, whatever its labels are today."""
    digest = hashlib.sha256(
        repr((config.data.train, config.data.val, config.data.test)).encode(errors="replace")
    )
    name = f"{model_name(config)}-{digest.hexdigest()[:10]}"
    return config.out or (_storage() or _home()) / "audits" / name


def _home() -> Path:
    return Path.home() / "coteach"


def _storage() -> Location | None:
    storage = os.environ.get("COTEACH_STORAGE")
    try:
        return location_of(disk_or_s3(storage)) if storage else None
    except ValueError as error:
        raise InputError(f"COTEACH_STORAGE {error}.") from None
