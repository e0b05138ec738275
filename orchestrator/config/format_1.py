"""Configs and runs of format 1, whose pipeline was the two plain stages. They keep their meaning."""

from typing import Any

from orchestrator.config import format_2

OFF: dict[str, Any] = format_2.OFF | {
    "relabel.rounds": 0,
    "audit.folds": 0,
    "stage_two.centre_on_noise": False,
    "stage_two.selection": "overall",
    "ensemble.calibration": "temperature",
    "ensemble.flip": False,
    "metric": "accuracy",
    "data.trust_holdout": False,
    "stage_one.warmup_steps": 0,
    "noise.kind": None,
    "pre_cleaning.source": None,
    "experiment": None,
}
"""The keys that format 1 lacks, with the values that turn their parts off."""

_SWITCHES = {"relabel.rounds", "audit.folds", "noise.kind", "pre_cleaning.source", "teacher.enabled"}
"""Each turns its whole section off."""

_DEFAULTS = {"stage_two.space.forget_rate.high": 0.7}
_PRESETS = {"quick": {"stage_one.trials": 8, "stage_one.epochs": 40, "stage_two.epochs": 8}}


def defaults(preset: str) -> dict[str, Any]:
    """By dotted key, wherever they differ from today's."""
    return format_2.defaults(preset) | OFF | _DEFAULTS | _PRESETS.get(preset, {})


def without_unused(settings: dict[str, Any]) -> dict[str, Any]:
    """A part that is off leaves no trace in a run's identity, which is then what format 1 stored."""
    off = {key for key, value in OFF.items() if settings[key] == value}
    sections = {key.partition(".")[0] for key in off & _SWITCHES}
    kept = {k: v for k, v in settings.items() if k not in off and k.partition(".")[0] not in sections}
    return kept | {"format": 1}
