"""What a run trains on: its backbone, its prepared images, and what Pre-Cleaning reads."""

from functools import partial

from orchestrator.config import Config, locations
from orchestrator.ingest.backbone import Network, choose_network, has_old_timm_name
from orchestrator.ingest.dataset import Dataset
from orchestrator.ingest.findings import FINDINGS_FILE, Findings
from orchestrator.ingest.prepare import name_with_val_copies, prepare
from orchestrator.pre_cleaning import ExternalPredictions, open_external_predictions
from orchestrator.runs.identity import began_under_reading_rules_1
from orchestrator.terminal import Terminal
from stored_data.shards import PreparedData


def prepare_inputs(
    config: Config, dataset: Dataset, terminal: Terminal
) -> tuple[Network, PreparedData, ExternalPredictions | None]:
    """By today's reading rules, unless the command continues a run that began under earlier ones."""

    def prepare_for(network: Network, keeps_val_copies: bool = False) -> PreparedData:
        size, cache, check = (
            network.sizes.stored,
            locations.cache_folder(config),
            partial(_check_before_decoding, config),
        )
        return prepare(dataset, size, config.data, cache, terminal, check, keeps_val_copies)

    network = choose_network(config, dataset.sides)
    data = prepare_for(network)
    external = open_external_predictions(config, dataset, data, terminal)
    if Findings.read(data.folder / FINDINGS_FILE).left_val or has_old_timm_name(network.name):
        earlier = choose_network(config, dataset.sides, knows_old_names=False)
        entry = name_with_val_copies(dataset, earlier.sizes.stored, config.data, terminal)
        if began_under_reading_rules_1(config, entry, earlier, external, dataset.review.fingerprint):
            terminal.say("An earlier release began this run, so it keeps the images as they were read then:")
            return earlier, prepare_for(earlier, keeps_val_copies=True), external
    return network, data, external


def _check_before_decoding(config: Config) -> None:
    from orchestrator.execution.preflight import check_before_decoding  # It imports Ray and MLflow.

    check_before_decoding(config)
