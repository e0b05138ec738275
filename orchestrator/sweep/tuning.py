"""Running one step's trials on Ray Tune."""

import gc
import os
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from unittest import mock

from ray import tune

from cluster.sizing import TrialSize
from coteach.core.errors import NoModelError
from coteach.runs.ledger import TrialRecord, ranked
from orchestrator.execution.run import Run
from orchestrator.sweep.dispatch import Dispatcher
from orchestrator.sweep.hooks import Listener, Scheduler, Searcher
from orchestrator.sweep.plan import SweepPlan
from orchestrator.sweep.recorder import Recorder
from orchestrator.sweep.worker_groups import MEMORY_TO_WAIT, place_to_wait
from trainables.ray_adapter import run_in_actor, run_on_train_workers

TRAIN_DRIVER = {"CPU": 0, "memory": MEMORY_TO_WAIT}
TUNE_SETTINGS = {
    # Tune's own handler would make Ctrl-C look like a finished sweep.
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    # Not every message of a worker holds a score.
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    # Tune would start a preempted trial again by itself, from the epoch at which the attempt began, and
    # the attempt's Ray Train workers would stay reserved.
    "RAY_TRAIN_COUNT_PREEMPTION_AS_FAILURE": "1",
    # Nothing reads Tune's own records.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
}


def run_sweep(run: Run, plan: SweepPlan) -> list[TrialRecord]:
    """Run a step, or what is left of it. Returns its usable trials, best first."""
    is_finished = plan.step in run.folder.record.finished_steps
    with run.step(plan.step):
        if is_finished:
            recorder = Recorder(run, plan)
            recorder.catch_up()
            run.terminal.say(
                f"{plan.title}: finished earlier, with {_count(len(recorder.records), 'trial')}.", "bold"
            )
        else:
            with run.terminal.progress(plan.title, plan.trials * plan.epochs) as advance:
                recorder = Recorder(run, plan, advance)
                _run_rest(recorder)
        if (best_first := _conclude(recorder)) and not best_first[0].has_learnt_val:
            run.tracker.log_best(plan.step, best_first[0])
    return best_first


def _run_rest(recorder: Recorder) -> None:
    run, plan, records = recorder.run, recorder.plan, recorder.records
    size = run.sizer.trials(plan.trials)
    run.terminal.say(_heading(plan, size), style="bold")
    recorder.retry_failures()
    if records:
        unfinished = sum(record.state == "running" for record in records)
        run.terminal.say(
            f"  Continuing: {len(records) - unfinished} ended earlier, and {unfinished} under way."
        )
    recorder.catch_up()
    dispatcher = Dispatcher(recorder, size, lambda: run.budget.deadline(plan.time_share))
    if not dispatcher.is_done:
        _tune(dispatcher)

    if len(records) < plan.trials and dispatcher.sees_no_gain:
        run.folder.record.notes[plan.step] = (
            f"{plan.title} ended after {len(records)} of its {plan.trials} trials, as none clearly beat "
            f"the {plan.score_to_beat:.1%} on validation that it started from."
        )
        return
    cuts = [f"ran {len(records)} of its {_count(plan.trials, 'trial')}"] * (len(records) < plan.trials)
    if shortened := sum(bool(record.shortened_to) for record in records):
        cuts.append(f"ended {_count(shortened, 'trial')} before epoch {plan.epochs}")
    if cuts:
        run.folder.record.notes[plan.step] = (
            f"To keep to the time budget, {plan.title.lower()} {' and '.join(cuts)}."
        )


def _conclude(recorder: Recorder) -> list[TrialRecord]:
    """`Tuner.fit` returns normally even when every trial failed."""
    run, plan, records = recorder.run, recorder.plan, recorder.records
    if (best_first := ranked(records)) or not records:
        return best_first
    if plan.may_diverge and all(record.state == "diverged" for record in records):
        run.terminal.warn(f"{plan.title} diverged, so the run goes on without it.")
        return []
    causes = dict.fromkeys(f"{record.state}: {record.error}" for record in records)
    heading = f"no trial of {plan.title.lower()} gave a usable model, so nothing was registered."
    raise NoModelError("\n  ".join([heading, *list(causes)[:3], f"Details are in {run.folder.log}."]))


def _tune(dispatcher: Dispatcher) -> None:
    plan, size = dispatcher.recorder.plan, dispatcher.size
    runner, reserved = (
        (run_in_actor, size.worker)
        if size.runner == "actor"
        else (run_on_train_workers, TRAIN_DRIVER | place_to_wait(size))
    )
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        mock.patch.dict(os.environ, TUNE_SETTINGS, TUNE_MAX_PENDING_TRIALS_PG=str(size.at_once)),
        _short_collections(),
        closing(dispatcher.groups),
    ):
        tune.Tuner(
            tune.with_resources(runner, tune.PlacementGroupFactory([dict(reserved)])),
            tune_config=tune.TuneConfig(
                search_alg=Searcher(dispatcher),
                scheduler=Scheduler(dispatcher) if plan.early_stopping.enabled else None,
                num_samples=-1,  # The dispatcher says how many start, and when.
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name=plan.step, storage_path=scratch, callbacks=[Listener(dispatcher)], verbose=0
            ),
        ).fit()


@contextmanager
def _short_collections() -> Iterator[None]:
    """A full garbage collection would go through all that the driver has imported, for 0.15 s or more."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def _heading(plan: SweepPlan, size: TrialSize) -> str:
    runner = "Ray Train workers" if size.runner == "train" else "Tune actors"
    device = f"{size.worker['GPU']:g} GPU" if "GPU" in size.worker else _count(int(size.worker["CPU"]), "CPU")
    images = f" on {plan.subset:,} images" if plan.subset else ""
    workers = f", {size.workers} a trial" if size.workers > 1 else ""
    return (
        f"{plan.title}: {_count(plan.trials, 'trial')} of {_count(plan.epochs, 'epoch')}{images}, "
        f"{size.at_once} at a time, on {runner} with {device}{workers}"
    )


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
