"""What the search adds to its first guess and to random search, and what each of the papers' parts adds."""

from dataclasses import replace

from benchmarks.search import at_random, on_test
from coteach.auditing.examining import examine
from coteach.runs.ledger import TrialRecord
from coteach.runs.steps import STAGE_TWO
from orchestrator.config.trials import inherited
from orchestrator.execution.run import Run
from orchestrator.steps.stage_one import stage_one_plan
from orchestrator.steps.symmetries import find_symmetries
from orchestrator.steps.teacher import fit_teacher, stored_audit
from orchestrator.steps.withholding import withhold_labels
from orchestrator.sweep.plan import SweepPlan
from orchestrator.sweep.tuning import run_sweep
from search_spaces.space import Params
from trainables.specs import CoTeaching

PLAIN: Params = {"compression": "none", "t1": 1, "t2": 1, "labels": "cleaned"}
PARTS: dict[str, Params] = {
    "cross-entropy": {},
    "Dropout": {"compression": "dropout", "p": 0.3},
    "Nested Dropout": {"compression": "nested", "sigma": 200},
    "two temperatures": {"t1": 0.7, "t2": 1.1},
}


def _stage_one(run: Run) -> SweepPlan:
    examine(run)
    withhold_labels(run)
    find_symmetries(run)
    fit_teacher(run)
    return replace(plan := stage_one_plan(run), keep=plan.trials)


def compare_searches(run: Run) -> dict[str, float]:
    """The test accuracy of the one network that each would choose. Both searches have as many trials."""
    ours = _stage_one(run)
    random = replace(
        ours, step="random", starting_points=(), suggest=at_random(ours.suggest, run.config.seed)
    )
    found, drawn = run_sweep(run, ours), run_sweep(run, random)
    if not (first := min(found, key=lambda record: record.number)).checkpoint:  # A run keeps only its best.
        (first,) = run_sweep(run, replace(ours, step="first_guess", trials=1))
    kept = [record for record in found if record.checkpoint]
    return {
        "first guess": on_test(run, first),
        "random search": on_test(run, drawn[0]),
        "search": on_test(run, found[0]),
        "search, by the trusted labels alone": on_test(run, max(kept, key=lambda record: record.best.score)),
        "minutes of random search": _minutes(drawn),
        "minutes of the search": _minutes(found),
    }


def _minutes(records: list[TrialRecord]) -> float:
    return sum(epoch.seconds for record in records for epoch in record.epochs) / 60


def ablate(run: Run, encoder: int, is_pre_cleaned: bool) -> dict[str, float]:
    """One of the first trials with each part in turn, and then its two best as a pair."""
    plan = _stage_one(run)
    start = run.folder.record.symmetries | plan.starting_points[encoder] | PLAIN
    parts = replace(
        plan,
        trials=len(PARTS),
        keep=len(PARTS),
        starting_points=(),
        suggest=lambda trial: start | list(PARTS.values())[trial.number],
        uses_pre_cleaned=is_pre_cleaned,
    )
    records = run_sweep(run, parts)
    scores = {list(PARTS)[x.number]: on_test(run, x) for x in sorted(records, key=lambda x: x.number)}
    noise = run.folder.record.noise_before_stage_one if is_pre_cleaned else stored_audit(run).rate
    without, with_forgetting = _pairs(run, parts, records[:2], noise or 0)
    return scores | {
        "the two best, averaged": on_test(run, *records[:2]),
        "then trained on, forgetting nothing": on_test(run, without),
        "then Co-teaching": on_test(run, with_forgetting),
    }


def _pairs(run: Run, plan: SweepPlan, pair: list[TrialRecord], noise: float) -> list[TrialRecord]:
    stage, checkpoints = run.config.stage_two, [run.checkpoint(record) for record in pair]
    shared = inherited(pair[0].params) | stage.space.starting_points(["best"])[0]
    co_teaching = replace(
        plan,
        step=STAGE_TWO,
        trials=2,
        epochs=stage.epochs,
        schedule=stage.schedule,
        suggest=lambda trial: shared | {"forget_rate": noise * trial.number},
        method=lambda params: CoTeaching(
            checkpoints=checkpoints, forget_rate=params["forget_rate"], selection=stage.selection
        ),
    )
    return sorted(run_sweep(run, co_teaching), key=lambda record: record.number)
