"""Successive halving: after a search of short trials, only the best train on."""

from collections.abc import Sequence
from dataclasses import replace

from optuna import Trial

from coteach.runs.ledger import TrialRecord, ranked
from coteach.runs.steps import FINALISTS, RELABEL
from orchestrator.config.schema import EarlyStopping
from orchestrator.execution.run import Run
from orchestrator.sweep.extending import discard_if_outdated
from orchestrator.sweep.plan import SweepPlan
from orchestrator.sweep.tuning import run_sweep
from search_spaces.space import Params
from trainables.specs import CoTeaching, Supervised


def train_finalists(run: Run, search: SweepPlan, best_first: Sequence[TrialRecord]) -> list[TrialRecord]:
    """Each keeps a trial's settings and weights, and begins a new schedule. Returns all, best first.

    Trials that are stopped halfway through one long schedule are not yet in their final order.
    """
    stage = run.config.stage_one
    if not stage.further_epochs or run.carried.get(RELABEL):  # Those networks have trained longer already.
        return list(best_first)
    by_id = {record.id: record for record in best_first}
    best = [record for record in best_first if record.checkpoint][: stage.finalists]
    discard_if_outdated(run.folder, [FINALISTS], best, run.terminal.say)

    def parents(params: Params) -> list[TrialRecord]:
        return [by_id[params["start"]]] if "start" in params else []

    def suggest(trial: Trial) -> Params:
        return {"start": best[trial.number].id} | best[trial.number].params

    def method(params: Params) -> Supervised | CoTeaching:
        start = next(((run.checkpoint(x), 0) for x in parents(params)), None)
        return search.method(params).model_copy(update={"start": start, "t1_warmup": 0})

    plan = replace(
        search,
        step=FINALISTS,
        trials=len(best),
        epochs=stage.further_epochs,
        early_stopping=EarlyStopping(enabled=False),
        suggest=suggest,
        starting_points=(),
        method=method,
        parents=parents,
        warm_starts=run.carried.get(FINALISTS, ()),
        subset=None,
        may_diverge=True,
        time_share=run.time_share(FINALISTS),
        may_be_skipped=True,
    )
    return ranked([*run_sweep(run, plan), *best_first])
