"""A search space: dimensions with names of their own, and any others by the dotted key of what they set."""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

from optuna import Trial
from pydantic import BaseModel, ValidationError

from coteach.core.settings import Tree, as_choices, unflatten
from search_spaces.ranges import Range, nearest, suggest

Params = dict[str, Any]
"""One trial's values, by dimension. A value that is itself a list or a mapping is JSON text."""


class SearchSpace(BaseModel, extra="allow", frozen=True, allow_inf_nan=False):
    """A further dimension is a value, a list of choices, or a range with `low`, `high` and perhaps `log`."""

    @property
    def further(self) -> dict[str, Any]:
        """The dimensions that are no field of this class, by dotted key."""
        return dict(_dimensions(self.model_extra or {}))

    def with_types(self, convert: Callable[[str, Any], Any]) -> Self:
        """`convert` gives a value the type of the setting with a dotted key, and refuses a wrong one."""
        typed: dict[str, Any] = {}
        for key, dimension in self.further.items():
            if isinstance(dimension, dict):
                checked = _checked_range(key, dimension)
                ends = {end: convert(key, dimension[end]) for end in ("low", "high")}
                if not all(type(end) in (int, float) for end in ends.values()):
                    raise ValueError(f"{key} is no number, so it needs a list of choices")
                typed[key] = ends | {"log": checked.log}
            elif not (choices := as_choices(dimension)):
                raise ValueError(f"{key} needs at least one choice")
            else:
                typed[key] = [convert(key, choice) for choice in choices]
        return self.model_copy(update=unflatten(typed))

    def choices(self, key: str) -> list[Any]:
        """As a trial's `Params` hold them. Of a range, its two ends."""
        dimension = self.further[key]
        choices = [dimension["low"], dimension["high"]] if isinstance(dimension, dict) else dimension
        return [json.dumps(x) if isinstance(x, dict | list) else x for x in choices]

    def _suggest_further(self, trial: Trial) -> Params:
        params: Params = {}
        for key, dimension in self.further.items():
            if isinstance(dimension, dict):
                draw: Any = trial.suggest_int if isinstance(dimension["low"], int) else trial.suggest_float
                params[key] = draw(key, **dimension)
            else:
                params[key] = trial.suggest_categorical(key, self.choices(key))
        return params

    def _suggest(self, trial: Trial, *names: str) -> Params:
        return {name: suggest(trial, name, getattr(self, name)) for name in names}

    def _with_choices_in_turn(self, points: Sequence[Params]) -> list[Params]:
        """The first trial takes the first choice of each further dimension, and so on."""
        listed = {key: self.choices(key) for key, x in self.further.items() if not isinstance(x, dict)}
        count = max([len(points), *map(len, listed.values())])
        return [
            points[n % len(points)] | {key: choices[n % len(choices)] for key, choices in listed.items()}
            for n in range(count if points else 0)
        ]

    def _move_inside(self, points: Sequence[Params]) -> list[Params]:
        """The nearest allowed points, without repeats."""
        inside: list[Params] = []
        for point in points:
            moved = {k: v if isinstance(v, str) else nearest(getattr(self, k), v) for k, v in point.items()}
            if moved not in inside:
                inside.append(moved)
        return inside


def as_settings(params: Params) -> Tree:
    """The nested settings that a trial's values stand for."""
    return unflatten(
        {key: json.loads(x) if str(x).startswith(("[", "{")) else x for key, x in params.items()}
    )


def _checked_range(key: str, dimension: Tree) -> Range:
    try:
        return Range.model_validate(dimension)
    except ValidationError as error:
        problem = error.errors()[0]
        raise ValueError(f"{'.'.join([key, *map(str, problem['loc'])])}: {problem['msg']}") from None


def _dimensions(tree: Tree, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, dict) and not value.keys() & {"low", "high"}:
            yield from _dimensions(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
