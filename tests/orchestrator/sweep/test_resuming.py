"""A step's bookkeeping, with a real ledger, Optuna, ASHA and MLflow. The test plays Tune and the workers."""

import math
import time
import uuid
from contextlib import contextmanager, suppress
from itertools import count, product
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy

from benchmarks.integrity import results_of
from cluster.sizing import TrialSize
from coteach.core.errors import RunError
from coteach.core.executor import LocalExecutor
from coteach.core.files import write_array, write_atomically
from coteach.core.terminal import Terminal
from coteach.runs.folder import RunFolder
from coteach.runs.ledger import EpochResult, Ledger, checkpoint_file, val_probabilities_file
from coteach.runs.record import RunRecord
from coteach.serving.mlflow_store import connect
from orchestrator.config.loading import load_config
from orchestrator.config.schema import EarlyStopping
from orchestrator.execution.budget import Budget
from orchestrator.execution.run import Run
from orchestrator.execution.sizer import Sizer
from orchestrator.sweep.damage import mend_run
from orchestrator.sweep.dispatch import Dispatcher
from orchestrator.sweep.hooks import Scheduler, Searcher
from orchestrator.sweep.plan import SweepPlan
from orchestrator.sweep.recorder import Recorder
from orchestrator.tracking.tracker import PARENT, Tracker
from search_spaces.stages import StageOneSpace
from tests.runs import plain_inputs
from tests.support import member_spec
from trainables.ray_adapter import FAILED, OUT_OF_MEMORY, STARTED, STORAGE_FAULT, as_message
from trainables.specs import Schedule, Supervised, TrialSpec

TRIALS, EPOCHS = 8, 4
CONFIG = load_config()


class Killed(BaseException):
    pass


class MortalLedger(Ledger):
    """Its driver dies just before, or just after, one of its writes."""

    def __init__(self, folder, moments):
        super().__init__(folder)
        self.moments = moments

    def save(self, record):
        for act in lambda: None, lambda: Ledger.save(self, record):
            act()
            self.moments -= 1
            if not self.moments:
                raise Killed


@pytest.fixture(scope="module")
def connection(tmp_path_factory):
    return connect(f"sqlite:///{tmp_path_factory.mktemp('store')}/mlflow.db", "resuming")


@pytest.fixture
def driver(connection, prepared):
    @contextmanager
    def start(out, trials=TRIALS, lives_for=math.inf, seconds=math.inf, **changes):
        folder, tracker, space = RunFolder(out, RunRecord()), Tracker(connection), StageOneSpace()
        here, sizer = LocalExecutor(1, False), Sizer(CONFIG.resources, [{"CPU": 1}])
        encoders = plain_inputs(CONFIG, prepared).encoders
        run = Run(
            CONFIG, None, prepared, encoders, folder, Terminal(), here, here, Budget(), tracker, sizer, False
        )
        run.ledger = MortalLedger(folder.ledger, lives_for)
        plan = SweepPlan(
            step="stage_one",
            trials=trials,
            epochs=EPOCHS,
            schedule=Schedule(),
            early_stopping=EarlyStopping(),
            suggest=space.suggest,
            starting_points=space.starting_points()[:1],
            method=lambda params: Supervised(member=member_spec()),
            keep=2,
            **changes,
        )
        # Not in a `with`: a killed driver closes nothing.
        tracker.outbox.insist(lambda: tracker._open_tree(folder, {}))
        tracker.start(plan.step, PARENT)
        try:
            mend_run(run)
            recorder = Recorder(run, plan)
            recorder.catch_up()
            yield Dispatcher(recorder, TrialSize("actor", {"CPU": 1}, 1), lambda: time.monotonic() + seconds)
        except Killed:
            if lives_for % 2:  # MLflow may be up to date, or may have heard nothing.
                tracker.outbox.discard()
            raise
        finally:
            assert tracker.outbox.flush(60)

    return start


def play(dispatcher, loses_worker=lambda spec, epoch: False, seconds_an_epoch=0.01):
    searcher, scheduler = Searcher(dispatcher), Scheduler(dispatcher)
    while (config := searcher.suggest(id := uuid.uuid4().hex)) != searcher.FINISHED:
        spec = TrialSpec.model_validate_json(config["trial"])
        assert not spec.epochs_done or checkpoint_file(spec.folder, spec.epochs_done).exists()
        for epoch in range(spec.epochs_done + 1, spec.epochs + 1):
            if loses_worker(spec, epoch) or (
                spec.limit_file.exists() and epoch > int(spec.limit_file.read_bytes())
            ):
                break
            write_atomically(checkpoint_file(spec.folder, epoch), safetensors.numpy.save({"x": np.ones(9)}))
            write_array(val_probabilities_file(spec.folder, epoch), np.ones(9))
            score = min(epoch, 3) / 3 * (1 - abs(spec.learning_rate - 0.15))
            scores = {"val_accuracy": score, "best_val_accuracy": score, "train_loss": 1 - score}
            result = EpochResult(
                epoch=epoch, learning_rate=0, kept_features=[1], seconds=seconds_an_epoch, **scores
            )
            scheduler.on_trial_result(None, SimpleNamespace(trial_id=id), as_message([result]))
            dispatcher.on_message(id, as_message([result]))
        dispatcher.on_end(id)
    return dispatcher.recorder.records


def stored_files(out):
    return sorted(file.relative_to(out) for file in (out / "trials").rglob("*"))


@pytest.mark.parametrize("lifetimes", [[3, 4], [7, 10, 5, 13]])
def test_a_driver_killed_around_every_write_ends_as_an_unbroken_one(driver, tmp_path, lifetimes):
    unbroken, out = tmp_path / "unbroken", tmp_path / "out"
    with driver(unbroken) as dispatcher:
        records = play(dispatcher)
    assert {record.state for record in records} == {"finished", "stopped"}
    assert len({record.params["learning_rate"] for record in records}) == TRIALS
    assert len(list((unbroken / "trials").iterdir())) == 2

    for kills in count():
        with suppress(Killed), driver(out, lives_for=lifetimes[kills % len(lifetimes)]) as dispatcher:
            play(dispatcher)
            break
    assert kills > 8
    assert (results_of(out), stored_files(out)) == (results_of(unbroken), stored_files(unbroken))

    tracker = dispatcher.recorder.run.tracker
    runs = tracker.client.search_runs(
        [tracker.experiment_id], f"tags.`coteach.root_run` = '{tracker.run_id}'"
    )
    assert sorted(run.info.run_name for run in runs) == ["stage_one", *(record.id for record in records)]
    for record in records:
        info = tracker.client.get_run(tracker.run_ids[record.id]).info
        assert info.status == "FINISHED" and info.end_time >= info.start_time
        curve = tracker.client.get_metric_history(tracker.run_ids[record.id], "val_accuracy")
        assert sorted((m.step, m.value) for m in curve) == [(r.epoch, r.val_accuracy) for r in record.epochs]


@pytest.mark.parametrize(("trials", "expected"), [(1, 2), (5, 5)])
def test_the_trial_count_may_change_and_begun_trials_are_finished(driver, tmp_path, trials, expected):
    with suppress(Killed), driver(tmp_path, trials=3, lives_for=16) as dispatcher:
        play(dispatcher)
    with driver(tmp_path, trials=trials) as dispatcher:
        assert [bool(record.epochs) and record.state != "running" for record in play(dispatcher)] == [
            True
        ] * expected


def test_a_lost_worker_costs_its_epoch_and_a_trial_that_keeps_killing_it_fails_alone(driver, tmp_path):
    lost = set()

    def loses_worker(spec, epoch):
        if spec.folder.name == "stage_one-001":
            return epoch == 2
        return epoch not in lost and not lost.add(epoch)

    with driver(tmp_path, trials=3) as dispatcher:
        first, second, third = play(dispatcher, loses_worker)
    assert [result.epoch for result in first.epochs] == [1, 2, 3, 4]
    assert second.state == "failed" and "3 times in epoch 2" in second.error
    assert third.checkpoint


def test_a_faulty_node_stops_the_run_and_uses_up_no_trial(driver, tmp_path):
    with driver(tmp_path, trials=1) as dispatcher:
        play(dispatcher)
    with driver(tmp_path) as dispatcher, pytest.raises(RunError, match="the last on node-7 with: no CUDA"):
        searcher = Searcher(dispatcher)
        for id in "abc":
            searcher.suggest(id)
            dispatcher.on_message(id, {STARTED: ("node-7", 1), FAILED: "no CUDA"})
            dispatcher.on_end(id)
    with driver(tmp_path) as dispatcher:
        dispatcher.recorder.retry_failures()
    with driver(tmp_path) as dispatcher:
        assert [record.error for record in play(dispatcher)] == [None] * TRIALS


def test_a_fault_of_the_storage_stops_the_run_and_fails_no_trial(driver, tmp_path):
    with driver(tmp_path) as dispatcher, pytest.raises(RunError, match=r"No space left.*same command"):
        Searcher(dispatcher).suggest("a")
        dispatcher.on_message("a", {STORAGE_FAULT: "No space left on device"})
    assert [record.state for record in Ledger(tmp_path / "ledger").trials("stage_one")] == ["running"]


@pytest.mark.parametrize(
    ("seconds", "may_be_skipped", "lengths"), [(150, False, [3]), (-1, False, [1]), (-1, True, [])]
)
def test_the_deadline_shortens_a_trial_and_starts_no_more(driver, tmp_path, seconds, may_be_skipped, lengths):
    with driver(tmp_path, seconds=seconds, may_be_skipped=may_be_skipped) as dispatcher:
        records = play(dispatcher, seconds_an_epoch=100)
    assert [(len(record.epochs), record.state) for record in records] == [(n, "finished") for n in lengths]


def test_trials_that_are_all_needed_share_the_time(driver, tmp_path):
    with driver(tmp_path, trials=2, seconds=450, needs_every_trial=True) as dispatcher:
        first, second = play(dispatcher, seconds_an_epoch=100)
    assert len(first.epochs) < EPOCHS and second.epochs


def test_the_wait_for_a_first_node_shortens_no_trial(driver, tmp_path):
    with driver(tmp_path, trials=1, seconds=2) as dispatcher:
        time.sleep(2)
        assert [len(record.epochs) for record in play(dispatcher, seconds_an_epoch=1e-6)] == [EPOCHS]


def test_a_continued_step_starts_no_trial_that_its_earlier_epochs_show_to_be_too_long(driver, tmp_path):
    with driver(tmp_path, trials=1) as dispatcher:
        play(dispatcher, seconds_an_epoch=100)
    with driver(tmp_path, seconds=150) as dispatcher:
        assert dispatcher.is_done


@pytest.mark.parametrize(
    "pattern", ["trials/stage_one-000/*.safetensors", "trials/stage_one-000/*.npy", "ledger/*-000.json"]
)
@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_trial_with_a_damaged_file_starts_again_and_no_other_does(
    driver, tmp_path, capsys, pattern, is_deleted
):
    with driver(tmp_path, trials=2) as dispatcher:
        _, other = play(dispatcher)
    before, (file,) = results_of(tmp_path), tmp_path.glob(pattern)
    file.unlink() if is_deleted else file.write_bytes(file.read_bytes()[:-20])
    with driver(tmp_path, trials=2) as dispatcher:
        first, second = play(dispatcher)
    assert f"{file} is damaged or missing, so stage_one-000 starts again" in capsys.readouterr().out
    assert (results_of(tmp_path), second) == (before, other)
    tracker = dispatcher.recorder.run.tracker
    assert len(tracker.client.get_metric_history(tracker.run_ids[first.id], "val_accuracy")) == EPOCHS


def test_a_lost_worker_that_leaves_a_damaged_checkpoint_starts_its_trial_again(driver, tmp_path):
    epochs = []

    def loses_worker(spec, epoch):
        epochs.append(epoch)
        if len(epochs) == 3:
            checkpoint_file(spec.folder, 2).write_bytes(b"cut")
        return len(epochs) == 3

    with driver(tmp_path, trials=1) as dispatcher:
        (record,) = play(dispatcher, loses_worker)
    assert (epochs, record.state) == ([1, 2, 3, 1, 2, 3, 4], "finished")


def test_a_finished_sweep_that_mends_a_trial_starts_no_other_and_keeps_all_weights(driver, tmp_path):
    with driver(tmp_path, trials=3) as dispatcher:
        (lost,) = (record for record in play(dispatcher) if not record.checkpoint)
        dispatcher.recorder.run.folder.record.finished_steps["stage_one"] = 1
        dispatcher.recorder.run.folder.save_record()
    (tmp_path / f"ledger/{lost.id}.json").write_text("{")
    with driver(tmp_path, trials=8) as dispatcher:
        assert [bool(record.checkpoint) for record in play(dispatcher)] == [True] * 3


@pytest.mark.parametrize(("score_to_beat", "trials"), [(0.95, 2), (0.5, 5), (None, 5)])
def test_a_search_ends_early_unless_it_clearly_beats_its_score(driver, tmp_path, score_to_beat, trials):
    with driver(tmp_path, trials=5, score_to_beat=score_to_beat) as dispatcher:
        assert len(play(dispatcher)) == trials
    with driver(tmp_path, trials=5, score_to_beat=score_to_beat) as dispatcher:
        assert dispatcher.is_done


def test_a_trial_that_outgrows_its_part_of_a_gpu_goes_on_with_a_whole_one(driver, tmp_path):
    with driver(tmp_path) as dispatcher:
        dispatcher.size = TrialSize("train", {"CPU": 1, "GPU": 0.5}, 2)
        searcher = Searcher(dispatcher)
        first = searcher.suggest("a")
        dispatcher.on_message("a", {FAILED: "out of memory", OUT_OF_MEMORY: "out of memory"})
        dispatcher.on_end("a")
        again = searcher.suggest("b")
        assert (again["trial"], again["resources"]["GPU"]) == (first["trial"], 1)
        assert searcher.suggest("c") is None
        dispatcher.on_message("b", {FAILED: "out of memory"})
        dispatcher.on_end("b")
        assert [record.state for record in dispatcher.recorder.records] == ["failed"]


def test_a_batch_that_outgrows_a_whole_gpu_is_halved_until_it_is_too_small(driver, tmp_path):
    with driver(tmp_path) as dispatcher:
        searcher, sizes = Searcher(dispatcher), []
        while not dispatcher.recorder.records or dispatcher.recorder.records[0].state == "running":
            sizes.append(TrialSpec.model_validate_json(searcher.suggest("a")["trial"]).training.batch_size)
            dispatcher.on_message("a", {FAILED: "out of memory", OUT_OF_MEMORY: "out of memory"})
            dispatcher.on_end("a")
        assert sizes == [128, 64, 32, 16, 8]
        assert [record.error for record in dispatcher.recorder.records] == ["out of memory"]


def test_with_many_trials_at_once_mlflow_still_gets_every_epoch(driver, tmp_path):
    def message(epoch):
        scores = {"val_accuracy": 0.5, "best_val_accuracy": 0.5, "train_loss": 1 / epoch}
        return as_message([EpochResult(epoch=epoch, learning_rate=0, kept_features=[1], seconds=1, **scores)])

    with driver(tmp_path, trials=10) as dispatcher:
        dispatcher.size, searcher = TrialSize("actor", {"CPU": 1}, 10), Searcher(dispatcher)
        ids = [id for id in "abcdefghij" if searcher.suggest(id)]
        for epoch, id in product(range(1, EPOCHS + 1), ids):
            dispatcher.on_message(id, message(epoch))
        for id in ids:
            dispatcher.on_end(id)
    tracker = dispatcher.recorder.run.tracker
    for number in range(10):
        run_id = tracker.run_ids[f"stage_one-{number:03d}"]
        assert sorted(m.step for m in tracker.client.get_metric_history(run_id, "train_loss")) == [1, 2, 3, 4]
        assert "learning_rate" in tracker.client.get_run(run_id).data.params
