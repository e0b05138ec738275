"""The whole flow.

It opens the data, finds the run that the command means, and goes through the table in `runs/steps.py`.
Each step stores its result before the next starts. `python -m orchestrator.pipeline` is `coteach run`.
"""

import pkgutil
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from coteach.audit.workspace import Workspace
from coteach.core.storage import Location
from coteach.core.terminal import Terminal
from coteach.data.dataset import open_dataset
from coteach.runs.folder import claim_run_folder, differences
from coteach.runs.steps import CANDIDATES, STEPS
from coteach.runs.summary import Summary
from coteach.runs.summary_display import show_summary
from orchestrator.config import locations
from orchestrator.config.schema import Config
from orchestrator.execution.budget import Budget
from orchestrator.execution.tasks import without_failing
from orchestrator.run_lookup import find_run
from orchestrator.steps.default_backbone import choose_inputs
from orchestrator.sweep.borrowing import borrow_stage_one


def run_pipeline(
    config: Config,
    terminal: Terminal | None = None,
    budget: Budget | None = None,
    *,
    earlier: Sequence[Location] = (),
) -> Summary:
    """Train and register a model, or continue doing so. A finished run only shows its result.

    `earlier` are finished runs. One that has the same baseline and stage one lends them.
    """
    started, terminal = time.perf_counter(), terminal or Terminal()
    budget = budget or Budget(config.time_budget)
    dataset = open_dataset(config.data, terminal, use_unlabelled=bool(config.relabel.rounds))
    config.noise.numbered_map(dataset.classes)
    config, (dataset, network, data, external) = choose_inputs(config, dataset, terminal)
    config, out, identity = find_run(config, data, network, external, dataset.labels_fingerprint)

    with claim_run_folder(out, identity, terminal.say) as folder:
        started -= sum(folder.state.finished_steps.values())
        is_new = not folder.summary.exists()
        if is_new:
            from orchestrator.execution.run import start_run  # Ray and MLflow take seconds to import.
            from orchestrator.sweep.damage import mend_run

            borrow_stage_one(folder, earlier, locations.run_effort(config), terminal.say)
            with start_run(config, data, network, folder, terminal, budget) as run:
                mend_run(run)
                summary = run_steps(run, {"dataset": dataset, "external": external, "started": started})
            summary.save(folder.summary)  # Last, because this file marks the run as finished.
        else:
            finished = "This run has already finished. For a new one, change --seed or --out."
            changes = differences(folder.state.effort, locations.run_effort(config))
            terminal.say("\n  ".join([finished, *changes]))

    summary = Summary.read(folder.summary)
    show_summary(summary, folder.path, terminal, is_new)
    return summary.model_copy(update={"out": folder.path})


def run_steps(run: Workspace, inputs: Mapping[str, Any]) -> Any:
    """Give each step what it reads. Returns what the last one does."""
    results: dict[str, Any] = {**inputs, CANDIDATES: {}}
    functions = {
        step.name: pkgutil.resolve_name(step.function) for step in STEPS
    }  # Fails before any training.
    for step in STEPS:
        loss = step.loss_if_it_fails
        with without_failing(run, step.name, loss) if loss else nullcontext():
            results[step.name] = functions[step.name](run, *(results[name] for name in step.reads))
        if step.replaces_the_run:
            run = results[step.name]
        if step.result_title:
            results[CANDIDATES] = results[CANDIDATES] | {step.name: results[step.name]}
    return results[step.name]


if __name__ == "__main__":
    pkgutil.resolve_name("orchestrator.cli:run_as_module")()  # The command line lies above this module.
