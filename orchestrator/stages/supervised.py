"""Stage one, and what it shares with the baseline: both train new networks."""

import math
from collections.abc import Sequence
from dataclasses import replace

from orchestrator.config.schema import Config, EarlyStopping
from orchestrator.execution.run import Run
from orchestrator.runs.ledger import TrialRecord
from orchestrator.runs.steps import REFIT, STAGE_ONE, SUBSET
from orchestrator.sweep.plan import SweepPlan
from orchestrator.sweep.tuning import run_sweep
from search_spaces.stages import Params
from trainables.specs import MemberSpec, Schedule, Supervised


def stage_one_schedule(config: Config, images: int) -> tuple[int, Schedule]:
    """Stage one's epochs and schedule, with those of `warmup_steps` put before them."""
    stage = config.stage_one
    if not stage.warmup_steps:
        return stage.epochs, stage.schedule
    extra = math.ceil(stage.warmup_steps / config.training.steps_an_epoch(images))
    epochs = extra + stage.epochs
    milestones = tuple((extra + share * stage.epochs) / epochs for share in stage.schedule.milestones)
    return epochs, stage.schedule.model_copy(update={"warmup": extra / epochs, "milestones": milestones})


def sweep_stage_one(run: Run, baseline: Sequence[TrialRecord] = ()) -> list[TrialRecord]:
    """Search compression, temperatures, Mixup and the learning rate.

    After a search on a subset, its best settings are trained again on all images, and those are returned.
    If the time budget shortened the baseline, these trials are as short, which keeps the comparison fair.
    """
    stage, images = run.config.stage_one, run.data.manifest.counts["train"]
    subset = stage.subset if stage.subset and stage.subset < images else None
    epochs, schedule = stage_one_schedule(run.config, images)
    plan = SweepPlan(
        step=STAGE_ONE,
        trials=stage.trials,
        epochs=max((r.shortened_to or epochs for r in baseline if not r.is_fitted), default=epochs),
        schedule=schedule,
        early_stopping=stage.early_stopping,
        suggest=stage.space.suggest,
        starting_points=stage.space.starting_points(),
        method=lambda params: supervised_method(run, params),
        keep=max(run.config.stage_two.pair_from_top, run.config.ensemble.max_members),
        subset=subset,
        labels=run.cleaned_labels,
        time_share=run.time_share(SUBSET if subset else STAGE_ONE),
    )
    best_first = run_sweep(run, plan)
    if not subset:
        return best_first
    settings = [record.params for record in best_first[: run.config.stage_two.pair_from_top]]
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


def member_spec(run: Run, params: Params) -> MemberSpec:
    of_member = {key: value for key, value in params.items() if key in MemberSpec.model_fields}
    return MemberSpec(architecture=run.architecture, **of_member)


def supervised_method(run: Run, params: Params) -> Supervised:
    member = member_spec(run, params)
    return Supervised(member=member, mixup_alpha=params.get("mixup_alpha", 0), weights=run.weights)
