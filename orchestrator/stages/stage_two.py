"""Stage two: Co-teaching, from pairs of the best stage-one checkpoints."""

from collections.abc import Sequence
from itertools import combinations

from orchestrator.budget import SHARES
from orchestrator.run import Run
from orchestrator.sweep.ledger import TrialRecord
from orchestrator.sweep.plan import SweepPlan
from orchestrator.sweep.tuning import run_sweep
from search_spaces.stages import Params
from trainables.specs import CoTeaching


def sweep_stage_two(
    run: Run, stage_one: Sequence[TrialRecord], baseline: Sequence[TrialRecord]
) -> list[TrialRecord]:
    """Search the pair, the forget rate and the learning rate. All trials of a run share an architecture."""
    stage = run.config.stage_two
    best = list(stage_one[: stage.pair_from_top])
    if len(best) < 2 and not baseline:
        run.terminal.warn("Stage two is left out: it needs two usable trials to pair, and there is one.")
        return []
    if len(best) < 2:
        run.terminal.warn("Stage one has only one usable trial, so stage two pairs it with the baseline.")
        best.append(baseline[0])
    pairs = {f"{first.id}+{second.id}": (first, second) for first, second in combinations(best, 2)}

    def method(params: Params) -> CoTeaching:
        checkpoints = [run.checkpoint(parent) for parent in pairs[params["pair"]]]
        return CoTeaching(checkpoints=checkpoints, forget_rate=params["forget_rate"])

    plan = SweepPlan(
        step="stage_two",
        trials=stage.trials,
        epochs=stage.epochs,
        schedule=stage.schedule,
        early_stopping=stage.early_stopping,
        suggest=lambda trial: stage.space.suggest(trial, list(pairs)),
        starting_points=stage.space.starting_points(list(pairs)),
        method=method,
        parents=lambda params: pairs[params["pair"]],
        may_diverge=True,
        time_share=SHARES["stage_two"],
        may_be_skipped=True,
    )
    return run_sweep(run, plan)
