"""Pre-Cleaning: another model's predictions replace the given labels in stages one and two."""

from typing import Protocol

import numpy as np

from coteach.auditing.labels import pre_clean
from coteach.auditing.workspace import Workspace
from coteach.core.mlflow_uris import is_model_uri
from coteach.core.places import place_of
from coteach.core.terminal import Terminal
from coteach.data.dataset import Dataset
from coteach.data.prepared import PreparedData
from coteach.quality.types import UNLABELLED, Labels
from orchestrator.config.schema import Config
from orchestrator.pre_cleaning.table import ExternalTable


class ExternalPredictions(Protocol):
    @property
    def identity(self) -> str:
        """A digest that tells these predictions from others."""

    def try_out(self) -> None: ...

    def predict(self, work: Workspace) -> Labels:
        """A class for each image that was prepared as train's, or `UNLABELLED`."""


def open_external_predictions(
    config: Config, dataset: Dataset, data: PreparedData, terminal: Terminal
) -> ExternalPredictions | None:
    if not (source := config.pre_cleaning.source):
        return None
    if is_model_uri(source) or (place_of(source) / "MLmodel").exists():
        from orchestrator.pre_cleaning.model import ExternalModel  # It imports MLflow.

        return ExternalModel(config, dataset, data)
    return ExternalTable(config.pre_cleaning, dataset.sources["train"], data, terminal.warn)


def pre_clean_with(work: Workspace, external: ExternalPredictions) -> None:
    """Unless an earlier command has. A reviewed image keeps its label."""
    if work.table.is_pre_cleaned:
        return
    train, predicted_N = work.table.of("train"), np.full(len(work.table), UNLABELLED)
    predicted_N[work.table.came_in("train")] = external.predict(work)
    is_missing_N = (predicted_N := predicted_N[train.prepared_rows_N]) == UNLABELLED
    cleaned_N = np.where(is_missing_N | train.is_reviewed_N, train.labels_N, predicted_N)
    note = (
        f"Pre-Cleaning changed {(cleaned_N != train.labels_N).sum():,} of the {len(train):,} training labels."
    )
    if is_missing_N.any():
        note += f" Images with no prediction keep their given label: {is_missing_N.sum():,}."
    pre_clean(work, cleaned_N, note)
