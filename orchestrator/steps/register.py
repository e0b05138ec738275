"""The register step: a new model version, and its aliases."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from coteach.data.dataset import Dataset
from coteach.data.originals import Originals
from coteach.runs.steps import REGISTER
from coteach.runs.summary import RegisteredModel
from coteach.serving.packaging import save_model
from orchestrator.config.locations import without_credentials
from orchestrator.execution.run import Run
from orchestrator.execution.tasks import results_of
from orchestrator.steps.ensemble import Choice
from orchestrator.steps.reproduce import why_not_reproduced
from orchestrator.steps.scoring import Scores
from orchestrator.tracking.registry import Registry
from orchestrator.tracking.unseen import UnseenPredictions
from trainables.inference.jobs import predict_from_pixels, predict_val


def register(run: Run, choice: Choice, scores: Scores, dataset: Dataset) -> RegisteredModel:
    manifest, tracker, val = run.data.manifest, run.tracker, dataset.val_candidates
    registry = Registry(tracker, manifest.classes, _unseen_predictions(run, choice))
    with run.step(REGISTER), tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "model")
        batch_size, finds_outliers = (
            run.architecture.images_a_batch,
            bool(run.inspected.found.outlier_detector),
        )
        save_model(folder, scores.program, scores.torch_version, manifest, batch_size, finds_outliers)
        version = tracker.outbox.insist(
            lambda: registry.add_version(
                folder,
                manifest,
                choice.cross_fitted_accuracy,
                run.config.metric,
                on_probation=True,
                learnt_val=choice.has_learnt_val,
            )
        )
        if problem := why_not_reproduced(run, version, partial(_expected, run, choice), val):
            run.folder.state.notes[REGISTER] = f"The registered model failed its check: {problem}."
        else:
            run.folder.state.notes.pop(REGISTER, None)
        version = tracker.outbox.insist(lambda: registry.mark_reproduced(version, not problem))
        scored = Originals(val, run.data.split("val")).images
        is_champion, reason = tracker.outbox.insist(lambda: registry.challenge_champion(version, scored))
        tracker.log(
            REGISTER, params={"name": version.name, "version": version.version}, tags={"champion": reason}
        )
    return RegisteredModel(
        name=version.name,
        version=int(version.version),
        uri=f"models:/{version.name}/{version.version}",
        tracking_uri=without_credentials(tracker.uri),
        champion=is_champion,
        champion_reason=reason,
    )


def _unseen_predictions(run: Run, choice: Choice) -> UnseenPredictions:
    digests, predicted_N = run.data.split("val").keys.to_pylist(), choice.cross_fitted_predictions
    of_val = dict(zip(digests, predicted_N.tolist(), strict=True))
    return UnseenPredictions(of_val, frozenset(run.data.split("train").keys.to_pylist()).difference(of_val))


def _expected(run: Run, choice: Choice, rows: np.ndarray) -> np.ndarray:
    """The final model's own probabilities of these validation images, in float32 throughout."""
    cache, work = run.config.data.cache, "predicting the validation images"
    if run.weights and run.architecture.frozen_features and run.config.backbone.fast_features:
        return results_of(
            run, [partial(predict_from_pixels, choice.ensemble, run.weights, run.images, cache, rows)], work
        )[0]
    if not (choice.has_learnt_val or run.executor.has_gpu):  # On a GPU, trials validate in TF32.
        return choice.val_probabilities[rows]
    return results_of(run, [partial(predict_val, [choice.ensemble], run.inputs, cache)], work)[0][0][rows]
