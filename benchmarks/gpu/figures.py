"""The results file: for each part, its state, and each figure beside its target."""

import operator
from typing import Literal

from pydantic import BaseModel, Field, computed_field

from coteach.core.files import Stored

COMPARISONS = {">=": operator.ge, "<=": operator.le, "==": operator.eq}
Target = tuple[Literal[">=", "<=", "=="], float | bool]


class Figure(BaseModel):
    value: bool | int | float | str
    target: Target | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def met(self) -> bool | None:
        return COMPARISONS[self.target[0]](self.value, self.target[1]) if self.target else None


Figures = dict[str, Figure]


class Outcome(Stored):
    format: int = 1
    state: Literal["finished", "unfinished", "failed"]
    """An unfinished part continues when it is run again."""
    seconds: float = 0
    """Of all its turns."""
    figures: Figures = Field(default={})
    error: str | None = None


class Results(Stored):
    format: int = 1
    rehearsal: bool
    """Its figures only show that the code runs."""
    machine: dict[str, str]
    parts: dict[str, Outcome] = Field(default={})
