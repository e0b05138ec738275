import uuid

import pytest
import torch

from benchmarks.entries import pixels_in
from coteach.networks.specs import EnsembleSpec
from coteach.quality.abstention import Abstention
from coteach.runs.folder import claim_run_folder
from coteach.runs.ledger import checkpoint_file
from coteach.runs.record import RunRecord
from coteach.serving.mlflow_store import connect
from coteach.serving.packaging import save_model
from orchestrator.tracking.registry import Registry
from orchestrator.tracking.tracker import Tracker
from orchestrator.tracking.unseen import UnseenPredictions
from tests.support import open_source, trial_spec
from trainables.engine.loop import TrainingLoop
from trainables.inference.jobs import export_ensemble


@pytest.fixture(scope="session")
def trial(prepared, tmp_path_factory):
    """A trained trial's folder, with its saved model in `model`."""
    folder = tmp_path_factory.mktemp("trial")
    assert list(TrainingLoop(trial_spec(prepared, folder), torch.device("cpu")))[-1].val_accuracy == 1
    ensemble = EnsembleSpec(checkpoints={checkpoint_file(folder, 3): 1})
    save_model(
        folder / "model",
        *export_ensemble(ensemble, pixels_in(prepared.folder), 12, None, {"CPU": 1}),
        prepared.manifest,
        2,
        abstention=Abstention(trusted_images=30, thresholds=[(0.6, 0.0), (0.9, 0.99)]),
    )
    return folder


@pytest.fixture(scope="session")
def uri(tmp_path_factory):
    return f"sqlite:///{tmp_path_factory.mktemp('store')}/new folder/mlflow.db"


@pytest.fixture
def add_version(uri, trial, prepared, folders, tmp_path):
    """Registers the model with a claimed score. Returns the aliases, and the reason given."""
    tracker = Tracker(connect(uri, tmp_path.name), data_fingerprint=prepared.content_fingerprint)
    val = prepared.split("val")
    files = [(prepared.manifest.classes.index(x.label), x.content) for x in open_source(folders / "val")]

    def add(score, out=None, on_probation=False, metric="accuracy", unseen=None, **changes):
        """By default its cross-fitted predictions of val are all right."""
        manifest = prepared.manifest.model_copy(update=changes)
        right = dict(zip(val.keys.to_pylist(), val.labels.tolist(), strict=True))
        registry = Registry(tracker, manifest.classes, unseen or UnseenPredictions(right, frozenset()))
        with (
            claim_run_folder(tmp_path / (out or uuid.uuid4().hex), RunRecord()) as folder,
            tracker.parent_run(folder, {}, manifest),
        ):
            version = registry.add_version(
                trial / "model", manifest, score, metric, on_probation=on_probation
            )
            _, reason = registry.challenge_champion(version, lambda: files)
        aliases = tracker.client.get_registered_model(tracker.name).aliases
        return int(aliases["latest-run"]), int(aliases.get("champion", 0)), reason

    return add
