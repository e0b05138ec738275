"""One contract for both runners, on a real Ray of two CPUs and a real MLflow store."""

from types import SimpleNamespace

import numpy as np
import pytest
import ray
from optuna.trial import TrialState

from coteach.networks.checkpoints import Checkpoint
from orchestrator.config.loading import load_config
from orchestrator.config.schema import EarlyStopping
from orchestrator.steps.stage_two import sweep_stage_two
from orchestrator.sweep.plan import SweepPlan
from orchestrator.sweep.tuning import run_sweep
from tests.runs import started
from tests.support import member_spec, trial_spec
from trainables.engine.loop import TrainingLoop
from trainables.specs import CoTeaching, Schedule, Supervised

EPOCHS = 6
METHOD = Supervised(member=member_spec(compression="nested", t1=0.7, t2=1.2), mixup_alpha=0.4)
# In the order in which they start. The last one shows that the others left no resources held.
LEARNING_RATES = {"good": 0.05, "diverging": 1e30, "broken": 0.05, "poor": 1e-12, "last": 0.04}
GOOD, DIVERGING, BROKEN, POOR, LAST = range(5)


@pytest.fixture(scope="module", params=["actor", pytest.param("train", marks=pytest.mark.slow)])
def swept(request, cluster, prepared, tmp_path_factory):
    out, studies = tmp_path_factory.mktemp(request.param), []
    settings = {
        "resources.runner": request.param,
        "tracking_uri": f"sqlite:///{tmp_path_factory.getbasetemp()}/runners.db",
        "training.batch_size": 32,
        "stage_two": {"trials": 1, "epochs": 2, "centre_on_noise": False},
    }

    def suggest(trial):
        studies.append(trial.study)
        kind = trial.suggest_categorical("kind", list(LEARNING_RATES))
        return {"kind": kind, "learning_rate": LEARNING_RATES[kind]}

    missing = CoTeaching(checkpoints=[out / "missing-1", out / "missing-2"], forget_rate=0)
    plan = SweepPlan(
        step="stage_one",
        trials=len(LEARNING_RATES),
        epochs=EPOCHS,
        schedule=Schedule(),
        early_stopping=EarlyStopping(grace=0.5),
        suggest=suggest,
        starting_points=[{"kind": kind} for kind in LEARNING_RATES],
        method=lambda params: missing if params["kind"] == "broken" else METHOD,
        keep=2,
    )
    with started(load_config(None, settings.items()), prepared, out) as run:
        ranking = run_sweep(run, plan)
        pairs = sweep_stage_two(run, ranking[:2], baseline=[])
    records = run.ledger.trials("stage_one")
    return SimpleNamespace(
        run=run, plan=plan, ranking=ranking, records=records, pairs=pairs, study=studies[0]
    )


def test_the_ledger_and_optuna_know_how_each_trial_ended(swept):
    assert [r.state for r in swept.records] == ["finished", "diverged", "failed", "stopped", "finished"]
    complete, fail, pruned = TrialState.COMPLETE, TrialState.FAIL, TrialState.PRUNED
    assert [trial.state for trial in swept.study.trials] == [complete, fail, fail, pruned, complete]
    assert [[e.epoch for e in r.epochs] for r in swept.records] == [
        list(range(1, count + 1)) for count in (EPOCHS, 0, 0, EPOCHS // 2, EPOCHS)
    ]
    assert swept.study.trials[GOOD].value == swept.records[GOOD].best.val_accuracy > 0.9


def test_failures_name_their_cause_and_never_rank(swept):
    assert "stopped being finite in epoch 1" in swept.records[DIVERGING].error
    assert swept.records[BROKEN].error.startswith("FileNotFoundError")
    assert "missing-1" in swept.records[BROKEN].error
    assert [record.number for record in swept.ranking] == [GOOD, LAST, POOR]


def test_a_trial_trains_as_the_bare_loop_does(swept, prepared, tmp_path):
    import torch

    record, config = swept.records[LAST], swept.run.config
    shared = {"training": config.training, "augmentation": config.augmentation}
    spec = trial_spec(
        prepared, tmp_path, method=METHOD, seed=record.seed, epochs=EPOCHS, learning_rate=0.04, **shared
    )
    first = next(iter(TrainingLoop(spec, torch.device("cpu"))))
    assert record.epochs[0].train_loss == pytest.approx(first.train_loss, rel=1e-3)


def test_only_the_best_epochs_of_the_best_trials_keep_their_weights(swept, prepared):
    folder = swept.run.folder
    named = {path for r in swept.records for path in (r.checkpoint, r.val_probabilities) if path}
    assert {path.relative_to(folder.path).as_posix() for path in folder.trials.glob("stage_one-*/*")} == named
    assert [record.number for record in swept.records if record.checkpoint] == [GOOD, LAST]
    assert Checkpoint.load(swept.run.checkpoint(swept.ranking[0])).header.epoch == swept.ranking[0].best.epoch
    assert len(list(folder.trials.glob("stage_one-*"))) == 2
    for record in swept.ranking[:2]:
        predicted = np.load(folder.path / record.val_probabilities).argmax(1)
        assert (predicted == prepared.split("val").labels).mean() == record.best.val_accuracy


def test_mlflow_has_each_trials_curve_and_status(swept):
    client, run_ids = swept.run.tracker.client, swept.run.tracker.run_ids
    statuses = [client.get_run(run_ids[record.id]).info.status for record in swept.records]
    assert statuses == ["FINISHED", "FAILED", "FAILED", "FINISHED", "FINISHED"]
    for record in swept.records:
        curve = sorted((m.step, m.value) for m in client.get_metric_history(run_ids[record.id], "train_loss"))
        assert curve == [(result.epoch, result.train_loss) for result in record.epochs]


def test_stage_two_starts_from_two_different_trials(swept):
    (pair,) = swept.pairs
    assert pair.parents == {record.id: record.checkpoint for record in swept.ranking[:2]}
    assert len(pair.epochs) == len(Checkpoint.load(swept.run.checkpoint(pair)).members()) == 2


def test_later_trials_run_in_the_processes_of_earlier_ones(swept):
    """Two run at once, and the broken trial takes its process with it."""
    assert len({start.process for record in swept.records for start in record.attempts}) <= 3


def test_a_finished_step_is_read_back_from_the_ledger(swept):
    assert run_sweep(swept.run, swept.plan) == swept.ranking


def test_no_resources_stay_reserved(swept):
    everything = ray.util.placement_group([{"CPU": 2}])
    assert everything.wait(60)
    ray.util.remove_placement_group(everything)
