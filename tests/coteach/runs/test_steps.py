"""The table of steps, and adding to it."""

import inspect
import pkgutil
from types import SimpleNamespace

from coteach.audit import locations
from coteach.quality.copies import CANDIDATES
from coteach.runs import steps
from coteach.runs.folder import RunFolder
from coteach.runs.stored_run import StoredRun
from orchestrator import pipeline
from orchestrator.config.loading import load_config
from orchestrator.plan import Part
from orchestrator.status import status_of
from trainables.methods.steps import Step


def test_each_step_reads_only_what_comes_before_it_and_its_function_takes_that():
    there = {"dataset", "external", "started", CANDIDATES}
    for step in STEPS:
        assert set(step.reads) <= there and step.name not in there
        inspect.signature(pkgutil.resolve_name(step.function)).bind("run", *step.reads)
        there.add(step.name)


def test_one_new_row_reaches_the_status_the_budget_and_the_results(monkeypatch, tmp_path):
    shares, parts = {"distil": TimeShare(0.1, 0.2, 0.3)}, [Part("distil", 2, 5)]
    row = Step("distil", "", parts=lambda config: parts, time_shares=shares, result_title="Distilled")
    monkeypatch.setattr(steps, "STEPS", (*STEPS[:11], row, *STEPS[11:]))
    config = load_config()
    folder = RunFolder(tmp_path, locations.run_identity(config, "data") | locations.run_effort(config))
    shown = {step.name: step.trials_planned for step in status_of(StoredRun(folder)).steps}
    assert list(shown)[3:6] == ["relabel_1", "distil", "final_refit"] and shown["distil"] == 2
    assert steps.time_share("distil", relabels=False, audits=True) == 0.2
    assert list(steps.RESULT_TITLES.values())[-2:] == ["Distilled", "Final"]


def test_the_pipeline_gives_a_step_what_it_reads_and_outlives_one_that_may_fail(monkeypatch, tmp_path):
    functions = {
        "first": lambda run, data: [data],
        "broken": lambda run: 1 / 0,
        "last": lambda run, *read: read,
    }
    table = (
        Step("first", "first", reads=("dataset",), result_title="First"),
        Step("broken", "broken", loss_if_it_fails="No pictures"),
        Step("last", "last", reads=(CANDIDATES, "first")),
    )
    monkeypatch.setattr(pipeline, "STEPS", table)
    monkeypatch.setattr(pipeline, "pkgutil", SimpleNamespace(resolve_name=functions.get))
    run = SimpleNamespace(folder=RunFolder(tmp_path, {}))
    assert pipeline.run_steps(run, {"dataset": 7}) == ({"first": [7]}, [7])
    assert run.folder.record.notes["broken"].startswith("No pictures: division by zero")
