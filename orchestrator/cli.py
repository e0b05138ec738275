"""The `coteach` command. Heavy imports wait until a command needs them, so that `--help` is quick."""

import json
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from orchestrator.budget import Budget
from orchestrator.errors import InputError, RunError, storage_advice
from search_spaces.presets import PRESETS

if TYPE_CHECKING:
    from orchestrator.config import Config

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def coteach() -> None:
    """Train image classifiers on unreliable labels."""


def _option(help: str, metavar: str) -> typer.models.OptionInfo:
    return typer.Option(help=help, metavar=metavar, show_default=False)


ConfigFile = Annotated[Path | None, typer.Argument(metavar="CONFIG.yaml", help="Options override it.")]
Train = Annotated[
    str | None, _option("Unreliable labels: class folders, a table, or a dataset's root. Also s3://.", "PATH")
]
Val = Annotated[str | None, _option("Trusted images, for every choice. Default: hold some out.", "PATH")]
Test = Annotated[str | None, _option("Trusted images, scored once at the end.", "PATH")]
LabelColumn = Annotated[str | None, _option("Of the training table. Default: a usual name.", "NAME")]
ImageColumn = Annotated[str | None, _option("Of the tables. Default: a usual name.", "NAME")]
Preset = Annotated[
    str | None, _option(f"{', '.join(PRESETS)}. A run's default: balanced with a GPU, else quick.", "PRESET")
]
Backbone = Annotated[str | None, _option("Built in, timm/NAME, torchvision/NAME or module:function.", "NAME")]
Pretrained = Annotated[bool, typer.Option("--pretrained", help="Fine-tune the backbone's trained weights.")]
Frozen = Annotated[bool, typer.Option("--frozen", help="Train only a head on a pretrained backbone.")]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Any config field. Repeatable.")
]

CONFIG_KEYS = {
    **{name: f"data.{name}" for name in ("train", "val", "test", "label_column", "image_column")},
    **{name: f"backbone.{name}" for name in ("pretrained", "frozen")},
    **{name: name for name in ("preset", "backbone", "name", "out", "tracking_uri", "seed", "time_budget")},
    "pre_clean": "pre_cleaning.source",
    "metric": "metric",
}


@app.command()
def run(
    context: typer.Context,
    config_file: ConfigFile = None,
    train: Train = None,
    val: Val = None,
    test: Test = None,
    label_column: LabelColumn = None,
    image_column: ImageColumn = None,
    preset: Preset = None,
    backbone: Backbone = None,
    pretrained: Pretrained = False,
    frozen: Frozen = False,
    name: Annotated[str | None, _option("Of the MLflow experiment and the registered model.", "TEXT")] = None,
    out: Annotated[str | None, _option("A folder or s3:// URI. Default: in ~/coteach/runs.", "DIR")] = None,
    tracking_uri: Annotated[str | None, _option("MLflow. Default: SQLite in ~/coteach.", "URI")] = None,
    seed: Annotated[int | None, _option("Of the search and of training. Default: 0.", "N")] = None,
    time_budget: Annotated[str | None, _option("Fit this command into 90s, 30m or 1h30m.", "TIME")] = None,
    assignments: Assignments = None,
    pre_clean: Annotated[
        str | None, _option("Start from another model's predictions: a table, or an MLflow URI.", "SOURCE")
    ] = None,
    metric: Annotated[str | None, _option("accuracy (the default) or balanced_accuracy.", "NAME")] = None,
) -> None:
    """Search, train and register a classifier. With no data, run the built-in demo."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # `ray job stop` and Slurm send it.
    with _exit_statuses("Stopped. The same command again continues the run."):
        config = _load_config(config_file, context.params, assignments)
        budget = Budget(config.time_budget)  # Before the imports, which take seconds.

        from orchestrator.pipeline import run_pipeline

        run_pipeline(config, budget=budget)


@app.command()
def check(
    context: typer.Context,
    config_file: ConfigFile = None,
    train: Train = None,
    val: Val = None,
    test: Test = None,
    label_column: LabelColumn = None,
    image_column: ImageColumn = None,
    preset: Preset = None,
    backbone: Backbone = None,
    pretrained: Pretrained = False,
    frozen: Frozen = False,
    assignments: Assignments = None,
    json_output: Annotated[
        bool, typer.Option("--json", help="Print JSON, with every skipped image.")
    ] = False,
) -> None:
    """Read every image as a run would, and report the classes, counts and faults. Starts no Ray."""
    with _exit_statuses("Stopped."):
        config = _load_config(config_file, context.params, assignments, default_preset="quick")

        from orchestrator.check import check_data
        from orchestrator.terminal import Terminal

        report = check_data(config, Terminal(stderr=json_output))
    if json_output:
        print(json.dumps(report, indent=1))


def _load_config(
    file: Path | None,
    options: dict[str, Any],
    assignments: list[str] | None,
    default_preset: str | None = None,
) -> "Config":
    from orchestrator.config.loading import load_config, parse_assignment

    values = ((key, options.get(option)) for option, key in CONFIG_KEYS.items())
    overrides = [(key, value) for key, value in values if value is not None and value is not False]
    return load_config(file, overrides + list(map(parse_assignment, assignments or [])), default_preset)


@contextmanager
def _exit_statuses(when_stopped: str) -> Iterator[None]:
    from trainables.files import FormatError
    from trainables.storage import is_storage_fault

    try:
        yield
    except (InputError, FormatError) as error:
        _exit(2, f"Error: {error}")
    except OSError as error:
        if is_storage_fault(error):
            _exit(1, f"The run failed: {storage_advice(error)}")
        if error.filename is None:
            raise
        _exit(2, f"Error: Cannot use {error.filename}: {error.strerror}.")
    except RunError as error:
        _exit(1, f"The run failed: {error}")
    except KeyboardInterrupt:
        _exit(130, when_stopped)


def _exit(status: int, message: str) -> NoReturn:
    print(message, file=sys.stderr)
    raise typer.Exit(status)


def run_as_module() -> None:
    """`python -m orchestrator.pipeline`, which is `coteach run`."""
    single = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    single.command()(run)
    single(prog_name="python -m orchestrator.pipeline")
