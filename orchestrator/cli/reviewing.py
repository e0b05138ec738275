"""The commands that mend an audit's or a run's labels."""

import signal
from enum import StrEnum
from typing import Annotated

import typer

from orchestrator.cli.common import exit_statuses, option

Folder = Annotated[str, typer.Argument(help="The folder of an audit or a run.")]


class Suggestions(StrEnum):
    TAKE = "take"
    DROP = "drop"
    IGNORE = "ignore"


def review(
    folder: Folder,
    port: Annotated[
        int,
        typer.Option(
            help="Default: one that the folder keeps, if it is free.",
            metavar="N",
            min=0,
            max=65535,
            show_default=False,
        ),
    ] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page in a browser.")] = True,
    random_share: Annotated[
        float | None,
        typer.Option(
            help="Of the queue, up to 100 random reviews. Default: 0.2, or 0.5 with no trusted set.",
            metavar="SHARE",
            min=0,
            max=1,
            show_default=False,
        ),
    ] = None,
) -> None:
    """Decide on the images that teach most, in a local page."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with exit_statuses(failure="The review failed"):
        from coteach.core.terminal import Terminal
        from orchestrator.reviewing import serve_review

        serve_review(folder, port, browser, random_share, Terminal())


def clean(
    folder: Folder,
    output: Annotated[str, option("A manifest, or Parquet that holds the images.", "FILE.csv|.parquet")],
    suggestions: Annotated[
        Suggestions,
        typer.Option(
            help="Where nobody has decided: take the sure ones, drop flagged images, or ignore them."
        ),
    ] = Suggestions.TAKE,
) -> None:
    """Write the cleaned training set: with the decisions, and without junk, leaks and copies."""
    with exit_statuses(failure="Cleaning failed"):
        from coteach.core.terminal import Terminal
        from orchestrator.reviewing import write_cleaned

        write_cleaned(folder, output, suggestions.value, Terminal())


def tasks(
    folder: Folder,
    output: Annotated[str, option("Where to write them.", "FILE.json")],
    count: Annotated[int, option("Default: 1,000.", "N", least=1)] = 1000,
) -> None:
    """Write the images that are most worth a review as Label Studio tasks, with the suggestions."""
    with exit_statuses(failure="Writing the tasks failed"):
        from coteach.core.terminal import Terminal
        from orchestrator.reviewing import write_tasks

        write_tasks(folder, output, count, Terminal())
