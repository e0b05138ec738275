"""`coteach status`: where a run stands. It only reads, so it is safe beside a running driver."""

from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel
from rich import box
from rich.table import Table

from coteach.core.terminal import Terminal
from coteach.runs.lease import live_holder
from coteach.runs.steps import title
from coteach.runs.stored_run import StoredRun
from coteach.runs.summary import RegisteredModel, Summary
from orchestrator.plan import planned_parts, recorded_config

State = Literal["finished", "running", "stopped", "waiting"]


class StepStatus(BaseModel):
    name: str
    state: State
    trials_planned: int
    trials_ended: int
    under_way: dict[str, int]
    """The epochs that each unfinished trial has done."""
    errors: dict[str, str]
    epochs_planned: int
    best_val_score: float | None
    seconds: float | None


class Status(BaseModel):
    state: Literal["finished", "running", "stopped"]
    driver: str | None
    last_epoch_at: datetime | None
    steps: list[StepStatus]
    model: RegisteredModel | None


def status_of(run: StoredRun) -> Status:
    folder, plan = run.folder, recorded_config(run.folder.record)
    driver, is_finished = live_holder(folder.path), folder.summary.exists()
    done, planned = folder.record.finished_steps, {part.name: part for part in planned_parts(plan)}
    # A step that a later one has passed was not needed.
    reached = max((n for n, step in enumerate(planned) if step in done or step in run.trials), default=0)
    names = [step for n, step in enumerate(planned) if n >= reached or step in done or step in run.trials]
    current = next((step for step in names if step not in done), None)

    def describe(step: str) -> StepStatus:
        records = run.trials.get(step, [])
        unfinished: State = "waiting" if step != current else "running" if driver else "stopped"
        return StepStatus(
            name=step,
            state="finished" if step in done or is_finished else unfinished,
            trials_planned=planned[step].trials,
            trials_ended=sum(record.state != "running" for record in records),
            under_way={record.id: len(record.epochs) for record in records if record.state == "running"},
            errors={record.id: record.error for record in records if record.error},
            epochs_planned=(records[-1].planned_epochs if records else None) or planned[step].epochs,
            best_val_score=max(
                (r.best.score for r in records if r.epochs and not (r.error or r.has_learnt_val)),
                default=None,
            ),
            seconds=done.get(step),
        )

    times = [r.epochs[-1].ended_at for records in run.trials.values() for r in records if r.epochs]
    return Status(
        state="finished" if is_finished else "running" if driver else "stopped",
        driver=driver,
        last_epoch_at=datetime.fromtimestamp(round(max(times)), UTC) if times else None,
        steps=list(map(describe, names)),
        model=Summary.read(folder.summary).model if is_finished else None,
    )


def show_status(status: Status, run: StoredRun, terminal: Terminal) -> None:
    table = Table("Step", "State", box=box.SIMPLE_HEAD)
    for heading in "Trials ended", "Best validation", "Seconds":
        table.add_column(heading, justify="right")
    for step in status.steps:
        table.add_row(
            title(step.name),
            step.state,
            f"{step.trials_ended} of {step.trials_planned}" if step.trials_planned else "",
            "" if step.best_val_score is None else f"{step.best_val_score:.1%}",
            "" if step.seconds is None else f"{step.seconds:.0f}",
        )
    terminal.show(table)
    for step in status.steps:
        for trial, epochs in step.under_way.items():
            terminal.say(f"{trial} has done {epochs} of {step.epochs_planned} epochs.")
        for trial, error in step.errors.items():
            terminal.say(f"{trial} gave no model: {error}")
    if status.model:
        terminal.say(
            f"The run has finished, and registered {status.model.uri} in {status.model.tracking_uri}"
        )
        return
    if status.last_epoch_at:
        terminal.say(f"The last epoch ended at {status.last_epoch_at.astimezone():%Y-%m-%d %H:%M:%S %Z}.")
    if status.driver:
        terminal.say(f"The run is at work: {status.driver}.")
    else:
        terminal.say(f"The run has stopped. The same command again continues it. Its log is {run.folder.log}")
