"""What one number may be in a search: a range, a list of choices, or a fixed value."""

from typing import Annotated, Self

from optuna import Trial
from pydantic import BaseModel, BeforeValidator, Discriminator, Field, Tag, model_validator

from coteach.core.settings import as_choices


class Range(BaseModel, extra="forbid", frozen=True, allow_inf_nan=False):
    low: float
    high: float
    log: bool = Field(default=False, description="Search on a logarithmic scale.")

    @model_validator(mode="after")
    def _is_ordered(self) -> Self:
        if self.low > self.high:
            raise ValueError(f"low ({self.low:g}) is above high ({self.high:g})")
        if self.log and self.low <= 0:
            raise ValueError("a logarithmic range needs low above 0")
        return self


# Validation errors name the branch of a union. Messages leave out the names that are in brackets.
_RANGE, _CHOICES = "(range)", "(choices)"

Dimension = Annotated[
    Annotated[Range, Tag(_RANGE)]
    | Annotated[tuple[float, ...], Field(min_length=1), BeforeValidator(as_choices), Tag(_CHOICES)],
    Discriminator(lambda value: _RANGE if isinstance(value, dict | Range) else _CHOICES),
]


def bounds(dimension: Dimension) -> tuple[float, float]:
    if isinstance(dimension, Range):
        return dimension.low, dimension.high
    return min(dimension), max(dimension)


def nearest(dimension: Dimension, value: float) -> float:
    """The allowed value that is closest to `value`."""
    if isinstance(dimension, Range):
        return min(max(value, dimension.low), dimension.high)
    return min(dimension, key=lambda choice: abs(choice - value))


def suggest(trial: Trial, name: str, dimension: Dimension) -> float:
    if isinstance(dimension, Range):
        return trial.suggest_float(name, dimension.low, dimension.high, log=dimension.log)
    return trial.suggest_categorical(name, dimension)
