"""Typed settings, and the dotted keys by which users name them: `data.fit` is `{"data": {"fit": ...}}`."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from functools import reduce
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, Field, ValidationError

from coteach.core.errors import InputError

MAX_LEVELS, MAX_PROBLEMS_SHOWN = 32, 20

Tree = dict[str, Any]
Share = Annotated[float, Field(ge=0, le=1)]
AnySpec = TypeVar("AnySpec", bound="Spec")


class Spec(BaseModel, extra="forbid", frozen=True, allow_inf_nan=False):
    """Immutable, and checked on construction."""

    def changed(self, values: Mapping[str, Any]) -> Self:
        """With these values, by dotted key."""
        return validated(type(self), [self.model_dump(mode="json"), unflatten(values)])

    def by_key(self) -> dict[str, Any]:
        """Every value as JSON has it, by dotted key."""
        return dict(flatten(self.model_dump(mode="json")))


def validated(kind: type[AnySpec], layers: Iterable[Tree], prefix: str = "") -> AnySpec:
    """The layers over the defaults, of which later ones win. Messages put `prefix` before each key."""
    defaults = kind().model_dump()
    try:
        return kind.model_validate(reduce(merge, layers, defaults))
    except ValidationError as error:
        problems = [_explain(problem, defaults, prefix) for problem in error.errors()[:MAX_PROBLEMS_SHOWN]]
        if more := error.error_count() - len(problems):
            problems.append(f"and {more:,} more")
        raise InputError("\n  ".join(["The config is not valid:", *problems])) from None


def as_choices(value: Any) -> Any:
    """A single value is a list of one."""
    return value if isinstance(value, list | tuple) else [value]


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each leaf of a nested mapping, under its dotted key."""
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def unflatten(values: Mapping[str, Any]) -> Tree:
    return reduce(merge, (nest(key, value) for key, value in values.items()), {})


def nest(dotted_key: str, value: Any) -> Tree:
    if dotted_key.count(".") >= MAX_LEVELS:
        raise InputError(f"The key {dotted_key} is nested deeper than the limit of {MAX_LEVELS} levels.")
    key, _, rest = dotted_key.partition(".")
    return {key: nest(rest, value) if rest else value}


def merge(under: Tree, over: Tree) -> Tree:
    merged = dict(under)
    for key, value in over.items():
        both_are_trees = isinstance(value, dict) and isinstance(under.get(key), dict)
        merged[key] = merge(under[key], value) if both_are_trees else value
    return merged


def with_parents(dotted_key: str) -> list[str]:
    parts = dotted_key.split(".")
    return [".".join(parts[:length]) for length in range(1, len(parts) + 1)]


def _explain(problem: Mapping[str, Any], defaults: Tree, prefix: str) -> str:
    if isinstance(cause := problem.get("ctx", {}).get("error"), InputError):  # From a nested `validated`.
        return str(cause).partition("\n  ")[2]
    parts = [str(part) for part in problem["loc"] if str(part)[:1] != "("]  # "(range)" is a union's branch.
    key = ".".join(parts)
    if problem["type"] == "extra_forbidden":
        known = {name for leaf, _ in flatten(defaults) for name in with_parents(leaf)}
        guesses = [name for name in sorted(known) if name.split(".")[-1] == parts[-1]]
        guesses = guesses or difflib.get_close_matches(key[:200], known, n=1)
        hint = f" (did you mean {' or '.join(prefix + guess for guess in guesses)}?)" * bool(guesses)
        return f"{prefix}{key}: unknown key{hint}"
    message = problem["msg"].removeprefix("Value error, ")
    is_shown = not isinstance(problem["input"], dict) and "://" not in str(problem["input"])  # No passwords.
    return f"{prefix}{key}: {message}" + (f" (got {problem['input']})" if is_shown else "")
