"""Configs and runs of format 2, which had no teacher and one baseline trial. They keep their meaning."""

from typing import Any

OFF: dict[str, Any] = {
    "teacher.enabled": False,
    "baseline.trials": 1,
    "baseline.linear": False,
    "ensemble.average_ties": False,
    "ensemble.refit_epochs": 0,
}
"""The keys that format 2 lacks, with the values that turn their parts off."""


def defaults(preset: str) -> dict[str, Any]:
    """By dotted key, wherever they differ from today's."""
    return OFF | {"relabel.distortion.cutout": 0.4}
