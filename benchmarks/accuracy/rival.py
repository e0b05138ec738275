"""cleanlab on a run's data: its default filter on cross-validated probabilities, then training without them.

Every network is the run's baseline, at its best epoch on the trusted split.
"""

import shutil
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.accuracy.finished import FinishedRun
from benchmarks.parallel import device, in_parallel
from trainables.members import Ensemble
from trainables.metrics import score
from trainables.prediction import all_probabilities, predict
from trainables.sampling import fold_rows
from trainables.shards import MANIFEST_FILE, write_index, write_shards
from trainables.specs import Supervised

FOLDS = 5


def run_cleanlab(run: FinishedRun) -> dict[str, float]:
    from cleanlab.filter import find_label_issues
    from cleanlab.rank import get_label_quality_scores

    folds = [fold_rows(run.given, fold, FOLDS) for fold in range(FOLDS)]
    probabilities_NC = np.empty((len(run.given), len(run.summary.classes)))
    probabilities_NC[np.concatenate(folds)] = np.concatenate(
        in_parallel(partial(_out_of_fold, run, rows) for rows in folds)
    )
    flagged_N = find_label_issues(run.given, probabilities_NC, n_jobs=1)
    test = run.data.split("test")
    predicted_N = predict(_train_without(run, np.flatnonzero(flagged_N)), test, device()).labels
    audit = run.score_audit(flagged_N, -get_label_quality_scores(run.given, probabilities_NC))
    return {"accuracy": score(predicted_N, test.labels)} | audit


def _out_of_fold(run: FinishedRun, rows: np.ndarray) -> np.ndarray:
    return all_probabilities(_train_without(run, rows), run.data.split("train"), device())[rows]


def _train_without(run: FinishedRun, left_out: np.ndarray) -> Ensemble:
    train, stage = run.data.split("train").with_labels(run.labels_file), run.config.stage_one
    rows = np.setdiff1d(np.arange(len(train)), left_out)
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch)
        shutil.copy(run.data.folder / MANIFEST_FILE, data)
        (data / "val").symlink_to(run.data.folder / "val")
        write_shards(data / "train", [train.gather(rows)])
        write_index(data / "train", train.index.take(rows))
        return run.train(
            by_validation=True,
            data=data,
            labels=None,
            method=Supervised(member=run.plain_member),
            epochs=stage.epochs,
            schedule=stage.schedule,
            learning_rate=run.config.baseline.learning_rate,
        )
