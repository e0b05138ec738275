"""The settings that have an option of their own, on the command line and in `coteach.run`."""

from collections.abc import Mapping
from typing import Any

CONFIG_KEYS = {
    **{
        name: f"data.{name}"
        for name in ("train", "val", "test", "label_column", "image_column", "corrections")
    },
    **{name: f"backbone.{name}" for name in ("pretrained", "frozen")},
    **{name: name for name in ("preset", "backbone", "name", "out", "tracking_uri", "seed", "time_budget")},
    "pre_clean": "pre_cleaning.source",
    "metric": "metric",
}


def as_overrides(options: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """By dotted key. An option that is not given leaves the config file's value alone."""
    values = ((key, options.get(option)) for option, key in CONFIG_KEYS.items())
    return [(key, value) for key, value in values if value is not False and value not in (None, (), [])]
