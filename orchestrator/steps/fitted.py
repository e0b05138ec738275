"""Entering a model that is solved for in one go, and so has no sweep, in the ledger as a trial."""

import time
from functools import partial

import numpy as np

from coteach.audit.workspace import Workspace
from coteach.core.files import write_array
from coteach.quality.linear import LinearModel
from coteach.quality.metrics import score
from coteach.quality.teacher import Classifier
from coteach.runs.ledger import TrialRecord, ranked, trial_id
from orchestrator.execution.tasks import results_of
from search_spaces.stages import Params
from trainables.inference.feature_jobs import Features, save_fitted
from trainables.specs import EpochResult, checkpoint_file, val_probabilities_file


def features_of(run: Workspace) -> Features:
    return Features(
        run.features if run.has_features else run.images,
        run.config.data.cache,
        run.given_labels,
        run.votes,
        run.config.metric,
    )


def fitted_earlier(run: Workspace, step: str) -> TrialRecord | None:
    return next(iter(ranked(run.ledger.trials(step))), None)


def record_fitted(
    run: Workspace,
    step: str,
    model: Classifier | LinearModel,
    params: Params,
    val_probabilities_NC: np.ndarray,
    started: float,
) -> TrialRecord:
    """As a finished trial of one epoch. `started` is a time of `perf_counter`."""
    id, labels_N, metric = trial_id(step, 0), run.data.split("val").labels, run.config.metric
    files = [name(run.folder.trials / id, 1) for name in (checkpoint_file, val_probabilities_file)]
    run.folder.check_claim()
    (features,) = results_of(
        run, [partial(save_fitted, model, run.architecture, run.weights, files[0])], "saving"
    )
    write_array(files[1], val_probabilities_NC.astype(np.float32))

    predicted_N = val_probabilities_NC.argmax(1)
    result = EpochResult(
        epoch=1,
        train_loss=0,
        val_accuracy=score(predicted_N, labels_N),
        val_balanced_accuracy=score(predicted_N, labels_N, metric) if metric != "accuracy" else None,
        best_val_accuracy=score(predicted_N, labels_N, metric),
        learning_rate=0,
        kept_features=(features,),
        seconds=time.perf_counter() - started,
    )
    checkpoint, probabilities = (f"{run.folder.trials.name}/{id}/{file.name}" for file in files)
    record = TrialRecord(
        id=id,
        step=step,
        number=0,
        params=params,
        seed=0,
        state="finished",
        epochs=[result],
        checkpoint=checkpoint,
        val_probabilities=probabilities,
    )
    run.ledger.save(record)
    return record
