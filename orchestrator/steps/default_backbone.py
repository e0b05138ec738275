"""What a command that names no backbone and no preset means: for photographs, a pretrained encoder."""

from coteach.core.errors import InputError
from coteach.core.terminal import Terminal
from coteach.data.dataset import Dataset
from coteach.runs.folder import SUMMARY_FILE
from orchestrator.config.schema import Config
from orchestrator.run_lookup import find_run, runs_of_its_name
from orchestrator.steps.inputs import Inputs, as_first_read, prepare_inputs

FALLBACK = "backbone"
"""The key of the note in a run of release 7905b7a that began from scratch, as it could not reach the hub."""


def choose_inputs(config: Config, dataset: Dataset, terminal: Terminal) -> tuple[Config, Inputs]:
    """A run that this command began without the encoder goes on without it."""
    may_be_earlier = config.for_photographs and dataset.sides.are_photographs and not _wants_teacher(config)
    if may_be_earlier and (
        inputs := as_first_read(config, terminal) or _begun_without_weights(config, dataset, terminal)
    ):
        return config, inputs
    config = with_default_encoder(config, dataset, terminal)
    if _wants_teacher(config) and not config.has_teacher:
        raise InputError(
            f"teacher.enabled=true needs pretrained weights, and {config.backbone.name} has none here. "
            "Name a pretrained --backbone, or leave the setting out."
        )
    return config, prepare_inputs(config, dataset, terminal)


def with_default_encoder(config: Config, dataset: Dataset, terminal: Terminal) -> Config:
    if not ((wanted := config.for_photographs) and dataset.sides.are_photographs):
        return config
    terminal.say(describe_default(wanted))
    return wanted


def _wants_teacher(config: Config) -> bool:
    return config.teacher.enabled and "teacher.enabled" in config.named_keys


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
