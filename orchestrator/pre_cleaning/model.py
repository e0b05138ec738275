"""Predictions by an MLflow model, which sees each image's original file. Loading a model runs its code."""

import hashlib
import io
import math
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from coteach.auditing.workspace import Workspace
from coteach.core.errors import InputError, root_cause
from coteach.core.executor import Allocation, Job
from coteach.core.files import write_atomically
from coteach.core.mlflow_uris import store_uri, without_credentials
from coteach.core.storage import Location
from coteach.data.dataset import Dataset
from coteach.data.image_table import ImageTable
from coteach.data.originals import Originals
from coteach.data.prepared import PreparedData
from coteach.data.readers.columns import label_text
from coteach.data.source import class_name, read_content
from coteach.quality.types import UNLABELLED, Labels
from coteach.serving.mlflow_store import download_model
from coteach.serving.package import open_package
from orchestrator.config.schema import Config
from orchestrator.pre_cleaning.table import class_numbers
from orchestrator.tracking.archives import pack, unpack

if TYPE_CHECKING:
    from coteach.serving.model import Model

IMAGES_TO_TRY, IMAGES_PER_CALL, IMAGES_PER_TASK = 8, 64, 512
# On a cluster's GPUs each task is a new process, which loads the model again.
IMAGES_PER_GPU_TASK = 4096
BYTES_PER_TASK = 256 << 20


class ExternalModel:
    def __init__(self, config: Config, dataset: Dataset, data: PreparedData) -> None:
        self._uri = str(config.pre_cleaning.source)
        self._store, self._classes = store_uri(config.tracking_uri), data.manifest.classes
        self._originals = Originals(dataset, ImageTable.of_prepared(data))
        self._rows = np.arange(data.manifest.counts["train"])

    @cached_property
    def identity(self) -> str:
        """An alias moves, and a folder is overwritten. Each saved model's description has a unique id."""
        with self._refusing():
            return hashlib.sha256(zipfile.ZipFile(io.BytesIO(self._archive)).read("MLmodel")).hexdigest()

    def try_out(self) -> None:
        """On a few images, before the run begins."""
        with self._refusing(), tempfile.TemporaryDirectory() as scratch:
            names = _predict(unpack(self._archive, scratch), self._first_images)
        class_numbers(names, self._classes, self._uri)

    def predict(self, work: Workspace) -> Labels:
        write_atomically(archive := work.folder.targets / "outside-model.zip", self._archive)
        share = IMAGES_PER_GPU_TASK if work.bulk_executor.has_gpu else IMAGES_PER_TASK
        share = min(share, 1 + BYTES_PER_TASK // max(map(len, self._first_images), default=1))
        files, count = self._originals.at(self._rows), self._originals.count(self._rows)
        labels_N, rows_of_jobs = np.full(len(self._rows), UNLABELLED), list[list[int]]()

        def jobs() -> Iterator[Job[list[str | None]]]:
            while batch := dict(islice(files, share)):
                rows_of_jobs.append(list(batch))
                yield partial(_on_worker, archive, list(map(read_content, batch.values())))

        with work.terminal.progress("Pre-Cleaning", count) as advance:
            for position, names in work.as_done(jobs(), math.ceil(count / share), "Pre-Cleaning"):
                labels_N[rows_of_jobs[position]] = class_numbers(names, self._classes, self._uri)
                advance(len(names))
        archive.unlink()
        return labels_N

    @cached_property
    def _first_images(self) -> list[bytes]:
        return [read_content(content) for _, content in islice(self._originals.at(self._rows), IMAGES_TO_TRY)]

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # A store, or somebody else's model, can fail in any way.
            cause = f"Cannot use the model {self._uri} for Pre-Cleaning: {root_cause(error)}"
            raise InputError(without_credentials(cause)) from None

    @cached_property
    def _archive(self) -> bytes:
        with tempfile.TemporaryDirectory() as scratch:
            return pack(download_model(self._uri, self._store, Path(scratch, "model")))


@lru_cache(maxsize=1)
def _loaded(archive: Location) -> tuple[Any, object]:
    """With its folder, which lasts as long as it is held."""
    scratch = tempfile.TemporaryDirectory()
    return unpack(archive.read_bytes(), scratch.name), scratch


def _on_worker(archive: Location, images: Sequence[bytes], allocation: Allocation) -> list[str | None]:
    if allocation.get("GPU") and (own := _own_model(archive)):
        return _predict_with_own(own, images)
    return _predict(_loaded(archive)[0], images)


@lru_cache(maxsize=1)
def _own_model(archive: Location) -> "Model | None":
    """On this worker's GPU, if coteach made it. As an MLflow model it would run on the CPU."""
    from coteach.serving.model import Model

    with tempfile.TemporaryDirectory() as scratch, suppress(InputError):
        zipfile.ZipFile(io.BytesIO(archive.read_bytes())).extractall(scratch)
        return Model(open_package(scratch))
    return None


def _predict_with_own(model: "Model", images: Sequence[bytes]) -> list[str | None]:
    return [label if isinstance(label, str) else None for label in model.predict(images)["label"]]


def _predict(model: Any, images: Sequence[bytes]) -> list[str | None]:
    names = []
    for start in range(0, len(images), IMAGES_PER_CALL):
        batch = images[start : start + IMAGES_PER_CALL]
        answer = pd.DataFrame(model.predict(pd.DataFrame({"image": batch})))
        if len(answer) != len(batch) or ("label" not in answer and answer.shape[1] != 1):
            raise ValueError("it must return one class for each image, alone or in a column named label")
        labels = answer["label"] if "label" in answer else answer.iloc[:, 0]
        names += [class_name(label_text(label)) for label in labels.tolist()]
    return names
