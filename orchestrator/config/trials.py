"""From the values that a search drew to the settings of one trial."""

from collections.abc import Iterator
from itertools import product

from coteach.core.errors import InputError
from coteach.core.settings import Tree, validated
from coteach.networks.backbones import BUILT_IN, is_hugging_face
from coteach.networks.specs import EncoderSettings, LossSpec
from orchestrator.config.schema import Config
from search_spaces.space import Params, as_settings
from trainables.specs import Schedule, TrialSettings

TEMPERATURES = {"t1": "loss.t1", "t2": "loss.t2"}
"""These dimensions have shorter names than the fields that they set."""
OF_A_NETWORK = ("encoder", "trainable", "compression", "sigma", "p")
"""The sections that say how a network is built."""


def trial_settings(config: Config, params: Params, schedule: Schedule | None = None) -> TrialSettings:
    """The run's settings, with the trial's values over them. Values such as `pair` are no settings."""
    chosen = as_settings({TEMPERATURES.get(key, key): value for key, value in params.items()})
    of_run: Tree = {
        "training": config.training,
        "augmentation": config.augmentation,
        "schedule": schedule or Schedule(),
    }
    of_run["encoder"] = _encoder_to_change(config.main_encoder, chosen.get("encoder", {}).get("name"))
    base = {key: dict(value) if key in chosen else value for key, value in of_run.items()}
    return validated(
        TrialSettings, [base, {key: chosen[key] for key in chosen.keys() & TrialSettings.model_fields}]
    )


def inherited(params: Params, *sections: str) -> Params:
    """What a trial hands on to one that continues its network: how it was trained, and these sections."""
    return {
        key: x
        for key, x in params.items()
        if key.partition(".")[0] in ("training", "augmentation", *sections)
    }


def searched_encoders(config: Config) -> list[EncoderSettings]:
    """Every encoder that a trial may have, the main one first."""
    space = config.stage_one.space
    if ranges := [
        key for key, x in space.further.items() if key.startswith("encoder.") and isinstance(x, dict)
    ]:
        raise InputError(
            f"stage_one.space.{ranges[0]} needs a list of choices: encoders are prepared beforehand."
        )
    return list(dict.fromkeys([config.main_encoder, *(x.encoder for x in _corners(config, "encoder"))]))


def searched_losses(config: Config) -> list[LossSpec]:
    """The user's own, at each choice of their parameters and at the ends of their ranges."""
    losses = [settings.loss for settings in _corners(config, "loss")]
    if any(loss.params for loss in losses) and not any(loss.function for loss in losses):
        raise InputError("stage_one.space.loss.params needs stage_one.space.loss.function.")
    return [loss for loss in losses if loss.function]


def _corners(config: Config, section: str) -> Iterator[TrialSettings]:
    space = config.stage_one.space
    keys = [key for key in space.further if key.partition(".")[0] == section]
    for values in product(*map(space.choices, keys)):
        yield trial_settings(config, dict(zip(keys, values, strict=True)))


def _encoder_to_change(main: EncoderSettings, name: str | None) -> EncoderSettings:
    """Another backbone is pretrained and frozen if the main one is, and shares nothing else with it."""
    if name in (None, main.name):
        return main
    has_weights = name not in BUILT_IN
    return EncoderSettings(
        name=name,
        pretrained=has_weights and (main.is_pretrained or is_hugging_face(str(name))),
        frozen=has_weights and main.frozen,
        fast_features=main.fast_features,
    )
