"""`coteach run`, `coteach audit`, `coteach grid` and `coteach check`."""

import json
import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from coteach.api.options import as_overrides
from coteach.core.errors import RunError
from orchestrator.cli.common import ImageColumn, Json, TrackingUri, exit_statuses, option
from orchestrator.execution.budget import Budget
from search_spaces.presets import PAPER, PRESETS

if TYPE_CHECKING:
    from orchestrator.config.schema import Config

ConfigFile = Annotated[Path | None, typer.Argument(metavar="CONFIG.yaml", help="Options override it.")]
# These are lists so that a second path is refused, and does not replace the first.
Train = Annotated[
    list[str] | None,
    option(
        "Unreliable labels: class folders, a table, or a dataset's root. Also s3://, gs:// or az://.", "PATH"
    ),
]
Val = Annotated[list[str] | None, option("Trusted images, for every choice. Default: hold some out.", "PATH")]
Test = Annotated[list[str] | None, option("Trusted images, scored once at the end.", "PATH")]
LabelColumn = Annotated[
    str | None, option("The training table's column of labels. Default: a usual name.", "NAME")
]
GroupColumn = Annotated[
    str | None, option("The tables' column of patients, scenes or the like. A group is never split.", "NAME")
]
OWN_PRESETS = ", ".join(name for name in PRESETS if not name.startswith(PAPER))
Preset = Annotated[
    str | None,
    option(f"{OWN_PRESETS} or {PAPER}*. A run's default: balanced with a GPU, else quick.", "PRESET"),
]
Name = Annotated[str | None, option("Names the MLflow experiment and the registered model.", "TEXT")]
Backbone = Annotated[
    str | None,
    option(
        "Built in, timm/NAME, torchvision/NAME, module:function, or a Hugging Face name or folder. "
        "Default for photographs: facebook/dinov2-small.",
        "NAME",
    ),
]
Pretrained = Annotated[
    bool | None,
    typer.Option(
        "--pretrained/--no-pretrained", show_default=False, help="Fine-tune the backbone's trained weights."
    ),
]
Frozen = Annotated[
    bool | None,
    typer.Option(
        "--frozen/--no-frozen", show_default=False, help="Train only a head on a pretrained backbone."
    ),
]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Any config field. Repeatable.")
]
Corrections = Annotated[
    list[str] | None, option("Reviewed labels, as the report saves them. Repeatable.", "FILE")
]


def run(
    context: typer.Context,
    config_file: ConfigFile = None,
    train: Train = None,
    val: Val = None,
    test: Test = None,
    label_column: LabelColumn = None,
    image_column: ImageColumn = None,
    group_column: GroupColumn = None,
    preset: Preset = None,
    backbone: Backbone = None,
    pretrained: Pretrained = None,
    frozen: Frozen = None,
    name: Name = None,
    out: Annotated[
        str | None, option("A folder or a cloud's URI. Default: in ~/coteach/runs.", "DIR")
    ] = None,
    tracking_uri: TrackingUri = None,
    seed: Annotated[int | None, option("Seeds the search and training. Default: 0.", "N")] = None,
    time_budget: Annotated[str | None, option("Fit this command into 90s, 30m or 1h30m.", "TIME")] = None,
    assignments: Assignments = None,
    pre_clean: Annotated[
        list[str] | None,
        option("Start from another model's predictions: a table, or an MLflow URI.", "SOURCE"),
    ] = None,
    metric: Annotated[
        str | None, option("accuracy (the default), balanced_accuracy or macro_f1.", "NAME")
    ] = None,
    corrections: Corrections = None,
    start_from: Annotated[
        str | None,
        typer.Option(
            "--from", metavar="FOLDER", help="Start from this run's settings, reviews and networks."
        ),
    ] = None,
) -> None:
    """Search, train and register a classifier. With no data, run the built-in demo."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # `ray job stop` and Slurm send it.
    with exit_statuses("Stopped. The same command again continues the run."):
        config = _load_config(config_file, context.params, assignments)
        budget = Budget(config.time_budget)  # Before the imports, which take seconds.

        from orchestrator.pipeline import run_pipeline

        run_pipeline(config, budget=budget)


def audit(
    context: typer.Context,
    config_file: ConfigFile = None,
    train: Train = None,
    val: Val = None,
    test: Test = None,
    label_column: LabelColumn = None,
    image_column: ImageColumn = None,
    group_column: GroupColumn = None,
    preset: Preset = None,
    backbone: Backbone = None,
    pretrained: Pretrained = None,
    frozen: Frozen = None,
    out: Annotated[
        str | None, option("A folder or a cloud's URI. Default: in ~/coteach/audits.", "DIR")
    ] = None,
    assignments: Assignments = None,
    corrections: Corrections = None,
) -> None:
    """Find wrong labels, images of no class and copies. A later run reuses its work."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with exit_statuses("Stopped. The same command again continues the audit.", "The audit failed"):
        config = _load_config(config_file, context.params, assignments, default_preset="quick")

        from coteach.core.terminal import Terminal
        from orchestrator.auditing import audit_data

        audit_data(config, Terminal(), is_untrained=pretrained is False)


def grid(
    context: typer.Context,
    vary: Annotated[list[str], option("A config field and its values. Repeatable.", "KEY=A,B,C")],
    config_file: ConfigFile = None,
    seeds: Annotated[int, option("Runs of each combination. Default: 3.", "N", least=1)] = 3,
    train: Train = None,
    val: Val = None,
    test: Test = None,
    label_column: LabelColumn = None,
    image_column: ImageColumn = None,
    group_column: GroupColumn = None,
    preset: Preset = None,
    backbone: Backbone = None,
    pretrained: Pretrained = None,
    frozen: Frozen = None,
    name: Name = None,
    out: Annotated[str | None, option("For the runs' folders. Default: ~/coteach/runs.", "DIR")] = None,
    tracking_uri: TrackingUri = None,
    assignments: Assignments = None,
    json_output: Json = False,
) -> None:
    """Run every combination of some settings with several seeds, and print their means and deviations."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with exit_statuses("Stopped. The same command again continues the grid."):
        from coteach.core.terminal import Terminal
        from orchestrator.grid import parse_axis, plan_grid, run_grid, show_grid

        axes, terminal = list(map(parse_axis, vary)), Terminal(stderr=json_output)
        cells = run_grid(
            plan_grid(config_file, _overrides(context.params, assignments), axes, seeds), terminal
        )
        if json_output:
            print(json.dumps([cell.model_dump(mode="json") for cell in cells], indent=1))
        else:
            show_grid(cells, terminal)
        if not any(cell.runs for cell in cells):
            raise RunError("no run of the grid gave a model.")


def check(
    context: typer.Context,
    config_file: ConfigFile = None,
    train: Train = None,
    val: Val = None,
    test: Test = None,
    label_column: LabelColumn = None,
    image_column: ImageColumn = None,
    group_column: GroupColumn = None,
    preset: Preset = None,
    backbone: Backbone = None,
    pretrained: Pretrained = None,
    frozen: Frozen = None,
    assignments: Assignments = None,
    json_output: Annotated[
        bool, typer.Option("--json", help="Print JSON, with every skipped image.")
    ] = False,
    corrections: Corrections = None,
    contact_sheet: Annotated[
        str | None, option("Write a page of each class's images, as the network will see them.", "FILE.html")
    ] = None,
) -> None:
    """Read every image as a run would, and report the classes, counts and faults. Starts no Ray."""
    with exit_statuses("Stopped."):
        config = _load_config(config_file, context.params, assignments, default_preset="quick")

        from coteach.core.terminal import Terminal
        from orchestrator.check import check_data

        report = check_data(config, Terminal(stderr=json_output), contact_sheet)
    if json_output:
        print(json.dumps(report, indent=1))


def _load_config(
    file: Path | None,
    options: dict[str, Any],
    assignments: list[str] | None,
    default_preset: str | None = None,
) -> "Config":
    from orchestrator.config.loading import load_config

    return load_config(file, _overrides(options, assignments), default_preset)


def _overrides(options: dict[str, Any], assignments: list[str] | None) -> list[tuple[str, Any]]:
    from orchestrator.config.loading import parse_assignment

    return as_overrides(options) + list(map(parse_assignment, assignments or []))
