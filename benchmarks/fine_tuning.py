"""python -m benchmarks.fine_tuning SET [--threads 1]

Fine-tuning's speed beside a plain PyTorch loop, with the same network, images, augmentation, batch and
optimiser. SET is a folder as for benchmarks.special_fields. The two take turns, and the medians are compared.
"""

import tempfile
from pathlib import Path

import numpy as np
import typer

from benchmarks.entries import new_encoder, pixels_in
from benchmarks.special_fields.plain_fine_tuning import BATCH, Pictures, PlainFineTuning
from benchmarks.special_fields.sets import write_files
from benchmarks.speed import seconds_of
from coteach.core.terminal import Terminal
from coteach.data.dataset import open_dataset
from coteach.data.prepare import prepare
from coteach.data.settings import Augmentation, Data
from coteach.networks.devices import claim
from coteach.networks.specs import MemberSpec
from trainables.engine.loop import TrainingLoop
from trainables.specs import Supervised, Training, TrialSpec

ENCODERS = {"resnet18": 64, "mobilenetv3_large_100": 96}
STORED_SIDE, STEPS, TURNS = 224, 8, 5


def main(data: Path, threads: int = 1) -> None:
    device, quiet = claim({"CPU": threads}), Terminal(quiet=True)
    with tempfile.TemporaryDirectory() as scratch:
        write_files(data, files := Path(scratch, "files"))
        some = np.array(sorted(map(str, (files / "train").iterdir()))[: STEPS * BATCH])
        settings = Data(train=files / "train.csv")
        prepared = prepare(open_dataset(settings, quiet), STORED_SIDE, settings, Path(scratch), quiet)
        classes = len(prepared.manifest.classes)
        for name, side in ENCODERS.items():
            encoder = new_encoder(name, prepared.manifest, STORED_SIDE).model_copy(
                update={"input_size": side}
            )
            spec = TrialSpec(
                data=pixels_in(prepared.folder),
                folder=Path(scratch),
                method=Supervised(member=MemberSpec(encoder=encoder, classes=classes)),
                seed=0,
                epochs=1,
                learning_rate=0.002,
                training=Training(optimiser="adamw", batch_size=BATCH, max_steps_per_epoch=STEPS),
                augmentation=Augmentation(shift=0.08, zoom=0.15, turn=180),
            )
            pictures = Pictures(some, np.arange(len(some)) % classes, side, turn=180)
            plain = PlainFineTuning(name, classes, pictures, epochs=2 * TURNS, pretrained=False)
            ours, theirs = seconds_of(TrainingLoop(spec, device).train_epoch, plain.train_epoch, turns=TURNS)
            rates = f"{len(some) / ours:.0f} images a second against {len(some) / theirs:.0f}"
            print(f"{name} at {side} pixels: {rates}, {theirs / ours:.2f} times", flush=True)


if __name__ == "__main__":
    typer.run(main)
