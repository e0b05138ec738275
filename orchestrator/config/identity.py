"""Which settings make a run what it is, and which a command may change when it continues one."""

from collections.abc import Mapping
from typing import Any

from coteach.core.settings import flatten, merge, unflatten, with_parents
from coteach.runs.record import RunRecord
from orchestrator.config.schema import Config

# Where things lie, and how fast they go. Files enter a run's identity by their digests instead.
FREE_KEYS = {
    *("format", "preset", "name", "out", "tracking_uri", "resources", "speed", "pre_cleaning"),
    *(f"data.{key}" for key in ("train", "val", "test", "image_root", "cache", "ray_from", "corrections")),
    *("backbone.revision", "backbone.weights", "warm_start.source"),
}
EFFORT_KEYS = ("stage_one.trials", "stage_two.trials", "time_budget")
# Where one of these is off, the rest of its section has no effect.
SWITCHES = ("relabel.rounds", "audit.folds", "noise.kind", "teacher.enabled", "views.enabled")


def shaping(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Of these settings by dotted key, those that shape the result. Any that they lack has its default."""
    full = dict(flatten(merge(Config().model_dump(mode="json"), unflatten(settings))))
    unused = FREE_KEYS.union(EFFORT_KEYS, (key.partition(".")[0] for key in SWITCHES if not full[key]))
    return {
        key: value for key, value in full.items() if key in SWITCHES or unused.isdisjoint(with_parents(key))
    }


def effort(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: settings.get(key) for key in EFFORT_KEYS}


def identity(record: RunRecord) -> dict[str, Any]:
    return shaping(record.settings) | record.inputs


def differences(stored: Mapping[str, Any], given: Mapping[str, Any]) -> list[str]:
    keys = sorted(key for key in stored.keys() | given.keys() if stored.get(key) != given.get(key))
    return [f"{key}: {stored.get(key)} there, {given.get(key)} now" for key in keys]
