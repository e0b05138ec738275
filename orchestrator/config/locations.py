"""Where a run goes when the user does not say. Never the working directory: a Ray job's is temporary."""

import hashlib
import json
import os
import re
from pathlib import Path
from typing import Any

from orchestrator.config.loading import flatten
from orchestrator.config.schema import Config, absolute
from orchestrator.errors import InputError
from orchestrator.places import place_of

SQLITE = "sqlite:///"
DEMO_NAME = "digits-demo"
# These name a split, so the data's name is that of the folder above.
SPLIT_WORDS = ("train", "training", "data", "images", "labels", "manifest", "metadata")


def model_name(config: Config) -> str:
    if config.name or config.data.train is None:
        return config.name or DEMO_NAME
    train = Path(place_of(config.data.train).path)
    is_table = train.suffix.lower() in (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".parquet", ".pq")
    candidates = [train.stem if is_table else train.name, *(folder.name for folder in train.parents)]
    name = next(candidate for candidate in candidates if candidate.lower() not in SPLIT_WORDS)
    return re.sub(r"\W+", "-", name)[:64].strip("-") or "images"


def tracking_uri(config: Config) -> str:
    uri = config.tracking_uri or os.environ.get("MLFLOW_TRACKING_URI") or f"{SQLITE}{_home() / 'mlflow.db'}"
    if uri.startswith(SQLITE):
        return f"{SQLITE}{absolute(uri.removeprefix(SQLITE))}"
    if uri.startswith("file:") or ("://" not in uri and uri != "databricks"):
        raise InputError(
            f"The tracking URI {uri} names a folder, where MLflow cannot register models. "
            "Give a database, such as sqlite:////path/to/mlflow.db, or a server, such as http://host:5000."
        )
    return uri


def without_password(text: str) -> str:
    """Text that may be shown or stored, though it holds a URI with credentials."""
    return re.sub(r"(://[^/:@\s]*):[^/\s]*@", r"\1@", text)


def cache_folder(config: Config) -> Path:
    return config.data.cache or (_storage() or _home()) / "prepared"


def run_identity(
    config: Config,
    fingerprint: str,
    weights_fingerprint: str | None = None,
    code_fingerprint: str | None = None,
) -> dict[str, Any]:
    """What makes two commands the same run: the data's content, and the settings that shape the result."""
    data_locations = {"train", "val", "test", "image_root", "cache", "ray_from"}
    settings = config.model_dump(
        mode="json", exclude={"out": True, "preset": True, "resources": True, "data": data_locations}
    )
    return dict(flatten(settings)) | {
        "name": model_name(config),
        "tracking_uri": without_password(tracking_uri(config)),
        "data.fingerprint": fingerprint,
        "backbone.weights": weights_fingerprint,
        "backbone.code": code_fingerprint,
    }


def out_folder(config: Config, identity: dict[str, Any]) -> Path:
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode())
    return config.out or (_storage() or _home() / "runs") / f"{model_name(config)}-{digest.hexdigest()[:10]}"


def _home() -> Path:
    return Path.home() / "coteach"


def _storage() -> Path | None:
    storage = os.environ.get("COTEACH_STORAGE")
    if storage and "://" in storage:
        raise InputError("COTEACH_STORAGE must be a path on a local or mounted disk, not a URI.")
    return absolute(storage) if storage else None
