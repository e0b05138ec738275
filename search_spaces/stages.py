"""The search spaces of stage one and stage two, and the points that each search starts from."""

import warnings
from collections.abc import Sequence
from itertools import cycle
from typing import Annotated, Self

from optuna import Trial
from optuna.trial import FixedTrial
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from coteach.core.settings import as_choices
from coteach.networks.specs import Compression
from search_spaces.problem import Problem
from search_spaces.ranges import Dimension, Range, bounds, nearest
from search_spaces.space import Params, SearchSpace, as_settings

_PAPER = {"t1": 1, "t2": 1, "mixup_alpha": 1, "learning_rate": 0.1}
STAGE_ONE_STARTS: tuple[Params, ...] = (
    # The compression paper's two CIFAR-10 recipes.
    _PAPER | {"compression": "nested", "sigma": 50},
    _PAPER | {"compression": "dropout", "p": 0.5},
    # Both papers' ideas together. The two-temperature paper gives no values, so these are ours.
    _PAPER | {"compression": "nested", "sigma": 100, "t1": 0.3, "t2": 1.2, "mixup_alpha": 0},
    _PAPER | {"compression": "none", "t1": 0.3, "t2": 1.3, "mixup_alpha": 0, "learning_rate": 0.15},
)
# Zero shows whether forgetting helps at all. 0.2 and 0.5 are the paper's rates for real label noise.
STAGE_TWO_FORGET_RATES = (0.2, 0.0, 0.5)
STAGE_TWO_LEARNING_RATE = 4e-3
# With an estimate of the noise: how far from it the search starts, and how far it may go.
OFFSETS_FROM_NOISE, REACH_FROM_NOISE = (0, 0.1, -0.1), 0.15


def _within(interval: str) -> AfterValidator:
    """Refuse a dimension that leaves an interval, which is written as in mathematics: "(0, 1]"."""
    least, most = map(float, interval[1:-1].split(","))

    def check(dimension: Dimension) -> Dimension:
        low, high = bounds(dimension)
        touches_open_end = (interval[0] == "(" and low == least) or (interval[-1] == ")" and high == most)
        if low < least or high > most or touches_open_end:
            raise ValueError(f"every value must lie in {interval}")
        return dimension

    return AfterValidator(check)


class StageOneSpace(SearchSpace):
    """σ is searched only with Nested Dropout, p only with Dropout, and t1 and t2 only with our own loss."""

    compression: Annotated[tuple[Compression, ...], Field(min_length=1), BeforeValidator(as_choices)] = Field(
        default=("nested", "dropout", "none"),
        description="The mask below the head.",
    )
    sigma: Annotated[Dimension, _within("(0, inf)")] = Field(
        default=Range(low=15, high=250, log=True), description="Nested Dropout's σ. Only with `nested`."
    )
    p: Annotated[Dimension, _within("[0, 1)")] = Field(
        default=Range(low=0.1, high=0.6), description="Dropout's rate. Only with `dropout`."
    )
    t1: Annotated[Dimension, _within("(0, 4]")] = Field(
        default=Range(low=0.1, high=1), description="Below 1, it bounds the loss. No t1 may exceed any t2."
    )
    t2: Annotated[Dimension, _within("[1, 4]")] = Field(
        default=Range(low=1, high=1.5), description="Above 1, it makes the tail heavy."
    )
    mixup_alpha: Annotated[Dimension, _within("[0, inf)")] = Field(
        default=(0.0, 0.4, 1.0), description="0 turns Mixup off."
    )
    learning_rate: Annotated[Dimension, _within("(0, inf)")] = Field(
        default=Range(low=0.03, high=0.4, log=True), description="The peak learning rate."
    )

    @model_validator(mode="after")
    def _t1_is_at_most_t2(self) -> Self:
        (_, t1), (t2, _) = bounds(self.t1), bounds(self.t2)
        if t1 > t2:
            raise ValueError(f"t1 must not exceed t2, but t1 can be {t1:g} while t2 is {t2:g}")
        return self

    def suggest(self, trial: Trial) -> Params:
        compression = trial.suggest_categorical("compression", self.compression)
        strength = {"nested": ["sigma"], "dropout": ["p"], "none": []}[compression]
        further = self._suggest_further(trial)
        temperatures = [] if as_settings(further).get("loss", {}).get("function") else ["t1", "t2"]
        own = self._suggest(trial, *strength, *temperatures, "mixup_alpha", "learning_rate")
        return {"compression": compression} | own | further

    def holds(self, params: Params) -> bool:
        """Whether this space could have given a trial these values."""
        try:
            with warnings.catch_warnings(action="error"):  # Optuna only warns of a number outside its range.
                self.suggest(FixedTrial(params))  # type: ignore[arg-type]
        except (ValueError, UserWarning):
            return False
        return True

    def around(self, problem: Problem) -> Self:
        """With the default ranges narrowed to the part that suits the problem. Others stay as they are."""
        wanted = {
            "sigma": (problem.sigma / 2, min(problem.features, 2.5 * problem.sigma)),
            "p": (problem.p - 0.2, problem.p + 0.1),
            "t1": (problem.t1 - 0.2, problem.t1 + 0.4),
            "t2": (1, problem.t2 + 0.1),
            "learning_rate": (problem.learning_rate / 2.5, 2 * problem.learning_rate),
        }
        narrowed = {
            name: _narrowed(given, *ends)
            for name, ends in wanted.items()
            if (given := getattr(self, name)) == type(self).model_fields[name].default
        }
        return self.model_copy(update=narrowed)

    def starting_points(self, problem: Problem | None = None) -> list[Params]:
        points = STAGE_ONE_STARTS if problem is None else _starts_for(problem)
        inside = self._move_inside([p for p in points if p["compression"] in self.compression])
        return self._with_choices_in_turn(inside)


def _starts_for(problem: Problem) -> list[Params]:
    """Each kind of compression once. The last has milder temperatures, in case the noise was overrated."""
    shared = {name: getattr(problem, name) for name in ("t1", "t2", "mixup_alpha", "learning_rate")}
    milder = {"t1": round((1 + problem.t1) / 2, 2), "t2": 1, "mixup_alpha": 2.5 * problem.mixup_alpha}
    return [
        shared | {"compression": "dropout", "p": problem.p},
        shared | {"compression": "nested", "sigma": problem.sigma},
        shared | {"compression": "none"} | milder,
    ]


def _narrowed(given: Range, low: float, high: float) -> Range:
    return Range(low=nearest(given, round(low, 6)), high=nearest(given, round(high, 6)), log=given.log)


class StageTwoSpace(SearchSpace):
    """`pairs` names the pairs of checkpoints that a trial may start from, the most promising first."""

    forget_rate: Annotated[Dimension, _within("[0, 1)")] = Field(
        default=Range(low=0, high=0.9), description="λ: the share of each batch that is left out."
    )
    learning_rate: Annotated[Dimension, _within("(0, inf)")] = Field(
        default=Range(low=5e-4, high=1.5e-2, log=True), description="The peak learning rate."
    )

    def suggest(self, trial: Trial, pairs: Sequence[str]) -> Params:
        pair = trial.suggest_categorical("pair", pairs)
        return {"pair": pair} | self._suggest(trial, *type(self).model_fields) | self._suggest_further(trial)

    def around(self, noise_rate: float) -> Self:
        """With a range of forget rates narrowed to the part near this rate. Choices stay as they are."""
        if not isinstance(rates := self.forget_rate, Range):
            return self
        centre = nearest(rates, noise_rate)
        narrowed = _narrowed(rates, centre - REACH_FROM_NOISE, centre + REACH_FROM_NOISE)
        return self.model_copy(update={"forget_rate": narrowed})

    def starting_points(
        self, pairs: Sequence[str], noise_rate: float | None = None, tries_bold: bool = False
    ) -> list[Params]:
        """If it `tries_bold`, the second has the highest learning rate.

        Later ones take the next pairs, unless their forget rates are far apart, and so to be compared.
        """
        pairs = pairs if isinstance(self.forget_rate, Range) and noise_rate is not None else pairs[:1]
        rates = STAGE_TWO_FORGET_RATES if noise_rate is None else [noise_rate + x for x in OFFSETS_FROM_NOISE]
        first, *others = (
            {"pair": pair, "learning_rate": STAGE_TWO_LEARNING_RATE, "forget_rate": rate}
            for pair, rate in zip(cycle(pairs), rates)
        )
        bold = first | {"learning_rate": bounds(self.learning_rate)[1]}
        return self._move_inside([first, *[bold] * tries_bold, *others])
