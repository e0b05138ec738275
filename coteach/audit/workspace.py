"""What a step needs if it neither sweeps nor registers: the data, the folder and an executor.

A workspace starts and imports neither Ray nor MLflow. `Run` adds those.
"""

import hashlib
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from coteach.core.executor import Executor
from coteach.core.files import read_array
from coteach.core.storage import Location
from coteach.core.terminal import Terminal
from coteach.data.inspected import Inspected
from coteach.data.prepared import PreparedData
from coteach.networks.choosing import Network
from coteach.runs.folder import RunFolder
from coteach.runs.ledger import Ledger, TrialRecord
from orchestrator.config import locations
from orchestrator.config.schema import Config
from orchestrator.execution.budget import Budget
from trainables.specs import Architecture, val_probabilities_file


@dataclass(frozen=True)
class Workspace:
    config: Config
    data: PreparedData
    network: Network
    folder: RunFolder
    ledger: Ledger
    terminal: Terminal
    budget: Budget
    executor: Executor
    """For small jobs."""
    bulk_executor: Executor
    """For work on every image, which can repay starting several workers."""
    narrowed_by: Inspected | None = field(default=None, kw_only=True)
    """Once the images have been inspected, `data` holds those that stay."""

    @cached_property
    def inspected(self) -> Inspected:
        return self.narrowed_by or Inspected.of_copies(self.data)

    @property
    def architecture(self) -> Architecture:
        return self.network.architecture(self.data.manifest)

    @property
    def weights(self) -> Location | None:
        """The backbone's pretrained weights."""
        return self.folder.weights if self.network.weights else None

    @property
    def images(self) -> Location:
        """Where workers find the prepared data."""
        return locations.for_workers(self.data.folder, self.folder.path)

    @property
    def has_features(self) -> bool:
        """Whether the pretrained backbone's features of every image are computed."""
        return bool(self.architecture.frozen_features) or self.config.has_teacher

    @property
    def frozen_architecture(self) -> Architecture:
        """That of the same run with `--frozen`, with which it shares the cached features."""
        features = self.network.frozen_features or self.network.features
        return self.architecture.model_copy(update={"frozen_features": features})

    @cached_property
    def features_folder(self) -> Path:
        """In the driver's cache."""
        source = self.data.folder.name, self.network.fingerprint, self.network.code, self.frozen_architecture
        key = repr(source) + "fast" * self.config.backbone.fast_features
        return self.data.folder.with_name(f"features-{hashlib.sha256(key.encode()).hexdigest()[:20]}")

    @property
    def features(self) -> Location:
        """Where workers find the features."""
        return locations.for_workers(self.features_folder, self.folder.path)

    @property
    def inputs(self) -> Location:
        """What trials read: the prepared images, or a frozen backbone's features of them."""
        return self.features if self.architecture.frozen_features else self.images

    @property
    def given_labels(self) -> Location | None:
        """The file that replaces the prepared training labels, if they are spoiled on purpose."""
        return self.folder.spoiled_labels if self.config.noise.kind else None

    @property
    def cleaned_labels(self) -> Location | None:
        """The label file for stages one and two: pre-cleaned by a source or a teacher, else the given."""
        is_cleaned = self.config.pre_cleaning.source or self.config.has_teacher
        return self.folder.pre_cleaned_labels if is_cleaned else self.given_labels

    @property
    def votes(self) -> Location | None:
        """The file of the annotators' votes, if there are any."""
        return self.folder.votes if self.folder.votes.exists() else None

    @property
    def reviewed_rows(self) -> Location | None:
        """The file of the rows that a person has decided on. Held-out rows follow train's."""
        return self.folder.reviewed_rows if self.folder.reviewed_rows.exists() else None

    def is_reviewed(self, images: int) -> NDArray[np.bool_]:
        """For the first so many of those rows."""
        return np.isin(np.arange(images), read_array(file) if (file := self.reviewed_rows) else [])

    def checkpoint(self, record: TrialRecord) -> Location:
        if record.checkpoint is None:
            raise ValueError(f"The weights of {record.id} were not kept.")
        return self.folder.path / record.checkpoint

    def val_probabilities(self, record: TrialRecord) -> NDArray[np.float32]:
        file = val_probabilities_file(self.folder.trials / record.id, record.best.epoch)
        return read_array(file)

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        """Time a step, and record that it has finished."""
        started = time.perf_counter()
        yield
        self.folder.state.finished_steps.setdefault(name, round(time.perf_counter() - started, 1))
        self.folder.save_state()
