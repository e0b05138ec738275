"""The whole flow.

prepare -> baseline -> stage one -> stage two -> relabel rounds -> ensemble -> audit -> register -> report

Each step stores its result before the next starts. `python -m orchestrator.pipeline` is `coteach run`.
"""

import pkgutil
import time
from collections.abc import Sequence

from cluster.address import has_cluster
from orchestrator.config import Config, locations
from orchestrator.execution.budget import Budget
from orchestrator.execution.preflight import check_nodes
from orchestrator.execution.run import start_run
from orchestrator.ingest.dataset import open_dataset
from orchestrator.runs.borrowing import borrow_stage_one
from orchestrator.runs.folder import claim_run_folder, differences
from orchestrator.runs.identity import find_run
from orchestrator.runs.summary import Summary, show_summary
from orchestrator.stages.audit import audit_labels
from orchestrator.stages.conclude import conclude, without_failing
from orchestrator.stages.distribute import distribute
from orchestrator.stages.ensemble import choose_final
from orchestrator.stages.evidence import gather_evidence
from orchestrator.stages.features import compute_features
from orchestrator.stages.inputs import prepare_inputs
from orchestrator.stages.labels import settle_labels
from orchestrator.stages.register import register
from orchestrator.stages.relabel import relabel_rounds
from orchestrator.stages.scoring import score_and_export
from orchestrator.stages.stage_two import sweep_stage_two
from orchestrator.stages.supervised import sweep_stage_one, train_baseline
from orchestrator.sweep.damage import mend_run
from orchestrator.terminal import Terminal
from stored_data.storage import Location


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
    budget, on_a_cluster = budget or Budget(config.time_budget), has_cluster()
    dataset = open_dataset(config.data, terminal, use_unlabelled=bool(config.relabel.rounds))
    config.noise.numbered_map(dataset.classes)
    network, data, external = prepare_inputs(config, dataset, terminal)
    config, out, identity = find_run(config, data, network, external, dataset.review.fingerprint)

    with claim_run_folder(out, identity, terminal.say) as folder:
        started -= sum(folder.state.finished_steps.values())
        is_new = not folder.summary.exists()
        if is_new:
            borrow_stage_one(folder, earlier, locations.run_effort(config), terminal.say)
            with start_run(config, data, network, folder, terminal, budget) as run:
                mend_run(run)
                distribute(run, data.folder, run.images)
                if on_a_cluster:
                    check_nodes(run)
                settle_labels(run, external, dataset.review)
                compute_features(run)
                baseline = train_baseline(run)
                stage_one = sweep_stage_one(run, baseline)
                stage_two = sweep_stage_two(run, stage_one, baseline)
                steps = {"baseline": baseline, "stage_one": stage_one, "stage_two": stage_two}
                choice = choose_final(run, steps | {"relabel": relabel_rounds(run, steps)})
                audit = audit_labels(run, choice)
                scores = score_and_export(run, choice, audit)
                model = register(run, choice, scores, dataset.sources["val"])
                with without_failing(run, "evidence", "The report lacks its pictures and some figures"):
                    gather_evidence(run, dataset, choice, audit, scores)
                summary = conclude(
                    run, choice, scores, model, dataset.warnings, time.perf_counter() - started
                )
            summary.save(folder.summary)  # Last, because this file marks the run as finished.
        else:
            finished = "This run has already finished. For a new one, change --seed or --out."
            changes = differences(folder.state.effort, locations.run_effort(config))
            terminal.say("\n  ".join([finished, *changes]))

    summary = Summary.read(folder.summary)
    show_summary(summary, folder.path, terminal, is_new)
    return summary.model_copy(update={"out": folder.path})


if __name__ == "__main__":
    pkgutil.resolve_name("orchestrator.cli:run_as_module")()  # The command line lies above this module.
