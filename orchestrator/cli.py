"""The `coteach` command. Heavy imports wait until a command needs them, so that `--help` is quick."""

import sys
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from orchestrator.errors import InputError, RunError
from search_spaces.presets import PRESETS

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def coteach() -> None:
    """Train image classifiers on unreliable labels."""


def _option(help: str, metavar: str) -> typer.models.OptionInfo:
    return typer.Option(help=help, metavar=metavar, show_default=False)


@app.command()
def run(
    config_file: Annotated[
        Path | None, typer.Argument(metavar="CONFIG.yaml", help="Settings. Options override them.")
    ] = None,
    train: Annotated[str | None, _option("Class folders or Parquet, with unreliable labels.", "PATH")] = None,
    val: Annotated[str | None, _option("Images with trusted labels, used for every choice.", "PATH")] = None,
    test: Annotated[str | None, _option("Trusted images, scored once at the end.", "PATH")] = None,
    label_column: Annotated[str | None, _option("Of the training table. Default: label.", "NAME")] = None,
    preset: Annotated[
        str | None, _option(f"{', '.join(PRESETS)}. Default: balanced with a GPU, else quick.", "PRESET")
    ] = None,
    name: Annotated[str | None, _option("Of the MLflow experiment and the registered model.", "TEXT")] = None,
    out: Annotated[str | None, _option("The run's folder. Default: under ~/coteach/runs.", "DIR")] = None,
    tracking_uri: Annotated[str | None, _option("MLflow. Default: SQLite in ~/coteach.", "URI")] = None,
    seed: Annotated[int | None, _option("Of the search and of training. Default: 0.", "N")] = None,
    assignments: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Any config field. Repeatable.")
    ] = None,
) -> None:
    """Search, train and register a classifier. With no data, run the built-in demo."""
    from orchestrator.config.loading import load_config, parse_assignment
    from trainables.files import FormatError

    flags = {
        "data.train": train,
        "data.val": val,
        "data.test": test,
        "data.label_column": label_column,
        "preset": preset,
        "name": name,
        "out": out,
        "tracking_uri": tracking_uri,
        "seed": seed,
    }
    try:
        overrides = [(key, value) for key, value in flags.items() if value is not None]
        config = load_config(config_file, overrides + list(map(parse_assignment, assignments or [])))

        from orchestrator.pipeline import run_pipeline

        run_pipeline(config)
    except (InputError, FormatError) as error:
        _exit(2, f"Error: {error}")
    except OSError as error:
        if error.filename is None:
            raise
        _exit(2, f"Error: Cannot use {error.filename}: {error.strerror}.")
    except RunError as error:
        _exit(1, f"The run failed: {error}")
    except KeyboardInterrupt:
        _exit(130, "Stopped. The same command again continues after the last finished step.")


def _exit(status: int, message: str) -> NoReturn:
    print(message, file=sys.stderr)
    raise typer.Exit(status)


def run_as_module() -> None:
    """`python -m orchestrator.pipeline`, which is `coteach run`."""
    single = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    single.command()(run)
    single(prog_name="python -m orchestrator.pipeline")
