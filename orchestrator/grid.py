"""`coteach grid`: one run for each combination of settings and each seed, and their means."""

import hashlib
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from coteach.auditing import locations
from coteach.core.errors import InputError, NoModelError
from coteach.core.storage import Location
from coteach.core.terminal import Terminal, aligned
from coteach.runs.steps import BASELINE, FINAL, RESULT_TITLES, STAGE_ONE, STAGE_TWO
from coteach.runs.stored_run import open_run
from coteach.runs.summary import Summary
from orchestrator.config.loading import load_config, parse_assignment
from orchestrator.config.schema import Config

Axis = tuple[str, list[Any]]
HEADINGS = {
    BASELINE: "Baseline",
    f"{STAGE_ONE}.kept": "k*",
    STAGE_ONE: "Stage one",
    f"{STAGE_TWO}.kept": "k*",
    STAGE_TWO: "Stage two",
    FINAL: "Final",
}


class Spread(BaseModel):
    mean: float
    deviation: float | None
    """The sample's. None for one run."""
    values: list[float]

    @classmethod
    def of(cls, values: list[float]) -> "Spread":
        deviation = statistics.stdev(values) if len(values) > 1 else None
        return cls(mean=statistics.mean(values), deviation=deviation, values=values)

    def text(self, scale: float = 100) -> str:
        return f"{scale * self.mean:.1f}" + (
            "" if self.deviation is None else f" ± {scale * self.deviation:.1f}"
        )


class Cell(BaseModel):
    settings: dict[str, Any]
    score: str | None = None
    """Its name in a summary, such as `test_accuracy`."""
    results: dict[str, Spread] = {}
    """By step. `STEP.kept` is k*, as the mean of the best trial's members."""
    runs: list[str] = []
    failures: list[str] = []


def parse_axis(text: str) -> Axis:
    key, _, values = text.partition("=")
    if not (key.strip() and values.strip()):
        raise InputError(f"--vary needs dotted.key=A,B,C, but got {text!r}.")
    key, parsed = parse_assignment(
        f"{key}=[{values.removeprefix('[').removesuffix(']') if values.count('[') == 1 else values}]"
    )
    if key.partition(".")[0] in ("seed", "out", "speed", "resources"):
        reason = "use --seeds" if key == "seed" else "runs that differ only in it are the same run"
        raise InputError(f"{key} cannot be varied: {reason}.")
    if len(set(map(repr, parsed))) < len(parsed):
        raise InputError(f"The values of --vary {text} must differ.")
    return key, parsed


def plan_grid(
    file: Path | None, overrides: list[tuple[str, Any]], axes: Sequence[Axis], seeds: int
) -> list[tuple[Cell, list[Config]]]:
    """Every config is checked here, before the first run."""
    keys = [key for key, _ in axes]
    if len(set(keys)) < len(keys):
        raise InputError("Give each setting one --vary, with all of its values.")
    cells = [Cell(settings=dict(zip(keys, values, strict=True))) for values in product(*(v for _, v in axes))]
    is_named = "name" in [*dict(overrides), *keys]  # A config file's name can be that of a model in use.
    configs = [load_config(file, [*overrides, *cell.settings.items()]) for cell in cells]
    return [(c, list(_configs(config, c, seeds, is_named))) for c, config in zip(cells, configs, strict=True)]


def run_grid(plan: Sequence[tuple[Cell, Sequence[Config]]], terminal: Terminal) -> list[Cell]:
    """A run that gives no model stops no other."""
    from orchestrator.pipeline import run_pipeline

    finished: list[Location] = []
    for cell, configs in plan:
        found = defaultdict[str, list[float]](list)
        for config in configs:
            terminal.say(f"\nGrid: {_describe(cell)}, seed {config.seed}", style="bold")
            try:
                summary = run_pipeline(config, terminal, earlier=finished)
            except (NoModelError, InputError) as error:
                if isinstance(error, InputError) and not finished:  # Then every run may have it.
                    raise
                cell.failures.append(f"seed {config.seed}: {error}")
                continue
            assert summary.out
            finished.append(summary.out)
            cell.runs.append(str(summary.out))
            cell.score = f"{'test' if summary.counts['test'] else 'val'}_{summary.metric}"
            cell.failures += [
                f"seed {config.seed}: {RESULT_TITLES[step]} gave no model"
                for step, result in summary.results.items()
                if step in HEADINGS and not result.trials
            ]
            for name, value in _figures(summary, cell.score):
                found[name].append(value)
        cell.results = {name: Spread.of(values) for name, values in found.items()}
    return [cell for cell, _ in plan]


def show_grid(cells: Sequence[Cell], terminal: Terminal) -> None:
    rows = [[*(key.rpartition(".")[2] for key in cells[0].settings), *HEADINGS.values()]]
    for cell in cells:
        figures = (
            cell.results[name].text(1 if name.endswith("kept") else 100) if name in cell.results else "-"
            for name in HEADINGS
        )
        rows.append([*map(str, cell.settings.values()), *figures])
    terminal.say(f"\n{aligned(rows)}\n")
    scores = " or ".join(dict.fromkeys(cell.score.replace("_", " ") for cell in cells if cell.score))
    terminal.say(
        f"Mean ± deviation over seeds, of the {scores or 'score'} in percent and of the kept features."
    )
    for cell in cells:
        for failure in cell.failures:
            terminal.warn(f"Left out of {_describe(cell)}: {failure}")


def _configs(config: Config, cell: Cell, seeds: int, is_named: bool) -> Iterator[Config]:
    """One config for each seed. They get a name of their own, so that no ablation becomes a champion."""
    name = config.name if is_named else f"{locations.model_name(config)[:59]}-grid"
    digest = hashlib.sha256(repr(sorted(cell.settings.items())).encode()).hexdigest()[:10]
    for seed in range(config.seed, config.seed + seeds):
        out = config.out and config.out / f"{digest}-seed-{seed}"
        yield config.changed({"name": name, "seed": seed, "out": out and str(out)}).without_extending()


def _figures(summary: Summary, score: str) -> Iterator[tuple[str, float]]:
    records = {r.id: r for records in open_run(str(summary.out)).trials.values() for r in records}
    for step, result in summary.results.items():
        if result.trials:
            yield step, getattr(result, score)
            if f"{step}.kept" in HEADINGS:
                yield f"{step}.kept", statistics.mean(records[result.trials[0]].best.kept_features)


def _describe(cell: Cell) -> str:
    return ", ".join(f"{key}={value}" for key, value in cell.settings.items())
