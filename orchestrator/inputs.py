"""What a run trains on: its backbone, its prepared images, and what Pre-Cleaning reads."""

from functools import partial

from orchestrator.backbone import Network, choose_network, has_old_timm_name
from orchestrator.config import Config, locations
from orchestrator.finding import began_under_reading_rules_1
from orchestrator.ingest.dataset import Dataset
from orchestrator.ingest.findings import FINDINGS_FILE, Findings
from orchestrator.ingest.prepare import name_with_val_copies, prepare
from orchestrator.pre_cleaning import Outside, open_outside
from orchestrator.preflight import check_before_decoding
from orchestrator.terminal import Terminal
from trainables.shards import PreparedData


def prepare_inputs(
    config: Config, dataset: Dataset, terminal: Terminal
) -> tuple[Network, PreparedData, Outside | None]:
    """By today's reading rules, unless the command continues a run that began under earlier ones."""

    def prepare_for(network: Network, keeps_val_copies: bool = False) -> PreparedData:
        size, cache, check = (
            network.sizes.stored,
            locations.cache_folder(config),
            partial(check_before_decoding, config),
        )
        return prepare(dataset, size, config.data, cache, terminal, check, keeps_val_copies)

    network = choose_network(config, dataset.sides)
    data = prepare_for(network)
    outside = open_outside(config, dataset, data, terminal)
    if Findings.read(data.folder / FINDINGS_FILE).left_val or has_old_timm_name(network.name):
        earlier = choose_network(config, dataset.sides, reading_rules=1)
        entry = name_with_val_copies(dataset, earlier.sizes.stored, config.data, terminal)
        if began_under_reading_rules_1(config, entry, earlier, outside, dataset.review.fingerprint):
            terminal.say("An earlier release began this run, so it keeps the images as they were read then:")
            return earlier, prepare_for(earlier, keeps_val_copies=True), outside
    return network, data, outside
