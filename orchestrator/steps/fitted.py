"""Entering a model that is solved for in one go, and so has no sweep, in the ledger as a trial."""

import time
from functools import partial

import numpy as np

from coteach.auditing.teacher import Features
from coteach.auditing.views import view_encoders
from coteach.core.files import write_array
from coteach.quality.linear import LinearModel
from coteach.quality.metrics import score
from coteach.quality.teacher import Classifier
from coteach.runs.ledger import (
    EpochResult,
    TrialRecord,
    checkpoint_file,
    ranked,
    trial_id,
    val_probabilities_file,
    val_scores,
)
from orchestrator.execution.run import Run
from search_spaces.space import Params
from trainables.inference.jobs import save_fitted


def fitted_earlier(run: Run, step: str) -> TrialRecord | None:
    return next(iter(ranked(run.ledger.trials(step))), None)


def record_fitted(
    run: Run,
    step: str,
    model: Classifier | LinearModel,
    params: Params,
    val_probabilities_NC: np.ndarray,
    started: float,
) -> TrialRecord:
    """As a finished trial of one epoch. `started` is a time of `perf_counter`."""
    id, labels_N, metric = trial_id(step, 0), run.val_labels_N, run.config.metric
    files = [name(run.folder.trials / id, 1) for name in (checkpoint_file, val_probabilities_file)]
    run.folder.check_claim()
    blend = Features.at_hand(run).blend if isinstance(model, Classifier) else None
    features = run.do(partial(save_fitted, model, [*view_encoders(run).values()], blend, files[0]), "saving")
    write_array(files[1], val_probabilities_NC.astype(np.float32))

    predicted_N = val_probabilities_NC.argmax(1)
    result = EpochResult(
        epoch=1,
        train_loss=0,
        **val_scores(predicted_N, labels_N, metric),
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
