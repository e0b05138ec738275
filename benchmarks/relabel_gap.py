"""The work between two relabel epochs, beside predicting: calibrating, the noise model, and new targets.

    python -m benchmarks.relabel_gap [--images 48000] [--classes 10]

The network is a head on a few made-up features, so that its predictions take almost no time. On a GPU,
the whole gap is timed. On a CPU, the host's part leaves out the two loops that a GPU would take over.
"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pyarrow as pa
import torch
import typer
from threadpoolctl import threadpool_limits

from benchmarks.entries import write_shards
from coteach.data.prepared import INDEX_SCHEMA, MANIFEST_FILE, Manifest, write_index
from coteach.data.run_data import RunData
from coteach.networks.devices import claim
from coteach.networks.specs import EncoderSpec, MemberSpec
from coteach.quality import synthetic_noise
from coteach.quality.noise import Beliefs
from coteach.runs.step_results import save_beliefs
from trainables.engine.loop import TrainingLoop
from trainables.engine.validation import validate
from trainables.engine.warm_noise import WarmNoise
from trainables.inference.beliefs import CalibratedPredictor
from trainables.specs import Relabelling, Training, TrialSpec

FEATURES, VAL_IMAGES, NOISE = 8, 2000, 0.4
IMAGES_A_SECOND = 86_000
"""PreAct ResNet-18 on an H200."""


def measure_gap(device: torch.device, images: int = 48_000, classes: int = 10) -> tuple[float, float]:
    """The whole gap and the host's part, as shares of a GPU's epoch."""
    turns: list[list[float]] = []

    def timed(work: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            started, result = time.perf_counter(), work(*arguments)
            turns[-1].append(time.perf_counter() - started)
            return result

        return call

    def refresh(probabilities_NC: np.ndarray) -> None:
        assert loop.soft_targets
        loop.soft_targets.refresh(0, 1, loop.step.members, probabilities_NC, None)
        loop.batches.gather(*loop.batches.example())[1].cpu()

    with (
        tempfile.TemporaryDirectory() as scratch,
        threadpool_limits(1),
        mock.patch.object(CalibratedPredictor, "believe", timed(CalibratedPredictor.believe)),
        mock.patch.object(WarmNoise, "targets", timed(WarmNoise.targets)),
    ):
        loop = TrainingLoop(_trial(Path(scratch), images, classes), device)
        for _ in range(7):
            turns.append([])
            loop.train_epoch()
            timed(refresh)(validate(loop.step.members, loop.val, loop.group).cpu().numpy())
    shares = np.median([(whole, whole - sum(parts)) for *parts, whole in turns], 0) * IMAGES_A_SECOND / images
    return float(shares[0]), float(shares[1])


def _trial(folder: Path, images: int, classes: int) -> TrialSpec:
    random = np.random.default_rng(0)
    centres_CD = 1.5 * random.normal(size=(classes, FEATURES))
    for name, count in ("val", VAL_IMAGES), ("train", images):
        true_N = random.integers(classes, size=count)
        features_ND = (centres_CD[true_N] + random.normal(size=(count, FEATURES))).astype(np.float32)
        labels_N = synthetic_noise.symmetric(true_N, classes, NOISE * (name == "train"), random)
        write_shards(folder / name, [features_ND])
        write_index(folder / name, pa.table([list(map(str, range(count))), labels_N], schema=INDEX_SCHEMA))
    logits_NC = torch.tensor(features_ND @ centres_CD.T - (centres_CD**2).sum(1) / 2)
    save_beliefs(Beliefs.likeliest(logits_NC.softmax(1).numpy(), labels_N), beliefs := folder / "beliefs")
    mean, std, names = (0, 0, 0), (1, 1, 1), tuple(map(str, range(classes)))
    Manifest(
        fingerprint="",
        val_fingerprint="",
        classes=names,
        counts={"train": images, "val": VAL_IMAGES},
        trusted_val=True,
        stored_size=1,
        mean=mean,
        std=std,
    ).save(folder / MANIFEST_FILE)
    encoder = EncoderSpec(
        backbone="", crop_size=1, input_size=1, mean=mean, std=std, frozen_features=FEATURES
    )
    method = Relabelling(member=MemberSpec(encoder=encoder, classes=classes), beliefs=beliefs, refresh=0.4)
    return TrialSpec(
        data=RunData(entries={encoder.input: folder}),
        folder=folder,
        method=method,
        seed=0,
        epochs=1,
        learning_rate=0.1,
        training=Training(batch_size=512),
    )


def main(images: int = 48_000, classes: int = 10) -> None:
    shares = measure_gap(claim({"CPU": 1, "GPU": torch.cuda.is_available()}, tf32=True), images, classes)
    for name, share in zip(("All", "The host's part"), shares, strict=True):
        print(f"{name}: {1000 * share * images / IMAGES_A_SECOND:.0f} ms, or {share:.1%} of a GPU's epoch")


if __name__ == "__main__":
    typer.run(main)
