"""The register step: a new model version, and its aliases."""

import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from coteach.auditing.views import view_encoders
from coteach.core.mlflow_uris import without_credentials
from coteach.data.image_table import ImageTable
from coteach.data.originals import Originals
from coteach.data.source import Content
from coteach.networks.specs import MAIN_ENCODER
from coteach.quality.abstention import Abstention, fit_abstention
from coteach.quality.metrics import score
from coteach.runs.ledger import TrialRecord
from coteach.runs.steps import FINAL, REGISTER, STAGE_TWO, TEACHER
from coteach.runs.summary import RegisteredModel
from coteach.serving.packaging import save_model
from orchestrator.execution.run import Run
from orchestrator.steps.ensemble import FinalModel
from orchestrator.steps.reproduce import why_not_reproduced
from orchestrator.steps.scoring import Scores
from orchestrator.tracking.registry import ENCODERS, TRIALS, Registry
from orchestrator.tracking.unseen import UnseenPredictions
from trainables.inference.jobs import predict_from_pixels, predict_images


def register(run: Run, choice: FinalModel, scores: Scores) -> RegisteredModel:
    manifest, tracker, originals = run.manifest, run.tracker, Originals(run.dataset, run.table)
    registry = Registry(tracker, manifest.classes, _unseen_predictions(run, choice))
    with run.step(REGISTER), tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "model")
        batch_size = min(encoder.spec(manifest).images_a_batch for encoder in run.encoders)
        save_model(
            folder,
            scores.program,
            scores.torch_version,
            manifest,
            batch_size,
            bool(run.outlier_detector),
            _abstention(run, choice),
        )
        version = tracker.outbox.insist(
            lambda: registry.add_version(
                folder,
                manifest,
                choice.cross_fitted_accuracy,
                run.config.metric,
                on_probation=True,
                learnt_val=choice.has_learnt_val,
                lineage=_lineage(run, choice, scores),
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


def _abstention(run: Run, choice: FinalModel) -> Abstention:
    """From one trusted image of each scene, since the promise needs independent ones."""
    val = run.table.of("val")
    rows = np.unique(val.scenes_N, return_index=True)[1][: len(val) * val.trusted_val]
    return fit_abstention(
        choice.cross_fitted_confidences[rows], (choice.cross_fitted_predictions == val.labels_N)[rows]
    )


def _lineage(run: Run, choice: FinalModel, scores: Scores) -> dict[str, str]:
    """All that leads from a version to its data, its encoders, its trials and its test score."""
    specs = [run.member_spec(record.params).encoder for record in _networks(run, choice.trials)]
    if choice.has_teacher:
        blend = run.views and run.views.blend
        specs += [
            spec
            for input, spec in view_encoders(run).items()
            if input in (blend.widths if blend else [MAIN_ENCODER])
        ]
    trials = [record.id for record in [*choice.trials, *choice.refitted]]
    lineage = {
        ENCODERS: ", ".join(dict.fromkeys(f"{x.backbone}@{x.input_size}" for x in specs)),
        TRIALS: ", ".join(trials),
        **{f"run_of_{id}": run.tracker.run_ids[id] for id in trials if id in run.tracker.run_ids},
        **{f"{split}_digest": dataset.digest for split, dataset in run.tracker.datasets.items()},
    }
    if (predicted_N := scores.test_predictions.get(FINAL)) is not None:
        metric = run.config.metric
        lineage[f"test_{metric}"] = str(score(predicted_N, run.table.of("test").labels_N, metric))
    return lineage | ({"started_from": source} if (source := run.config.warm_start.source) else {})


def _networks(run: Run, records: Sequence[TrialRecord]) -> Iterator[TrialRecord]:
    """Those that say how each network is built. For a pair, these are its parents."""
    for record in records:
        if record.step == STAGE_TWO:
            steps = {id.rpartition("-")[0] for id in record.parents}
            yield from (
                x for step in sorted(steps) for x in run.ledger.trials(step) if x.id in record.parents
            )
        elif record.step != TEACHER:
            yield record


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
