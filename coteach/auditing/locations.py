"""Where a run goes when the user does not say. Never the working directory: a Ray job's is temporary."""

import hashlib
import os
import re
from pathlib import Path

from coteach.auditing.settings import AuditSettings
from coteach.core.errors import InputError
from coteach.core.places import place_of
from coteach.core.storage import CloudPath, Location, location_of
from coteach.core.values import coteach_home, disk_or_cloud
from coteach.data.cache import default_cache

DEMO_NAME = "digits-demo"
# These name a split, so the data's name is that of the folder above.
SPLIT_WORDS = ("train", "training", "data", "images", "labels", "manifest", "metadata")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".parquet", ".pq", ".json", ".xlsx", ".tar")


def model_name(config: AuditSettings) -> str:
    if config.name or config.data.train is None:
        return config.name or DEMO_NAME
    train = Path(place_of(config.data.train).path)
    is_table = train.suffix.lower() in TABLE_SUFFIXES
    candidates = [train.stem if is_table else train.name, *(folder.name for folder in train.parents)]
    name = next(candidate for candidate in candidates if candidate.lower() not in SPLIT_WORDS)
    return re.sub(r"\W+", "-", name)[:64].strip("-") or "images"


def cache_folder(config: AuditSettings) -> Path:
    storage = _storage()
    return config.data.cache or (storage / "prepared" if isinstance(storage, Path) else default_cache())


def for_workers(cached: Path, out: Location) -> Location:
    """Where workers find a folder of the driver's cache. For a run on S3, that is a copy on S3."""
    if isinstance(out, Path):
        return cached
    storage = _storage()
    return (storage if isinstance(storage, CloudPath) else out) / "prepared" / cached.name


def runs_folder() -> Location:
    return _storage() or coteach_home() / "runs"


def audit_folder(config: AuditSettings) -> Location:
    """One for each place of the data, whatever its labels are today."""
    digest = hashlib.sha256(
        repr((config.data.train, config.data.val, config.data.test)).encode(errors="replace")
    )
    name = f"{model_name(config)}-{digest.hexdigest()[:10]}"
    return config.out or (_storage() or coteach_home()) / "audits" / name


def _storage() -> Location | None:
    storage = os.environ.get("COTEACH_STORAGE")
    try:
        return location_of(disk_or_cloud(storage)) if storage else None
    except ValueError as error:
        raise InputError(f"COTEACH_STORAGE {error}.") from None
