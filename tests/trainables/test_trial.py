import pytest

from benchmarks.integrity import TIMES
from benchmarks.loopback import wait_until
from coteach.runs.ledger import TrialRecord, checkpoint_file
from tests.support import trial_spec
from tests.trainables.test_loop import CPU
from trainables.engine.loop import TrainingLoop
from trainables.engine.trial import run_trial
from trainables.specs import Reporting


def test_the_next_epoch_trains_while_one_is_reported_and_changes_nothing_in_it(prepared, tmp_path):
    expected = list(TrainingLoop(trial_spec(prepared, tmp_path / "in turn"), CPU))
    loop, results = TrainingLoop(trial_spec(prepared, tmp_path), CPU), []

    def report(result):
        assert checkpoint_file(tmp_path, result.epoch).exists()
        wait_until(lambda: loop.epoch == min(3, result.epoch + 1), 60)
        results.append(result)

    run_trial(loop, report)
    assert [r.model_dump(exclude=TIMES) for r in results] == [r.model_dump(exclude=TIMES) for r in expected]
    for file in (tmp_path / "in turn").iterdir():
        assert (tmp_path / file.name).read_bytes() == file.read_bytes()


def test_an_epoch_that_the_limit_came_too_late_for_is_neither_saved_nor_reported(prepared, tmp_path):
    loop, epochs = TrainingLoop(trial_spec(prepared, tmp_path), CPU), []

    def report(result):
        wait_until(lambda: loop.epoch == 2, 60)
        loop.spec.limit_file.write_text("1")
        epochs.append(result.epoch)

    run_trial(loop, report)
    assert epochs == [1] and not checkpoint_file(tmp_path, 2).exists()


def test_a_limit_ends_the_epoch_under_way_at_its_next_step(prepared, tmp_path):
    loop, steps = TrainingLoop(trial_spec(prepared, tmp_path), CPU), []

    def count(head, features):
        steps.append(head.training)
        if sum(steps) == loop.batches.steps + 2:
            loop.epochs = 1

    loop.step.members[0].head.register_forward_pre_hook(count)
    assert [result.epoch for result in loop] == [1]
    assert sum(steps) == loop.batches.steps + 2


@pytest.mark.parametrize("epoch", [1, 3])
def test_an_error_in_saving_ends_the_trial(prepared, tmp_path, epoch):
    checkpoint_file(tmp_path, epoch).mkdir()
    epochs = []
    with pytest.raises(IsADirectoryError):
        run_trial(
            TrainingLoop(trial_spec(prepared, tmp_path), CPU), lambda result: epochs.append(result.epoch)
        )
    assert epochs == list(range(1, epoch))


@pytest.mark.parametrize("tolerance", [0, 0.1])
def test_short_epochs_are_reported_together_with_every_file_that_the_ledger_will_name(
    prepared, tmp_path, tolerance
):
    reporting = Reporting(seconds=600, at_once=(2,), tolerance=tolerance)
    loop = TrainingLoop(trial_spec(prepared, tmp_path, epochs=9, reporting=reporting), CPU)
    record, reports = (
        TrialRecord(id="t", step="stage_one", number=0, params={}, seed=0, tolerance=tolerance),
        [],
    )

    def report(*results):
        record.epochs += results
        reports.append([result.epoch for result in results])
        assert all(checkpoint_file(tmp_path, x.epoch).exists() for x in (record.best, results[-1]))

    run_trial(loop, report)
    assert reports == [[1, 2], [3, 4, 5, 6, 7, 8, 9]]
    assert len(list(tmp_path.glob("*.safetensors"))) <= 4
