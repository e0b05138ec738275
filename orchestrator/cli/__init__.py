"""The `coteach` command. Heavy imports wait until a command needs them, so that `--help` is quick."""

import typer

from coteach.api.options import CONFIG_KEYS as CONFIG_KEYS
from orchestrator.cli.models import distil, export, models, predict, promote
from orchestrator.cli.reviewing import clean, review, tasks
from orchestrator.cli.runs import report, status
from orchestrator.cli.training import audit, check, grid, run

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for command in (
    audit,
    review,
    clean,
    tasks,
    run,
    check,
    status,
    report,
    predict,
    models,
    promote,
    export,
    distil,
    grid,
):
    app.command()(command)


@app.callback()
def coteach() -> None:
    """Train image classifiers on unreliable labels."""


def run_as_module() -> None:
    """`python -m orchestrator.pipeline`, which is `coteach run`."""
    single = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    single.command()(run)
    single(prog_name="python -m orchestrator.pipeline")
