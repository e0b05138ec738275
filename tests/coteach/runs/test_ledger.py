import numpy as np
import pytest

from benchmarks.early_stopping import replay
from coteach.core.files import FormatError
from coteach.runs.ledger import EpochResult, Ledger, TrialRecord, ranked
from orchestrator.config.schema import EarlyStopping


def record(number, state, *accuracies):
    rest = {"train_loss": 1, "best_val_accuracy": 0, "learning_rate": 0.1, "kept_features": [3], "seconds": 1}
    epochs = [EpochResult(epoch=n, val_accuracy=value, **rest) for n, value in enumerate(accuracies, 1)]
    return TrialRecord(
        id=f"step-{number}", step="step", number=number, params={}, seed=0, state=state, epochs=epochs
    )


def test_trials_rank_by_their_best_epoch_and_a_late_divergence_never_does():
    records = [
        record(0, "finished", 0.5, 0.6),
        record(1, "diverged", 0.99),
        record(2, "finished", 0.8, 0.8, 0.1),
        record(3, "stopped", 0.6),
        record(4, "failed", 0.99),
        record(5, "running", 0.99),
    ]
    assert [(r.number, r.best.epoch) for r in ranked(records)] == [(2, 1), (0, 2), (3, 1)]


@pytest.mark.parametrize(("tolerance", "epoch"), [(0, 2), (0.02, 4), (0.2, 5)])
def test_a_later_epoch_within_the_tolerance_replaces_the_best(tolerance, epoch):
    trial = record(0, "finished", 0.5, 0.9, 0.9, 0.89, 0.8).model_copy(update={"tolerance": tolerance})
    assert trial.best.epoch == epoch


def test_records_come_back_in_order_and_a_newer_format_is_refused(tmp_path):
    ledger, records = Ledger(tmp_path), [record(number, "finished", 0.5) for number in (2, 10)]
    for item in records:
        ledger.save(item)
    assert ledger.trials("step") == records
    ledger.save(records[0].model_copy(update={"format": 2}))
    with pytest.raises(FormatError, match="has format 2"):
        ledger.trials("step")


def test_default_early_stopping_spares_a_slow_starter_and_still_stops_the_poor():
    progress = np.arange(1, 21) / 20
    quick, slow = np.minimum(0.8, 4 * progress), np.minimum(0.9, 1.7 * progress)
    curves = np.stack([quick, quick, quick, slow, quick / 2])
    assert replay(curves, EarlyStopping(grace=0.1))[3] == 2
    granted = replay(curves, EarlyStopping())
    assert granted[3] == 20 > granted[4]
