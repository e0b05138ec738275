"""What the search adds to its first guess and to random search, and what each of the papers' parts adds."""

from dataclasses import replace

from benchmarks.search import of_points, on_test, random_points
from coteach.auditing.examining import examine
from coteach.runs.ledger import TrialRecord, ranked
from coteach.runs.steps import STAGE_TWO
from orchestrator.config.trials import inherited
from orchestrator.execution.run import Run
from orchestrator.steps.stage_one import stage_one_plan, sweep_stage_one
from orchestrator.steps.symmetries import find_symmetries
from orchestrator.steps.teacher import fit_teacher, stored_audit
from orchestrator.steps.withholding import withhold_labels
from orchestrator.sweep.plan import SweepPlan
from orchestrator.sweep.tuning import run_sweep
from search_spaces.space import Params
from trainables.specs import CoTeaching

EPOCHS_OF_A_PART = 6
# As a multiple of ours. Random trials are quicker on average, as more of them have small images.
MOST_RANDOM_TRIALS = 1.5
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
    """The test accuracy of the one network that each would choose.

    Random search has trials of the mean length of ours, and starts new ones until it has had as much time.
    The first guess is trained once as long as a finalist, and once for all the epochs of our search.
    """
    plan, found, stage = _stage_one(run), sweep_stage_one(run), run.config.stage_one
    all_epochs = stage.trials * stage.epochs + stage.finalists * stage.further_epochs
    epochs, lengths = all_epochs // stage.trials, (all_epochs, stage.epochs + stage.further_epochs)
    first = next(x.params for x in found if (x.step, x.number) == (plan.step, 0))
    an_epoch = run.config.training.steps_an_epoch(run.manifest.counts["train"])
    # All rivals are trials of one sweep, to keep every core busy. So the long ones have long epochs.
    points = [
        first | {f"training.{end}_steps_per_epoch": an_epoch * length // epochs for end in ("min", "max")}
        for length in lengths
    ]
    points += random_points(plan.suggest, round(MOST_RANDOM_TRIALS * stage.trials), run.config.seed)
    rivals = of_points(replace(plan, epochs=epochs), "rivals", points)
    longest, as_long, *drawn = sorted(run_sweep(run, rivals), key=lambda record: record.number)
    drawn = [record for n, record in enumerate(drawn) if _minutes(drawn[:n]) < _minutes(found)]
    chosen = {
        "first guess": as_long,
        "first guess, with all epochs": longest,
        "random search": ranked(drawn)[0],
        "search": found[0],
    }
    return {name: on_test(run, record, turns=True) for name, record in chosen.items()} | {
        "minutes of the first guess with all epochs": _minutes([longest]),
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
        epochs=EPOCHS_OF_A_PART,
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
