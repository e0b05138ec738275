"""Training the student, by the loop that trains every other network."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from joblib import cpu_count

from coteach.core.terminal import Terminal
from coteach.data.run_data import PIXELS, RunData
from coteach.data.settings import ANY_TURN, Augmentation
from coteach.networks.choosing import ChosenEncoder
from coteach.networks.devices import claim
from coteach.networks.specs import EnsembleSpec, MemberSpec
from coteach.quality.calibration import fit_temperature
from coteach.runs.ledger import EpochResult, checkpoint_file
from coteach.runs.step_results import save_beliefs
from orchestrator.distilling.lessons import Lessons
from trainables.engine.loop import TrainingLoop
from trainables.inference.jobs import export_ensemble, predict_images
from trainables.specs import Relabelling, Schedule, Training, TrialSpec

# Those of the default search over encoders.
TRAINING = Training(optimiser="adamw", batch_size=32, weight_decay=0.05, backbone_rate="auto")
LEARNING_RATE, SCHEDULE = 0.003, Schedule(warmup=0.1)
SHIFT, ZOOM, SMALL_TURN = 0.08, 0.15, 10


@dataclass(frozen=True)
class Student:
    program: bytes
    torch_version: str
    batch_size: int
    epochs: list[EpochResult]
    probabilities: dict[str, np.ndarray]
    """Of val, and of test if there is one."""


def train_student(
    lessons: Lessons,
    encoder: ChosenEncoder,
    stages: int | None,
    epochs: int,
    on_gpu: bool,
    terminal: Terminal,
) -> Student:
    """Its last epoch is taken, so that val has chosen nothing but its temperature."""
    folder, table, manifest = lessons.data.folder.parent, lessons.table, lessons.data.manifest
    allocation = {"CPU": cpu_count(), "GPU": on_gpu}
    data = _written(lessons, encoder, folder)
    spec = encoder.spec(manifest).model_copy(update={"crop_size": manifest.stored_size, "stages": stages})
    trial = TrialSpec(
        data=data,
        folder=folder,
        method=Relabelling(
            member=MemberSpec(encoder=spec, classes=len(table.classes)), beliefs=folder / "beliefs"
        ),
        seed=0,
        epochs=epochs,
        learning_rate=LEARNING_RATE,
        schedule=SCHEDULE,
        training=TRAINING,
        augmentation=Augmentation(
            shift=SHIFT, zoom=ZOOM, flip=lessons.mirrors, turn=ANY_TURN if lessons.turns else SMALL_TURN
        ),
    )
    results = []
    with terminal.progress("Training the student", epochs) as advance:
        for epoch in TrainingLoop(trial, claim(allocation, tf32=True)).unsaved_epochs():
            results.append(epoch.result)
            advance(1)
    epoch.save()
    temperature = (
        fit_temperature(epoch.probabilities_NC, table.of("val").labels_N) if table.trusted_val else 1
    )
    network = EnsembleSpec(checkpoints={checkpoint_file(folder, epochs): temperature})
    scored = {split: images for split in ("val", "test") if len(images := table.of(split))}
    return Student(
        *export_ensemble(network, data, manifest.stored_size, None, allocation),
        spec.images_a_batch,
        results,
        {split: predict_images(network, data, images, allocation) for split, images in scored.items()},
    )


def _written(lessons: Lessons, encoder: ChosenEncoder, folder: Path) -> RunData:
    lessons.table.save(folder / "table")
    save_beliefs(lessons.beliefs.take(lessons.table.rows_of("train")), folder / "beliefs")
    (folder / "weights").write_bytes(encoder.weights or b"")
    weights = {encoder.id: folder / "weights"} if encoder.weights else {}
    return RunData(entries={PIXELS: lessons.data.folder}, weights=weights, table=folder / "table")
