"""Configs and runs of format 2, which had no teacher, no inspection and one baseline trial."""

from typing import Any

OFF: dict[str, Any] = {
    "teacher.enabled": False,
    "baseline.trials": 1,
    "baseline.linear": False,
    "ensemble.average_ties": False,
    "ensemble.refit_epochs": 0,
    "data.fit": "crop",
    **dict.fromkeys(("data.annotator_column", "data.encoding", "data.sheet", "data.grey_range")),
    "backbone.fast_features": False,
    "training.backbone_rate": 1,
    **dict.fromkeys(("stage_one.follow_data", "stage_one.warm_up_t1"), False),
    **dict.fromkeys(("stage_two.give_up", "relabel.persist"), False),
    "inspection.copies": False,
    "inspection.outliers": False,
}
"""The keys that format 2 lacks, with the values that turn their parts off."""


def defaults(preset: str) -> dict[str, Any]:
    """By dotted key, wherever they differ from today's."""
    return OFF | {"relabel.distortion.cutout": 0.4}
