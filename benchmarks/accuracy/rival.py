"""cleanlab on a run's data: its default filter on cross-validated probabilities, then training without them.

Its classifier is tuned on the trusted split, as its users would. That is the run's baseline network, at its
best epoch of a short or a long schedule, or on a frozen backbone's features logistic regression.
"""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.accuracy.finished import FinishedRun
from benchmarks.accuracy.linear_rival import LinearRival
from benchmarks.parallel import in_parallel
from coteach.data.image_table import SPLITS
from coteach.networks.members import Ensemble
from coteach.quality.metrics import score
from coteach.quality.sampling import fold_rows
from trainables.specs import Supervised

FOLDS = 5


def run_cleanlab(run: FinishedRun) -> dict[str, float]:
    """`plain_accuracy` is that of the same tuned classifier on the given labels."""
    from cleanlab.rank import get_label_quality_scores

    train, val, test = (run.split(name) for name in ("train", "val", "test"))
    rival: LinearRival | NetworkRival = (
        LinearRival(train.gather(), run.given, val.gather(), val.labels, test.gather())
        if run.config.backbone.frozen
        else NetworkRival(run)
    )
    flagged_N, probabilities_NC = flag_with_cleanlab(rival, run.given, in_parallel)
    return {
        "plain_accuracy": score(rival.plain_predictions, test.labels),
        "accuracy": score(rival.predict_without(np.flatnonzero(flagged_N)), test.labels),
    } | run.score_audit(flagged_N, -get_label_quality_scores(run.given, probabilities_NC))


def flag_with_cleanlab(
    rival: "LinearRival | NetworkRival", given_N: np.ndarray, results_of: Callable[[Any], list[Any]]
) -> tuple[np.ndarray, np.ndarray]:
    """The flags, and the out-of-fold probabilities. `results_of` calls each of some functions."""
    from cleanlab.filter import find_label_issues

    folds = [fold_rows(given_N, fold, FOLDS) for fold in range(FOLDS)]
    probabilities_NC = np.concatenate(results_of(partial(rival.out_of_fold, rows) for rows in folds))
    probabilities_NC = probabilities_NC[np.concatenate(folds).argsort()].astype(np.float64)
    return find_label_issues(given_N, probabilities_NC, n_jobs=1), probabilities_NC


class NetworkRival:
    def __init__(self, run: FinishedRun) -> None:
        self._run = run
        self._epochs, self.plain_predictions = self._best_length(np.array([], np.int64))

    def out_of_fold(self, rows: np.ndarray) -> np.ndarray:
        network = _train_without(self._run, rows, self._epochs)
        return self._run.probabilities(network, "train")[rows]

    def predict_without(self, left_out: np.ndarray) -> np.ndarray:
        return self._best_length(left_out)[1]

    def _best_length(self, left_out: np.ndarray) -> tuple[int, np.ndarray]:
        """Stage one's epochs, or all that a final member can have had. Also the test predictions."""
        run, config, val_N = self._run, self._run.config, self._run.table.of("val").labels_N
        later = config.stage_two.epochs + config.relabel.rounds * config.relabel.epochs
        lengths = config.stage_one.epochs, config.stage_one.epochs + later
        networks = in_parallel(partial(_train_without, self._run, left_out, epochs) for epochs in lengths)
        best = np.argmax([score(run.probabilities(network, "val").argmax(1), val_N) for network in networks])
        return lengths[best], run.probabilities(networks[best], "test").argmax(1)


def _train_without(run: FinishedRun, left_out: np.ndarray, epochs: int) -> Ensemble:
    splits_N, stage = run.table.splits_N.copy(), run.config.stage_one
    splits_N[run.table.rows_of("train")[left_out]] = SPLITS.index("left_out")
    with tempfile.TemporaryDirectory() as scratch:
        replace(run.table, splits_N=splits_N).save(table := Path(scratch, "images.arrow"))
        return run.train(
            by_validation=True,
            data=run.data.model_copy(update={"table": table}),
            method=Supervised(member=run.plain_member),
            epochs=epochs,
            schedule=stage.schedule,
            learning_rate=run.config.baseline.learning_rate,
        )
