"""Training the small CNN on Fashion-MNIST with the product's loop, and no Ray."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.accuracy.datasets import write_fashion
from benchmarks.entries import new_encoder, pixels_in
from benchmarks.papers.study import Bench
from benchmarks.parallel import device
from coteach.core.terminal import Terminal
from coteach.data.dataset import open_dataset
from coteach.data.prepare import prepare
from coteach.data.prepared import PreparedData, Split
from coteach.data.settings import Augmentation, Data
from coteach.networks.checkpoints import Checkpoint
from coteach.networks.members import Member
from coteach.networks.prediction import in_batches
from coteach.networks.specs import MemberSpec
from trainables.engine.loop import TrainingLoop
from trainables.specs import Schedule, Supervised, TrialSpec

SIDE = 28


@contextmanager
def prepared_fashion(bench: Bench) -> Iterator[PreparedData]:
    """10,000 training images, 1,000 for validation and the test set, in a temporary folder."""
    with tempfile.TemporaryDirectory() as scratch:
        write_fashion(bench.fashion, Path(scratch, "tables"), seed=0, long_tail=False)
        data = Data(train=f"{scratch}/tables", images_per_class=bench.scaled(1000, 50))
        quiet = Terminal(quiet=True)
        yield prepare(open_dataset(data, quiet), SIDE, data, Path(scratch, "cache"), quiet)


def supervised(data: PreparedData, **mask: Any) -> dict[str, Any]:
    """Settings for `train`: cross-entropy, with no Mixup."""
    encoder = new_encoder("small_cnn", data.manifest, SIDE)
    method = Supervised(member=MemberSpec(encoder=encoder, classes=len(data.manifest.classes), **mask))
    return {"method": method, "learning_rate": 0.1, "schedule": Schedule(warmup=0.1)}


def train(data: PreparedData, table: Path | None = None, **settings: Any) -> Checkpoint:
    """The last epoch. `settings` are fields of `TrialSpec`."""
    spec = TrialSpec(
        data=pixels_in(data.folder, table),
        folder=data.folder,
        augmentation=Augmentation(shift=0.04),
        **settings,
    )
    for epoch in TrainingLoop(spec, device()).unsaved_epochs():
        last = epoch.checkpoint
    return last


@torch.no_grad()
def features_of(member: Member, split: Split, rows: np.ndarray | None = None) -> torch.Tensor:
    batches = in_batches(split, member.spec.encoder.images_a_batch, torch.device("cpu"), rows)
    return torch.cat(list(map(member.eval().encoder, batches)))
