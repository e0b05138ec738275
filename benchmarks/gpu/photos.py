"""How fast photographs become features, and how fast a backbone is fine-tuned on them.

The weights are random, since they do not change the speed and a GPU host may be unable to download any.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from benchmarks.entries import new_encoder, pixels_in
from benchmarks.gpu.setting import Setting
from benchmarks.speed import images_of, seconds_of
from coteach.core.terminal import Terminal
from coteach.data.dataset import open_dataset
from coteach.data.prepare import prepare
from coteach.data.prepared import PreparedData
from coteach.data.settings import Data
from coteach.data.sizes import Sizes
from coteach.networks.features import FeatureExtractor
from coteach.networks.members import Encoder
from coteach.networks.specs import EncoderSpec, MemberSpec
from coteach.networks.streaming import stream
from trainables.engine.loop import TrainingLoop
from trainables.specs import Speed, Supervised, Training, TrialSpec

BACKBONES = ("timm/resnet18", "timm/resnet50", "timm/vit_small_patch14_dinov2")
SIDE, BATCH = 224, 64


def measure_photos(setting: Setting, photos: Path) -> dict[str, float]:
    """Images a second."""
    device, quiet = setting.claim_device(), Terminal(quiet=True)
    data = Data(train=photos, images_per_class=1 if setting.rehearses else None)
    dataset = open_dataset(data, quiet)
    sizes = Sizes.for_input(SIDE, dataset.sides)
    with tempfile.TemporaryDirectory() as scratch:
        started = time.perf_counter()
        prepared = prepare(dataset, sizes.stored, data, Path(scratch), quiet)
        rates = {"decoding.images_a_second": dataset.images / (time.perf_counter() - started)}
        for name in BACKBONES:
            encoder = new_encoder(name, prepared.manifest, sizes.crop).model_copy(update={"input_size": SIDE})
            measured = _rates(encoder, prepared, device, Path(scratch), setting.rehearses)
            rates |= {f"{name}.{work}.images_a_second": rate for work, rate in measured.items()}
    return rates


def _rates(
    encoder: EncoderSpec, data: PreparedData, device: torch.device, folder: Path, is_short: bool
) -> dict[str, float]:
    train, extract = data.split("train"), FeatureExtractor(Encoder(encoder), device, is_fast=True)
    chunks = np.array_split(np.arange(len(train)), 1 + len(train) // extract.chunk_size)
    spec = TrialSpec(
        data=pixels_in(data.folder),
        folder=folder,
        method=Supervised(member=MemberSpec(encoder=encoder, classes=len(data.manifest.classes))),
        seed=0,
        epochs=1,
        learning_rate=0.001,
        training=Training(batch_size=BATCH, min_steps_per_epoch=1),
        speed=Speed(compile=False),
    )
    loop = TrainingLoop(spec, device)
    loop.fast_step.prepare()
    of_features, of_an_epoch = seconds_of(
        lambda: list(extract(stream(train, chunks, device), torch.get_num_threads())),
        loop.train_epoch,
        turns=1 if is_short else 5,
    )
    return {"features": len(train) / of_features, "fine_tuning": images_of(loop) / of_an_epoch}


def untrained_encoder(folder: Path, is_tiny: bool) -> Path:
    """DINOv2-small's shape, saved as transformers does."""
    import transformers

    if not (folder / "preprocessor_config.json").exists():
        width, layers, side = (48, 1, 28) if is_tiny else (384, 12, SIDE)
        config = transformers.Dinov2Config(hidden_size=width, num_hidden_layers=layers, num_attention_heads=6)
        transformers.Dinov2Model(config).save_pretrained(folder)
        crop = {"height": side, "width": side}
        transformers.BitImageProcessor(size={"shortest_edge": side * 8 // 7}, crop_size=crop).save_pretrained(
            folder
        )
    return folder
