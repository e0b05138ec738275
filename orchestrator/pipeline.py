"""The whole flow: find the run that the command means, and take its steps in order.

Each step stores its result before the next starts. `python -m orchestrator.pipeline` is `coteach run`.
"""

import pkgutil
import time
from collections.abc import Sequence

from coteach.core.errors import InputError
from coteach.core.storage import Location
from coteach.core.terminal import Terminal
from coteach.runs.folder import claim_run_folder
from coteach.runs.summary import Summary
from coteach.runs.summary_display import show_summary
from orchestrator.config.identity import differences, effort, identity
from orchestrator.config.schema import Config
from orchestrator.execution.budget import Budget
from orchestrator.run_lookup import check_services, find_run, record_of
from orchestrator.sweep.borrowing import borrow_stage_one
from orchestrator.sweep.extending import extend, searches_to_extend


def run_pipeline(
    config: Config,
    terminal: Terminal | None = None,
    budget: Budget | None = None,
    *,
    earlier: Sequence[Location] = (),
) -> Summary:
    """Train and register a model, or continue doing so. A finished run shows its result, or is extended.

    `earlier` are finished runs. One that has the same baseline and stage one lends them.
    """
    started, terminal = time.perf_counter(), terminal or Terminal()
    budget = budget or Budget(config.time_budget)
    inputs, out = find_run(config, terminal)
    wanted = record_of(inputs)

    with claim_run_folder(out, wanted, terminal.say) as folder:
        if changes := differences(identity(folder.record), identity(wanted)):
            heading = f"{out} holds a run with other data or settings. Choose another --out."
            raise InputError("\n  ".join([heading, *changes]))
        if steps := searches_to_extend(folder.record, inputs.config):
            check_services(inputs.config)
            extend(folder, steps, wanted.settings)
        if is_new := not folder.summary.exists():
            from orchestrator.execution.run import start_run  # Ray and MLflow take seconds to import.
            from orchestrator.steps.sequence import run_steps

            started -= sum(folder.record.finished_steps.values())
            folder.record.settings = wanted.settings
            borrow_stage_one(folder, earlier, terminal.say)
            with start_run(inputs, folder, terminal, budget) as run:
                summary = run_steps(run, inputs, started)
            summary.save(folder.summary)  # Last, because this file marks the run as finished.
        else:
            finished = (
                "This run has already finished. More stage_one.trials extend it. For a new one, "
                "change --seed or --out."
            )
            terminal.say(
                "\n  ".join([finished, *differences(effort(folder.record.settings), effort(wanted.settings))])
            )

    summary = Summary.read(folder.summary)
    show_summary(summary, folder.path, terminal, is_new)
    return summary.model_copy(update={"out": folder.path})


if __name__ == "__main__":
    pkgutil.resolve_name("orchestrator.cli:run_as_module")()  # The command line lies above this module.
