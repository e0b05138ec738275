"""Stage two: Co-teaching, from pairs of the best stage-one checkpoints."""

from collections.abc import Sequence
from itertools import combinations

from optuna import Trial

from coteach.quality.metrics import score
from coteach.quality.withheld import log_likelihoods
from coteach.runs.ledger import TrialRecord
from coteach.runs.steps import STAGE_ONE, STAGE_TWO
from orchestrator.config.trials import inherited
from orchestrator.execution.run import Run
from orchestrator.steps.held_out import on_val, on_withheld, withheld_images
from orchestrator.steps.stage_one import estimate_noise
from orchestrator.sweep.extending import discard_if_outdated
from orchestrator.sweep.plan import SweepPlan
from orchestrator.sweep.tuning import run_sweep
from search_spaces.ranges import Range
from search_spaces.space import Params
from trainables.specs import CoTeaching

Pair = tuple[TrialRecord, TrialRecord]


def sweep_stage_two(
    run: Run, stage_one: Sequence[TrialRecord], baseline: Sequence[TrialRecord]
) -> list[TrialRecord]:
    """Search the pair, the forget rate and the learning rate.

    The two of a pair must take the same input: pixels, or one frozen encoder's features.
    """
    stage, baseline = run.config.stage_two, [record for record in baseline if not record.is_fitted]
    best = _unrelated(stage_one)[: stage.pair_from_top]
    discard_if_outdated(run.folder, [STAGE_TWO], best, run.terminal.say)
    if not (pairs := _pairs(run, best)) and (pairs := _pairs(run, [*best, *baseline[:1]])):
        run.terminal.warn(
            "Stage one has no two usable trials that can be paired, so stage two pairs it with the baseline."
        )
    if not pairs:
        run.terminal.warn("Stage two is left out: it needs two usable trials that take the same input.")
        return []
    # A parent that was damaged and trained again may rank otherwise now. Its pairs stay.
    by_id = {record.id: record for record in [*stage_one, *baseline]}
    for record in run.ledger.trials(STAGE_TWO):
        if record.parents and record.parents.keys() <= by_id.keys():
            first, second = (by_id[id] for id in record.parents)
            pairs.setdefault(record.params["pair"], (first, second))

    def method(params: Params) -> CoTeaching:
        checkpoints = [run.checkpoint(parent) for parent in pairs[params["pair"]]]
        return CoTeaching(
            checkpoints=checkpoints, forget_rate=params["forget_rate"], selection=stage.selection
        )

    noise = _estimate_noise(run, stage_one) if stage.centre_on_noise else None
    space = stage.space if noise is None else stage.space.around(noise)
    # Forget rates that the user has listed are all wanted, and so are the trials that extend a run.
    may_give_up = stage.give_up and isinstance(space.forget_rate, Range) and not run.folder.record.generation

    def suggest(trial: Trial) -> Params:
        params = space.suggest(trial, list(pairs))
        return inherited(pairs[params["pair"]][0].params) | params

    plan = SweepPlan(
        step=STAGE_TWO,
        trials=stage.trials,
        epochs=stage.epochs,
        schedule=stage.schedule,
        early_stopping=stage.early_stopping,
        suggest=suggest,
        starting_points=space.starting_points(list(pairs), noise, tries_bold=may_give_up),
        score_to_beat=_score_together(run, next(iter(pairs.values()))) if may_give_up else None,
        method=method,
        parents=lambda params: pairs[params["pair"]],
        may_diverge=True,
        uses_pre_cleaned=True,
        withholds=True,
        time_share=run.time_share(STAGE_TWO),
        may_be_skipped=True,
    )
    return run_sweep(run, plan)


def _unrelated(best_first: Sequence[TrialRecord]) -> list[TrialRecord]:
    """Those with weights. A finalist errs like the trial that it started from, so only the better counts."""
    by_origin: dict[str, TrialRecord] = {}
    for record in best_first:
        if record.checkpoint:
            by_origin.setdefault(record.params.get("start", record.id), record)
    return list(by_origin.values())


def _pairs(run: Run, records: Sequence[TrialRecord]) -> dict[str, Pair]:
    inputs = {record.id: run.member_spec(record.params).encoder.input for record in records}
    pairs = [(a, b) for a, b in combinations(records, 2) if inputs[a.id] == inputs[b.id]]
    if (
        len(pairs) > 1
        and not run.budget.is_spent
        and all(record.best.soft_accuracy is not None for record in records)
    ):
        pairs = _best_together_first(run, records, pairs)
    return {f"{a.id}+{b.id}": (a, b) for a, b in pairs}


def _best_together_first(run: Run, records: Sequence[TrialRecord], pairs: list[Pair]) -> list[Pair]:
    """By the likelihood under a pair's mean, which is high if both are good and they err differently."""
    ids, labels = [x.id for x in records], (run.val_labels_N, withheld_images(run).labels_N)
    of_splits = [dict(zip(ids, predict(run, records), strict=True)) for predict in (on_val, on_withheld)]

    def together(pair: Pair) -> float:
        means = ((found[pair[0].id] + found[pair[1].id]) / 2 for found in of_splits)
        return float(log_likelihoods(zip(means, labels, strict=True), run.config.metric).mean())

    return sorted(pairs, key=together, reverse=True)


def _score_together(run: Run, pair: Sequence[TrialRecord]) -> float:
    """On validation, before any Co-teaching."""
    predicted_N = sum(map(run.val_probabilities, pair[1:]), run.val_probabilities(pair[0])).argmax(1)
    return score(predicted_N, run.val_labels_N, run.config.metric)


def _estimate_noise(run: Run, stage_one: Sequence[TrialRecord]) -> float | None:
    """The share of wrong labels in stage two. It is stored, so that a continued search keeps its range."""
    state = run.folder.record
    if state.noise_after_stage_one is None and not run.budget.is_spent:
        state.noise_after_stage_one = estimate_noise(run, {STAGE_ONE: stage_one})
        run.folder.save_record()
        run.terminal.say(f"By stage one, about {state.noise_after_stage_one:.0%} of its labels are wrong.")
    return state.noise_after_stage_one
