"""The register step: a new model version, and its aliases."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from coteach.core.mlflow_uris import without_credentials
from coteach.data.image_table import ImageTable
from coteach.data.originals import Originals
from coteach.data.source import Content
from coteach.runs.steps import REGISTER
from coteach.runs.summary import RegisteredModel
from coteach.serving.packaging import save_model
from orchestrator.execution.run import Run
from orchestrator.steps.ensemble import FinalModel
from orchestrator.steps.reproduce import why_not_reproduced
from orchestrator.steps.scoring import Scores
from orchestrator.tracking.registry import Registry
from orchestrator.tracking.unseen import UnseenPredictions
from trainables.inference.jobs import predict_from_pixels, predict_images


def register(run: Run, choice: FinalModel, scores: Scores) -> RegisteredModel:
    manifest, tracker, originals = run.manifest, run.tracker, Originals(run.dataset, run.table)
    registry = Registry(tracker, manifest.classes, _unseen_predictions(run, choice))
    with run.step(REGISTER), tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "model")
        batch_size = min(encoder.spec(manifest).images_a_batch for encoder in run.encoders)
        save_model(
            folder, scores.program, scores.torch_version, manifest, batch_size, bool(run.outlier_detector)
        )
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
        if problem := why_not_reproduced(
            run, version, partial(_expected, run, choice), originals, batch_size
        ):
            run.folder.record.notes[REGISTER] = f"The registered model failed its check: {problem}."
        else:
            run.folder.record.notes.pop(REGISTER, None)
        version = tracker.outbox.insist(lambda: registry.mark_reproduced(version, not problem))
        scored = partial(_labelled_files, run.table, originals)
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


def _unseen_predictions(run: Run, choice: FinalModel) -> UnseenPredictions:
    digests, predicted_N = run.table.of("val").keys_N.to_pylist(), choice.cross_fitted_predictions
    of_val = dict(zip(digests, predicted_N.tolist(), strict=True))
    return UnseenPredictions(of_val, frozenset(run.table.of("train").keys_N.to_pylist()).difference(of_val))


def _expected(run: Run, choice: FinalModel, rows: np.ndarray) -> np.ndarray:
    """The final model's own probabilities of these validation images, in float32 throughout."""
    val = run.table.of("val").take(rows)
    is_rounded = any(x.settings.fast_features for x in run.embedding_encoders)
    # On a GPU, trials validate in TF32.
    if not (is_rounded or choice.has_learnt_val or run.executor.has_gpu):
        return choice.val_probabilities[rows]
    job = partial(predict_from_pixels if is_rounded else predict_images, choice.ensemble, run.data, val)
    return run.do(job, "predicting the validation images")


def _labelled_files(table: ImageTable, originals: Originals) -> Iterator[tuple[int, Content]]:
    """The label and the original file of each validation image."""
    return ((table.labels_N[row], content) for row, content in originals.at(table.rows_of("val")))
