"""Saying how long a run should take, from its plan and from timing a few steps on this hardware."""

import math
import statistics
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import optuna

from coteach.auditing.cache_names import entry_folder
from coteach.data.cache import is_complete
from coteach.networks.choosing import ChosenEncoder
from coteach.runs.steps import BASELINE, FINAL_REFIT, OF_STAGE_ONE, RELABEL, STAGE_ONE, STAGE_TWO
from orchestrator.config.trials import trial_settings
from orchestrator.execution.run import Run
from orchestrator.plan import Part, planned_parts
from search_spaces.space import Params
from trainables.specs import Supervised, TrialSpec
from trainables.timing import seconds_a_step, seconds_an_image

MAX_TRIALS_TO_TIME = 3
SECONDS_A_STEP_OF_A_HEAD = 0.003
# Beside its steps, a trial validates and saves. Co-teaching also judges each batch before it learns from it.
OVERHEAD, OVERHEAD_OF_PAIRS = 1.15, 1.5
SECONDS_A_PART = 8


def announce_duration(run: Run) -> None:
    """Of the steps that have not finished. Early stopping can only shorten them."""
    config, done = run.config, run.folder.record.finished_steps
    if config.data.train is None:  # The demo takes a minute.
        return
    if not (parts := [part for part in planned_parts(config) if part.name not in done]):
        return
    with run.without_failing("forecast", "The run's time could not be estimated"):
        uncached = [x for x in run.embedding_encoders if not is_complete(run.data.entries[x.id])]
        if config.time_budget:
            _warn_if_over_budget(run, seconds_of_features(run, uncached))
            return
        of_search = statistics.mean(_seconds_a_step(run, _first_trials(run)))
        (of_baseline,) = _seconds_a_step(run, [{}]) if len(run.encoders) > 1 else [of_search]
        seconds = {
            x.name: _seconds_of(run, x, of_baseline if x.name == BASELINE else of_search) for x in parts
        }
        if run.second_view and run.has_symmetries_to_find:
            turned = replace(run.second_view, averages_turns=True)
            uncached += [turned] * (not is_complete(entry_folder(turned, run.prepared)))
        at_most = seconds_of_features(run, uncached) + sum(seconds.values())
        text = f"This should take about {in_words(at_most)}"
        if config.withholds_labels and STAGE_ONE in seconds:
            later = sum(
                seconds[x.name] for x in parts if x.trials and x.name not in (BASELINE, *OF_STAGE_ONE)
            )
            text += f", or {in_words(at_most - later)} if stage one shows that training does not pay"
        run.terminal.say(f"{text}. --time-budget sets a limit.", style="bold")


def _warn_if_over_budget(run: Run, seconds: float) -> None:
    if seconds and time.monotonic() + seconds > run.budget.deadline(1):
        run.terminal.warn(
            f"The features alone take about {in_words(seconds)}, so the time budget will be overrun. "
            "They are cached for later commands. --no-pretrained does without them."
        )


def in_words(seconds: float) -> str:
    minutes = max(1, round(seconds / 60))
    return f"{minutes / 60:.1f} hours" if minutes >= 120 else f"{minutes} minute{'s' * (minutes > 1)}"


def _first_trials(run: Run) -> list[Params]:
    space = run.config.stage_one.space
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    count = min(MAX_TRIALS_TO_TIME, run.config.stage_one.trials) if space.further else 1
    for point in space.starting_points()[:count]:
        study.enqueue_trial(point)
    return [space.suggest(study.ask()) for _ in range(count)]


def _seconds_a_step(run: Run, trials: list[Params]) -> list[float]:
    size, jobs = run.sizer.trials(run.config.stage_one.trials), []
    for params in trials:
        member, settings = run.member_spec(params), trial_settings(run.config, params)
        if not member.encoder.frozen_features:
            spec = TrialSpec(
                data=run.data,
                folder=run.folder.trials,
                method=Supervised(member=member),
                seed=0,
                epochs=1,
                learning_rate=settings.learning_rate,
                training=settings.training,
                augmentation=settings.augmentation,
                speed=run.config.speed.model_copy(update={"compile": False}),
            )
            jobs.append(partial(seconds_a_step, spec, size.worker["CPU"]))
    shared = size.workers * size.worker.get("GPU", 1)
    timed = [seconds / shared for seconds in run.do_all(jobs, "timing a few steps")]
    return timed + [SECONDS_A_STEP_OF_A_HEAD] * (len(trials) - len(jobs))


def _seconds_of(run: Run, part: Part, a_step: float) -> float:
    if not part.trials:
        return SECONDS_A_PART
    images = run.manifest.counts["train"]
    subset = run.config.stage_one.subset if part.name == STAGE_ONE else None
    steps = run.config.training.steps_an_epoch(min(subset or images, images))
    if part.name.startswith((RELABEL, FINAL_REFIT)):
        steps = run.config.relabel.steps_an_epoch(run.config.training, images)
    waves = math.ceil(part.trials / run.sizer.trials(part.trials).at_once)
    overhead = OVERHEAD_OF_PAIRS if part.name == STAGE_TWO else OVERHEAD
    is_warm = run.config.warm_start.source and part.name not in (STAGE_TWO, FINAL_REFIT)
    epochs = math.ceil(part.epochs * (run.config.warm_start.epoch_share if is_warm else 1))
    return SECONDS_A_PART + waves * epochs * steps * a_step * overhead


def seconds_of_features(run: Run, encoders: Sequence[ChosenEncoder]) -> float:
    """For every image to pass through each of these."""
    jobs = [
        partial(seconds_an_image, x.embedding_spec(run.manifest), run.data, x.settings.fast_features)
        for x in encoders
    ]
    workers = run.bulk_executor.workers_for(len(run.table))
    return sum(run.do_all(jobs, "timing the features")) * len(run.table) / workers
