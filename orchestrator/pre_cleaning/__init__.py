"""Pre-Cleaning from outside: another model's predictions replace the given labels in stages one and two."""

from orchestrator.config import Config
from orchestrator.config.schema import is_model_uri
from orchestrator.ingest.dataset import Dataset
from orchestrator.places import place_of
from orchestrator.pre_cleaning.model import OutsideModel
from orchestrator.pre_cleaning.table import OutsideTable
from orchestrator.terminal import Terminal
from trainables.shards import PreparedData

Outside = OutsideModel | OutsideTable


def open_outside(config: Config, dataset: Dataset, data: PreparedData, terminal: Terminal) -> Outside | None:
    if not (source := config.pre_cleaning.source):
        return None
    if is_model_uri(source) or (place_of(source) / "MLmodel").exists():
        return OutsideModel(config, dataset.sources["train"], data)
    return OutsideTable(config.pre_cleaning, dataset.sources["train"], data, terminal.warn)
