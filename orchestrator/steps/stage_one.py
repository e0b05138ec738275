"""Stage one, and what it shares with the baseline: both train new networks."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from coteach.auditing.teacher import Features
from coteach.runs.ledger import TrialRecord
from coteach.runs.steps import BASELINE, REFIT, STAGE_ONE, TEACHER
from orchestrator.config.schema import Config, EarlyStopping
from orchestrator.execution.run import Run
from orchestrator.plan import SCREENING
from orchestrator.steps.beliefs import judge_labels, predict_beliefs
from orchestrator.steps.ensemble import Candidates, best_ensemble
from orchestrator.steps.finalists import train_finalists
from orchestrator.sweep.extending import discard_if_outdated
from orchestrator.sweep.plan import SweepPlan
from orchestrator.sweep.tuning import run_sweep
from search_spaces.problem import Problem, t1_warmup
from search_spaces.space import Params
from trainables.specs import Schedule, Supervised

USUAL_NOISE = 0.2
"""Where there is nothing to estimate it with."""


def stage_one_schedule(config: Config, images: int) -> tuple[int, Schedule]:
    """Stage one's epochs and schedule, with those of `warmup_steps` put before them."""
    stage = config.stage_one
    if not stage.warmup_steps:
        return stage.epochs, stage.schedule
    extra = math.ceil(stage.warmup_steps / config.training.steps_an_epoch(images))
    epochs = extra + stage.epochs
    milestones = tuple((extra + share * stage.epochs) / epochs for share in stage.schedule.milestones)
    return epochs, stage.schedule.model_copy(update={"warmup": extra / epochs, "milestones": milestones})


def stage_one_plan(run: Run, baseline: Sequence[TrialRecord] = ()) -> SweepPlan:
    """If the time budget shortened the baseline, these trials are as short, to compare fairly."""
    stage, images = run.config.stage_one, run.manifest.counts["train"]
    subset = stage.subset if stage.subset and stage.subset < images else None
    epochs, schedule = stage_one_schedule(run.config, images)
    problem = _problem(run, baseline, subset or images, epochs) if stage.follow_data else None
    space = stage.space.around(problem) if problem else stage.space
    of_baseline = max((r.shortened_to or epochs for r in baseline if not r.is_fitted), default=epochs)
    return SweepPlan(
        step=STAGE_ONE,
        trials=stage.trials,
        epochs=min(epochs, of_baseline),
        schedule=schedule,
        early_stopping=stage.early_stopping,
        suggest=lambda trial: run.folder.record.symmetries | space.suggest(trial),
        starting_points=space.starting_points(problem),
        method=lambda params: supervised_method(run, params),
        keep=max(stage.finalists, run.config.stage_two.pair_from_top, run.config.ensemble.max_members),
        subset=subset,
        uses_pre_cleaned=True,
        withholds=True,
        prefers_late_epochs=run.config.withholds_labels,
        time_share=run.time_share(SCREENING if subset or stage.further_epochs else STAGE_ONE),
    )


def _problem(run: Run, baseline: Sequence[TrialRecord], images: int, epochs: int) -> Problem:
    """The noise rate is stored, so that a continued search keeps its ranges."""
    state = run.folder.record
    if state.noise_before_stage_one is None and STAGE_ONE not in state.finished_steps:
        can_estimate = baseline and not run.budget.is_spent
        state.noise_before_stage_one = _noise_at_first(run, baseline) if can_estimate else USUAL_NOISE
        run.folder.save_record()
    steps, noise = epochs * run.config.training.steps_an_epoch(images), state.noise_before_stage_one
    return Problem(len(run.manifest.classes), run.encoder.width, images, steps, noise or 0)


def _noise_at_first(run: Run, baseline: Sequence[TrialRecord]) -> float:
    """A head on frozen features learns most wrong labels by heart, so there each is left out in turn."""
    if not run.encoder.settings.frozen:
        return estimate_noise(run, {BASELINE: baseline})
    job = partial(Features.at_hand(run).audit, run.table.of("train").as_pre_cleaned())
    return round(run.do(job, "estimating the label noise").rate, 3)


def estimate_noise(run: Run, judges: Candidates) -> float:
    """The share of wrong labels among those of stages one and two."""
    train = run.table.of("train").as_pre_cleaned()
    (beliefs,) = predict_beliefs(run, [(best_ensemble(run, judges).ensemble.for_beliefs(), train)])
    return round(judge_labels(run, beliefs, train).rate, 3)


def sweep_stage_one(
    run: Run, baseline: Sequence[TrialRecord] = (), history: Sequence[TrialRecord] = ()
) -> list[TrialRecord]:
    """Search compression, temperatures, Mixup and the learning rate, and take the best trials further."""
    plan = stage_one_plan(run, baseline)
    best_first = run_sweep(run, _after(history, run, plan) if history else plan)
    if best_first and run.config.withholds_labels:
        # These networks cost far more than the baseline's heads, and the teacher is fitted again with them.
        run.budget.reserve(
            seconds_to_score(run, best_first[0]) + run.folder.record.finished_steps.get(TEACHER, 0) / 2
        )
    return train_finalists(run, plan, _refit(run, plan, best_first) if plan.subset else best_first)


def _refit(run: Run, plan: SweepPlan, best_first: Sequence[TrialRecord]) -> list[TrialRecord]:
    """After a search on a subset, its best settings are trained again on all images."""
    best = best_first[: run.config.stage_two.pair_from_top]
    discard_if_outdated(run.folder, [REFIT], best, run.terminal.say)
    settings = [record.params for record in best]
    refit = replace(
        plan,
        step=REFIT,
        trials=len(settings),
        early_stopping=EarlyStopping(enabled=False),
        starting_points=settings,
        subset=None,
        time_share=run.time_share(REFIT),
    )
    return run_sweep(run, refit)


def _after(history: Sequence[TrialRecord], run: Run, plan: SweepPlan) -> SweepPlan:
    """An earlier run's best settings come first. Its ranges stay, since today's may be narrowed otherwise."""
    space = run.config.stage_one.space
    return replace(
        plan,
        suggest=lambda trial: run.folder.record.symmetries | space.suggest(trial),
        starting_points=[record.params for record in history[: run.config.stage_two.pair_from_top]],
        history=history,
        warm_starts=run.carried.get(STAGE_ONE, ()),
    )


def supervised_method(run: Run, params: Params) -> Supervised:
    member = run.member_spec(params)
    warmup = t1_warmup(member.classes) if run.config.stage_one.warm_up_t1 and member.loss.t1 < 1 else 0
    return Supervised(member=member, mixup_alpha=params.get("mixup_alpha", 0), t1_warmup=warmup)


def seconds_to_score(run: Run, trial: TrialRecord) -> float:
    """For the largest ensemble on every image, if a forward pass is a third of a training step."""
    training, manifest = run.config.training, run.manifest
    an_epoch = training.steps_an_epoch(manifest.counts["train"]) * training.batch_size
    an_image = (
        min(result.seconds for result in trial.epochs) * run.sizer.resources.workers_per_trial / an_epoch
    )
    return (
        an_image / 3 * (sum(manifest.counts.values()) + manifest.unlabelled) * run.config.ensemble.max_members
    )
