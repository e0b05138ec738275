"""Pre-Cleaning: another model's predictions replace the given labels in stages one and two."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from coteach.audit.workspace import Workspace
from coteach.core.places import place_of
from coteach.core.terminal import Terminal
from coteach.data.dataset import Dataset
from coteach.data.prepared import PreparedData
from orchestrator.config.schema import Config, is_model_uri
from orchestrator.pre_cleaning.table import ExternalTable
from orchestrator.run_lookup import Identified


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
