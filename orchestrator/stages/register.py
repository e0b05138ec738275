"""The register step: a new model version, and its aliases."""

import tempfile
from pathlib import Path

from orchestrator.config.locations import without_credentials
from orchestrator.execution.run import Run
from orchestrator.ingest.dataset import Dataset
from orchestrator.ingest.originals import Originals
from orchestrator.models.packaging import save_model
from orchestrator.runs.steps import REGISTER
from orchestrator.runs.summary import RegisteredModel
from orchestrator.stages.ensemble import Choice
from orchestrator.stages.reproduce import why_not_reproduced
from orchestrator.stages.scoring import Scores
from orchestrator.tracking.registry import Registry


def register(run: Run, choice: Choice, scores: Scores, dataset: Dataset) -> RegisteredModel:
    manifest, tracker, val = run.data.manifest, run.tracker, dataset.sources["val"]
    registry = Registry(tracker, run.data.split("val").keys.to_pylist())
    with run.step(REGISTER), tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "model")
        save_model(folder, scores.program, scores.torch_version, manifest, run.architecture.images_a_batch)
        version = tracker.outbox.insist(
            lambda: registry.add_version(
                folder, manifest, choice.cross_fitted_accuracy, run.config.metric, on_probation=True
            )
        )
        if problem := why_not_reproduced(run, version, choice.val_probabilities, val):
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
