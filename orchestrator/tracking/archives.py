"""An MLflow model as one zip archive, which is how it reaches a worker. Loading a model runs its code."""

import io
import shutil
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import pandas as pd
from mlflow.entities.model_registry import ModelVersion

from coteach.serving.mlflow_store import download_model


def pack(folder: Path) -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        return Path(shutil.make_archive(f"{scratch}/archive", "zip", folder)).read_bytes()


def unpack(archive: bytes, folder: str) -> Any:
    zipfile.ZipFile(io.BytesIO(archive)).extractall(folder)
    return mlflow.pyfunc.load_model(folder)


def download(version: ModelVersion, uri: str, folder: str) -> Path:
    """The registry's copy, which in Unity Catalog is not the run's."""
    return download_model(f"models:/{version.name}/{version.version}", uri, Path(folder, "model"))


def archive_of(version: ModelVersion, uri: str) -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        return pack(download(version, uri, scratch))


def answer_of(archive: bytes, images: Sequence[bytes]) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as scratch:
        return unpack(archive, scratch).predict(pd.DataFrame({"image": images}))
