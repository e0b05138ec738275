"""Running one step's trials on Ray Tune."""

import os
import shutil
import tempfile
from unittest import mock

from ray import tune

from cluster.sizing import TrialSize
from orchestrator.errors import RunError
from orchestrator.run import Run
from orchestrator.sweep.hooks import Listener, Scheduler, Searcher
from orchestrator.sweep.ledger import TrialRecord, ranked
from orchestrator.sweep.plan import SweepPlan
from orchestrator.sweep.recorder import Recorder
from trainables.ray_adapter import run_in_actor, run_on_train_worker

# The actor that starts a Ray Train worker only waits. Were it to reserve any CPU, even a fraction, it
# would keep a worker out, and enough of them would keep every worker out for ever.
TRAIN_DRIVER = {"CPU": 0, "memory": 256 << 20}
TUNE_SETTINGS = {
    # Tune's own handler would make Ctrl-C look like a finished sweep.
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
}


def run_sweep(run: Run, plan: SweepPlan) -> list[TrialRecord]:
    """Run a step, unless it has finished before. Returns its usable trials, best first."""
    if plan.step in run.folder.state.finished_steps:
        run.terminal.say(f"{plan.title}: finished earlier.", style="bold")
        return ranked(run.ledger.trials(plan.step))
    _discard_unfinished(run, plan.step)

    size = run.size_trials(plan.trials)
    run.terminal.say(_heading(plan, size), style="bold")
    with (
        run.step(plan.step) as step_run_id,
        run.terminal.progress(plan.title, plan.trials * plan.epochs) as advance,
    ):
        recorder = Recorder(run, plan, step_run_id, advance)
        try:
            _tune(recorder, size)
        finally:
            recorder.abandon()

        # `Tuner.fit` returns normally even when every trial failed.
        best_first = ranked(recorder.records.values())
        if plan.may_diverge and all(record.state == "diverged" for record in recorder.records.values()):
            run.terminal.warn(f"{plan.title} diverged, so the run goes on without it.")
            return []
        if not best_first:
            causes = dict.fromkeys(f"{record.state}: {record.error}" for record in recorder.records.values())
            heading = f"no trial of {plan.title.lower()} gave a usable model, so nothing was registered."
            raise RunError("\n  ".join([heading, *list(causes)[:3], f"Details are in {run.folder.log}."]))
        best = best_first[0]
        run.tracker.log(
            step_run_id, tags={"best_trial": best.id}, metrics={"val_accuracy": best.best.val_accuracy}
        )
    return best_first


def _tune(recorder: Recorder, size: TrialSize) -> None:
    plan = recorder.plan
    runner, reserved = (
        (run_in_actor, size.worker) if size.runner == "actor" else (run_on_train_worker, TRAIN_DRIVER)
    )
    with (
        tempfile.TemporaryDirectory(
            dir=recorder.run.folder.path, prefix=".tune-", ignore_cleanup_errors=True
        ) as scratch,
        mock.patch.dict(os.environ, TUNE_SETTINGS),
    ):
        tune.Tuner(
            tune.with_resources(runner, tune.PlacementGroupFactory([dict(reserved)])),
            tune_config=tune.TuneConfig(
                search_alg=Searcher(recorder, size.worker),
                scheduler=Scheduler(recorder) if plan.early_stopping.enabled else None,
                num_samples=plan.trials,
                max_concurrent_trials=size.at_once,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name=plan.step, storage_path=scratch, callbacks=[Listener(recorder)], verbose=0
            ),
        ).fit()


def _discard_unfinished(run: Run, step: str) -> None:
    """A step that was interrupted starts again."""
    for record in run.ledger.trials(step):
        shutil.rmtree(run.folder.trials / record.id, ignore_errors=True)
        run.ledger.remove(record)


def _heading(plan: SweepPlan, size: TrialSize) -> str:
    runner = "Ray Train workers" if size.runner == "train" else "Tune actors"
    device = f"{size.worker['GPU']:g} GPU" if "GPU" in size.worker else _count(int(size.worker["CPU"]), "CPU")
    images = f" on {plan.subset:,} images" if plan.subset else ""
    return (
        f"{plan.title}: {_count(plan.trials, 'trial')} of {_count(plan.epochs, 'epoch')}{images}, "
        f"{size.at_once} at a time, on {runner} with {device}"
    )


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
