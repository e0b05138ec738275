"""Showing a run's summary in the terminal."""

import shlex
import textwrap

from rich import box
from rich.table import Table

from coteach.core.storage import Location
from coteach.core.terminal import Terminal
from coteach.runs.steps import FINAL, RESULT_TITLES
from coteach.runs.summary import RIVAL_TITLES, AuditSummary, Summary


def show_summary(summary: Summary, folder: Location, terminal: Terminal, is_new: bool) -> None:
    """Unless the run `is_new`, nothing is said about `champion`, which may have moved since."""
    titles = RESULT_TITLES | RIVAL_TITLES
    table = Table(summary.metric.replace("_", " ").capitalize(), box=box.SIMPLE_HEAD)
    table.add_column("Validation" if summary.trusted_val else "Noisy hold-out", justify="right")
    table.add_column("Test", justify="right")
    for step, result in (summary.rivals | summary.results).items():
        scores = (getattr(result, f"{split}_{summary.metric}") for split in ("val", "test"))
        cells = ("-" if x is None else f"{x:.1%}" for x in scores)
        table.add_row(titles[step], *cells, style="bold" if step == FINAL else None)
    terminal.show(table)

    model = summary.model
    for warning in summary.warnings:
        terminal.warn(warning)
    for note in summary.notes:
        terminal.say(note)
    terminal.say(f"{summary.noise_statement} {summary.suspects_statement}")
    terminal.say(f"Finished in {summary.seconds:.0f} s. Results are in {folder}")
    if (report := folder / "report.html").exists():
        terminal.say(f"Open the report: {report}", style="bold")
    if summary.flagged:
        terminal.say(f"Mend the labels: {shlex.join(['coteach', 'review', str(folder)])}")
    reason = f" {model.champion_reason}" if is_new else ""
    terminal.say(f"\nRegistered {model.name}, version {model.version}.{reason} To use it:\n")
    uri = f"models:/{model.name}@champion" if model.champion and is_new else model.uri
    terminal.say(textwrap.indent(model.loading_code(uri), "    "))


def show_audit(summary: AuditSummary, folder: Location, terminal: Terminal) -> None:
    table = Table("Found among the training images", box=box.SIMPLE_HEAD)
    table.add_column("Images", justify="right")
    table.add_row("Labels that look wrong", f"{summary.suspect_labels:,}")
    table.add_row("Images of no class", f"{summary.outliers:,}" if summary.backbone else "-")
    table.add_row("Copies of other training images", f"{summary.copies:,}")
    table.add_row("Leaks from val or test", f"{summary.leaks:,}")
    table.add_row("Independent scenes, about", f"{summary.scenes:,}")
    terminal.show(table)
    for warning in summary.warnings:
        terminal.warn(warning)
    for note in summary.notes:
        terminal.say(note)
    terminal.say(summary.noise_statement)
    if summary.test_accuracy is not None:
        terminal.say(
            f"The classifier that judged them gets {summary.test_accuracy:.1%} of the test images right."
        )
    terminal.say(f"Finished in {summary.seconds:.0f} s. label_issues.csv and skipped.csv are in {folder}")
    terminal.say(f"Open the report: {folder / 'report.html'}", style="bold")
    terminal.say(f"Mend the labels: {shlex.join(['coteach', 'review', str(folder)])}", style="bold")
