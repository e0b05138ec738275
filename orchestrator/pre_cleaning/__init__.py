"""Pre-Cleaning: another model's predictions replace the given labels in stages one and two."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from orchestrator.config import Config
from orchestrator.config.schema import is_model_uri
from orchestrator.execution.workspace import Workspace
from orchestrator.ingest.dataset import Dataset
from orchestrator.pre_cleaning.table import ExternalTable
from orchestrator.runs.identity import Identified
from orchestrator.terminal import Terminal
from stored_data.places import place_of
from stored_data.shards import PreparedData


class ExternalPredictions(Identified, Protocol):
    def predict(self, run: Workspace) -> NDArray[np.int64]:
        """A class for each training image as it was prepared, or `UNLABELLED`."""


def open_external_predictions(
    config: Config, dataset: Dataset, data: PreparedData, terminal: Terminal
) -> ExternalPredictions | None:
    if not (source := config.pre_cleaning.source):
        return None
    if is_model_uri(source) or (place_of(source) / "MLmodel").exists():
        from orchestrator.pre_cleaning.model import ExternalModel  # It imports MLflow.

        return ExternalModel(config, dataset.sources["train"], data)
    return ExternalTable(config.pre_cleaning, dataset.sources["train"], data, terminal.warn)
