"""The tables of docs/configuration.md, from the config's types and the presets.

python docs/reference.py docs/configuration.md
"""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel

from coteach.core.settings import flatten, validated
from orchestrator.config.loading import preset_layers
from orchestrator.config.schema import Config
from search_spaces.presets import PAPER, PRESETS
from search_spaces.ranges import Range

MARK = "<!-- The rest is generated: python docs/reference.py docs/configuration.md -->"


def regenerated(page: str) -> str:
    settings = list(_settings(Config()))
    spaces = [row for row in settings if ".space." in row[0]]
    parts = [
        "## Presets",
        "This is what each preset trains, as trials × epochs. The `paper-*` presets add a warm-up.",
        _table(
            (
                "Preset",
                "Backbone",
                "Batch",
                "Stage one",
                "Stage two",
                "Relabel rounds",
                "Audit",
                "Most steps an epoch",
            ),
            _presets(),
        ),
        "## Search spaces",
        "The two stages search these dimensions by default. [Method](method.md#stage-one) explains them.",
        _table(("Key", "Default", "Meaning"), spaces),
        "## Settings",
        "Each table is one section of the config. A preset may change these defaults.",
    ]
    for section in dict.fromkeys(map(_section, (key for key, *_ in settings))):
        rows = [row for row in settings if _section(row[0]) == section and row not in spaces]
        parts += [f"### {section}"] * bool(section) + [_table(("Key", "Default", "Meaning"), rows)]
    return "\n\n".join([page.partition(MARK)[0] + MARK, *parts]) + "\n"


def _section(key: str) -> str:
    return key.strip("`").partition(".")[0] if "." in key else ""


def _settings(model: BaseModel, prefix: str = "") -> Iterator[tuple[str, str, str]]:
    for name, field in type(model).model_fields.items():
        value = getattr(model, name)
        if isinstance(value, BaseModel) and not isinstance(value, Range):
            yield from _settings(value, f"{prefix}{name}.")
            continue
        if not field.description:
            raise ValueError(f"{prefix}{name} has no description.")
        choices = ", ".join(f"`{choice}`" for choice in _choices(field.annotation))
        yield (
            f"`{prefix}{name}`",
            _shown(value),
            field.description + (f" Choices: {choices}." if choices and choices != "`auto`" else ""),
        )


def _choices(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    found = [choice for part in get_args(annotation) for choice in _choices(part)]
    return [*found, "true", "false"] if found and bool in get_args(annotation) else found


def _shown(value: Any) -> str:
    if isinstance(value, Range):
        return f"{value.low:g} to {value.high:g}" + ", log" * value.log
    if isinstance(value, tuple):
        return ", ".join(map(_shown, value))
    if isinstance(value, float):
        return f"{value:g}"
    return "" if value is None else f"`{value}`" if isinstance(value, str) else json.dumps(value)


def _presets() -> Iterator[Sequence[str]]:
    for name in sorted(PRESETS, key=lambda name: name.startswith(PAPER)):
        of = dict(flatten(validated(Config, preset_layers(PRESETS[name])).model_dump()))
        one, two, relabel = (
            f"{of[f'{s}.trials']} × {of[f'{s}.epochs']}" for s in ("stage_one", "stage_two", "relabel")
        )
        yield (
            f"`{name}`",
            f"`{of['backbone.name']}`",
            str(of["training.batch_size"]),
            one,
            two,
            f"{of['relabel.rounds']} of {relabel}" if of["relabel.rounds"] else "",
            f"{of['audit.folds']} × {of['audit.epochs']}" if of["audit.folds"] else "",
            _shown(of["training.max_steps_per_epoch"]),
        )


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


if __name__ == "__main__":
    file = Path(sys.argv[1])
    file.write_text(regenerated(file.read_text("utf-8")), "utf-8")
