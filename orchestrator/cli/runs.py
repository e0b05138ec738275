"""The commands that read a run's folder."""

from typing import Annotated

import typer

from orchestrator.cli.common import Json, exit_statuses, option

Out = Annotated[str, typer.Argument(help="The run's folder, on a disk or in a cloud.")]


def status(out: Out, json_output: Json = False) -> None:
    """Show where a running, stopped or finished run stands."""
    with exit_statuses(failure="The run cannot be read"):
        from coteach.core.terminal import Terminal
        from coteach.runs.stored_run import open_run
        from orchestrator.status import show_status, status_of

        found = status_of(run := open_run(out))
    if json_output:
        print(found.model_dump_json(indent=1))
    else:
        show_status(found, run, Terminal())


def report(
    out: Out, output: Annotated[str | None, option("Default: report.html in the folder.", "FILE.html")] = None
) -> None:
    """Rebuild a finished run's report, from its folder alone."""
    with exit_statuses(failure="The report failed"):
        from coteach.core.output import output_file
        from orchestrator.reporting import rebuild_report

        print(f"Wrote {rebuild_report(out, output_file(output) if output else None)}")
