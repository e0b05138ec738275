"""What a command that names no backbone and no preset means: for photographs, a pretrained encoder."""

from typing import NamedTuple

from orchestrator.config import Config
from orchestrator.ingest.dataset import Dataset
from orchestrator.ingest.hub import UnavailableError, encoder_folder
from orchestrator.runs.folder import SUMMARY_FILE
from orchestrator.runs.identity import find_run, runs_of_its_name
from orchestrator.stages.inputs import Inputs, as_first_read, prepare_inputs
from orchestrator.terminal import Terminal

FALLBACK = "backbone"
"""The key of the note that a run has if it began without the weights."""


class Chosen(NamedTuple):
    config: Config
    inputs: Inputs
    fallback: str | None = None
    """Why photographs did not get their encoder."""


def choose_inputs(config: Config, dataset: Dataset, terminal: Terminal) -> Chosen:
    """A run that this command began without the encoder goes on without it."""
    if not (config.for_photographs and dataset.sides.are_photographs):
        return Chosen(config, prepare_inputs(config, dataset, terminal))
    if inputs := as_first_read(config, terminal) or _begun_without_weights(config, dataset, terminal):
        return Chosen(config, inputs)
    instead = f"{config.backbone.name} is trained from scratch, which is far weaker on photographs"
    config, fallback = with_default_encoder(config, dataset, terminal, instead)
    return Chosen(config, prepare_inputs(config, dataset, terminal), fallback)


def with_default_encoder(
    config: Config, dataset: Dataset, terminal: Terminal, instead: str
) -> tuple[Config, str | None]:
    """With the warning that was given, if the weights cannot be had. `instead` says what happens then."""
    if not ((wanted := config.for_photographs) and dataset.sides.are_photographs):
        return config, None
    terminal.say(describe_default(wanted))
    try:
        encoder_folder(wanted.backbone.name, True, terminal.say)
    except UnavailableError as error:
        terminal.warn(fallback := f"There are no pretrained weights, so {instead}. {error}")
        return config, fallback
    return wanted, None


def describe_default(config: Config) -> str:
    how = "frozen" if config.backbone.frozen else "to be fine-tuned"
    return (
        f"These are photographs, so they get the pretrained {config.backbone.name}, {how}. "
        "--backbone chooses another."
    )


def _begun_without_weights(config: Config, dataset: Dataset, terminal: Terminal) -> Inputs | None:
    """Once such a run has finished, a command with no `--out` starts the better one beside it."""
    folders = [
        folder
        for folder, state in runs_of_its_name(config)
        if FALLBACK in state.notes and (config.out or not (folder / SUMMARY_FILE).exists())
    ]
    if not folders:
        return None
    _, network, data, external = inputs = prepare_inputs(config, dataset, terminal)
    if find_run(config, data, network, external, dataset.labels_fingerprint)[1] not in folders:
        return None
    terminal.say(f"This run began without pretrained weights, so it keeps {config.backbone.name}.")
    return inputs
