"""`summary.json`, and showing it in the terminal."""

import textwrap

from pydantic import BaseModel, Field
from rich import box
from rich.table import Table

from label_quality.metrics import Metric
from orchestrator.config.locations import tracking_and_registry
from orchestrator.terminal import Terminal
from stored_data.files import Stored
from stored_data.storage import Location

FORMAT = 1
RIVAL, RIVAL_TITLE = "trusted_only", "Trusted images alone"
TITLES = {
    "baseline": "Baseline (cross-entropy)",
    "stage_one": "Stage one (best trial)",
    "stage_two": "Stage two (Co-teaching)",
    "relabel": "Relabel rounds (best trial)",
    "final": "Final",
}


class Result(BaseModel):
    val_accuracy: float | None = Field(description="None if the step gave no model.")
    test_accuracy: float | None
    trials: list[str] = Field(description="What was scored. Only the final model can have several.")
    val_balanced_accuracy: float | None = None
    test_balanced_accuracy: float | None = None


class RegisteredModel(BaseModel):
    name: str
    version: int
    uri: str
    tracking_uri: str
    champion: bool = Field(description="Whether this run moved the `champion` alias.")
    champion_reason: str

    def loading_code(self, uri: str) -> str:
        tracking, registry = tracking_and_registry(self.tracking_uri)
        return (
            "import mlflow, pandas\n"
            f"mlflow.set_tracking_uri({tracking!r})\n"
            f"mlflow.set_registry_uri({registry!r})\n"
            f"model = mlflow.pyfunc.load_model({uri!r})\n"
            "model.predict(pandas.DataFrame({'image': [open('picture.png', 'rb').read()]}))"
        )


class Summary(Stored):
    remedy = "Delete it, and the run's command writes it again without training."

    format: int = FORMAT
    classes: list[str]
    counts: dict[str, int]
    seconds: float
    noise_rate: float = Field(description="Estimated share of wrong training labels.")
    flagged: int
    model: RegisteredModel
    trials: dict[str, int]
    results: dict[str, Result]
    best_step: str = Field(description="The step with the best trial, which leads the final ensemble.")
    trusted_val: bool = Field(description="False if choices were made on noisy labels.")
    warnings: list[str] = Field(description="About the data.")
    notes: list[str]
    metric: Metric = "accuracy"
    cross_fitted_val_score: float | None = Field(default=None, description="Of the final model, in `metric`.")
    relabel_rounds: int = Field(default=0, description="How many trained a network.")
    unlabelled: int = Field(default=0, description="Images without a label that those rounds used.")
    audit_is_out_of_fold: bool = False
    trusted_only: Result | None = Field(default=None, description="A frozen backbone's rival.")
    out: Location | None = Field(default=None, exclude=True, description="The run's folder. Not stored.")


def show_summary(summary: Summary, folder: Location, terminal: Terminal, is_new: bool) -> None:
    """Of an earlier run, nothing is said about `champion`, which may have moved since."""
    table = Table(summary.metric.replace("_", " ").capitalize(), box=box.SIMPLE_HEAD)
    table.add_column("Validation" if summary.trusted_val else "Noisy hold-out", justify="right")
    table.add_column("Test", justify="right")
    rival = {RIVAL_TITLE: summary.trusted_only} if summary.trusted_only else {}
    for title, result in (rival | {TITLES[step]: result for step, result in summary.results.items()}).items():
        scores = (getattr(result, f"{split}_{summary.metric}") for split in ("val", "test"))
        cells = ("-" if x is None else f"{x:.1%}" for x in scores)
        table.add_row(title, *cells, style="bold" if title == TITLES["final"] else None)
    terminal.show(table)

    model = summary.model
    for warning in summary.warnings:
        terminal.warn(warning)
    for note in summary.notes:
        terminal.say(note)
    about = "An estimated" if summary.trusted_val else "At most about"
    terminal.say(
        f"{about} {summary.noise_rate:.0%} of the training labels are wrong. "
        f"label_issues.csv flags {summary.flagged:,}."
    )
    terminal.say(f"Finished in {summary.seconds:.0f} s. Results are in {folder}")
    if (report := folder / "report.html").exists():
        terminal.say(f"Open the report: {report}", style="bold")
    reason = f" {model.champion_reason}" if is_new else ""
    terminal.say(f"\nRegistered {model.name}, version {model.version}.{reason} To use it:\n")
    uri = f"models:/{model.name}@champion" if model.champion and is_new else model.uri
    terminal.say(textwrap.indent(model.loading_code(uri), "    "))
