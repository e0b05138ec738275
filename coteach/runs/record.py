"""`run.json`: what a run is, and how far it has come. It is the authority, since users edit `config.yaml`."""

import uuid
from typing import Any

from pydantic import Field

from coteach.core.files import Stored

FORMAT, CONFIG_FORMAT = 2, 4


class RunRecord(Stored):
    kind = "run"
    remedy = "Restore it from a copy, or start a new run with another --out."

    format: int = FORMAT
    id: str = Field(default_factory=lambda: uuid.uuid4().hex, description="Also a tag of its MLflow run.")
    settings: dict[str, Any] = Field(default={}, description="The resolved config, by dotted key.")
    given: list[str] | None = Field(default=None, description="The keys that its command set, if known.")
    inputs: dict[str, str] = Field(
        default={}, description="Its name, its MLflow store, and digests of its data, weights and code."
    )
    config_format: int = Field(default=CONFIG_FORMAT, description="That of the release that began the run.")
    has_first_readers: bool = Field(default=False, description="Today's readers may give other images.")
    finished_steps: dict[str, float] = Field(default={}, description="The seconds that each took.")
    notes: dict[str, str] = Field(default={}, description="By step, what the user should know.")
    reopened: list[str] = Field(default=[], description="Finished sweeps of which a trial was damaged later.")
    generation: int = Field(default=0, description="How often a finished search was given more trials.")
    symmetries: dict[str, Any] = Field(default={}, description="The augmentation that the data allows.")
    view_averages_turns: bool = Field(default=False, description="The teacher's second encoder does.")
    noise_before_stage_one: float | None = Field(default=None, description="Centres stage one's search.")
    noise_after_stage_one: float | None = Field(default=None, description="Centres the forget rate's search.")
