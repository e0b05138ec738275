"""The settings that have an option of their own, on the command line and in `coteach.run`."""

from collections.abc import Mapping
from typing import Any

from coteach.core.errors import InputError

CONFIG_KEYS = {
    **{
        name: f"data.{name}"
        for name in ("train", "val", "test", "label_column", "image_column", "group_column", "corrections")
    },
    **{name: f"backbone.{name}" for name in ("pretrained", "frozen")},
    **{name: name for name in ("preset", "backbone", "name", "out", "tracking_uri", "seed", "time_budget")},
    "pre_clean": "pre_cleaning.source",
    "metric": "metric",
    "start_from": "warm_start.source",
}
SWITCHES = ("pretrained", "frozen")
# As with any option, the last one given would win. But somebody who names two datasets means both.
ONE_SOURCE = ("train", "val", "test", "pre_clean")


def as_overrides(options: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """By dotted key. An option that is not given leaves the config file's value alone."""
    overrides = []
    for option, key in CONFIG_KEYS.items():
        value = options.get(option)
        if value in (None, (), []) or (value is False and option not in SWITCHES):
            continue
        if option in ONE_SOURCE and isinstance(value, list | tuple):
            value, *others = dict.fromkeys(value)
            if others:
                raise InputError(
                    f"--{option.replace('_', '-')} takes one path, but got {value} and {others[0]}. "
                    "To use both, join them in one table or one folder."
                )
        overrides.append((key, value))
    return overrides
