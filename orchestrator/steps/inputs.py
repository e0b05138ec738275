"""What a run trains on: its backbone, its prepared images, and what Pre-Cleaning reads."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

from coteach.core.errors import InputError
from coteach.core.terminal import Terminal
from coteach.data.dataset import Dataset, open_dataset
from coteach.data.prepare import name_with_val_copies, prepare
from coteach.data.prepared import PreparedData
from coteach.networks.choosing import Network, choose_network
from orchestrator.config import locations
from orchestrator.config.loading import changed
from orchestrator.config.schema import Config
from orchestrator.pre_cleaning import ExternalPredictions, open_external_predictions
from orchestrator.run_lookup import began_under_reading_rules_1, has_a_run_of_reading_rules_1


class Inputs(NamedTuple):
    dataset: Dataset
    network: Network
    data: PreparedData
    external: ExternalPredictions | None


def prepare_inputs(config: Config, dataset: Dataset, terminal: Terminal) -> Inputs:
    """By today's reading rules, unless the command continues a run that began under earlier ones."""
    if earlier := as_first_read(config, terminal):
        return earlier
    network = choose_network(config, dataset.sides, cache=locations.cache_folder(config), say=terminal.say)
    return _prepare(config, with_held_out_copies(config, dataset), network, terminal)


def with_held_out_copies(config: Config, dataset: Dataset) -> Dataset:
    return replace(dataset, keeps_held_out_copies=config.inspection.copies and not dataset.trusted_val)


def as_first_read(config: Config, terminal: Terminal) -> Inputs | None:
    """The inputs under reading rules 1, if a run that the command means began under those."""
    if config.data.fit not in ("auto", "crop") or not has_a_run_of_reading_rules_1(config):
        return None
    quiet, uses_unlabelled = Terminal(quiet=True), bool(config.relabel.rounds)
    try:
        dataset = open_dataset(config.data, quiet, uses_unlabelled, is_as_first_read=True)
        network = choose_network(
            changed(config, {"data.fit": "crop"}),
            replace(dataset.sides, grey_range=None),
            knows_old_names=False,
        )
    except InputError:  # Then no run began so.
        return None
    entry = name_with_val_copies(dataset, network.sizes.stored, config.data, terminal)
    if not began_under_reading_rules_1(config, entry, network, dataset.labels_fingerprint):
        return None
    terminal.say("An earlier release began this run, so it keeps the images as they were read then.")
    return _prepare(config, dataset, network, terminal, keeps_val_copies=True)


def _prepare(
    config: Config, dataset: Dataset, network: Network, terminal: Terminal, keeps_val_copies: bool = False
) -> Inputs:
    size, cache, check = (
        network.sizes.stored,
        locations.cache_folder(config),
        partial(_check_before_decoding, config),
    )
    data = prepare(dataset, size, config.data, cache, terminal, check, keeps_val_copies, network.framing)
    return Inputs(dataset, network, data, open_external_predictions(config, dataset, data, terminal))


def _check_before_decoding(config: Config) -> None:
    from orchestrator.execution.preflight import check_before_decoding  # It imports Ray and MLflow.

    check_before_decoding(config)
