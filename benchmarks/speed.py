"""The training loop's speed beside a plain PyTorch loop, and how much of a sweep is training.

    python -m benchmarks.speed [--json] [--data FOLDER] [--trials 16] [--trial-seconds 30]

A GPU trains PreAct ResNet-18 at 32 pixels, compiled. A CPU trains the small CNN at 28. Rivals take turns,
an epoch each, and the medians are compared. Compiling, capturing and a first epoch are not timed.
"""

import gc
import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import torch
import typer
from sklearn.datasets import load_digits

from benchmarks import fashion_mnist
from benchmarks.entries import new_encoder, pixels_in, write_shards
from benchmarks.plain_loop import PlainLoop
from benchmarks.training_share import measure_sweep
from coteach.core.settings import flatten
from coteach.core.terminal import Terminal
from coteach.data.dataset import open_dataset
from coteach.data.prepare import prepare
from coteach.data.prepared import INDEX_SCHEMA, MANIFEST_FILE, write_index
from coteach.data.settings import Data
from coteach.networks.devices import claim, half_type
from coteach.networks.specs import MemberSpec
from coteach.runs.ledger import checkpoint_file
from trainables.engine.loop import TrainingLoop
from trainables.specs import CoTeaching, Speed, Supervised, Training, TrialSpec

BATCH, FORGET_RATE, TURNS = 128, 0.3, 7
# On a GPU, an epoch is as long as one of CIFAR-10.
GPU_IMAGES_PER_EPOCH = 50_000


@dataclass(frozen=True)
class Plan:
    backbone: str
    side: int
    compiles: bool
    tries_variants: bool
    """Stage one without compiling, and at `large_batch`."""
    batch: int = BATCH
    large_batch: int = 512
    """That of the preset `balanced`."""
    images: int = fashion_mnist.TRAIN
    """Of the stand-in data."""
    turns: int = TURNS


CPU_PLAN = Plan("small_cnn", 28, compiles=False, tries_variants=False)
GPU_PLAN = Plan("preact_resnet18", 32, compiles=True, tries_variants=True)


def write_digits(folder: Path, plan: Plan) -> None:
    """scikit-learn's digits, repeated, in place of Fashion-MNIST. Speed hardly depends on the content."""
    digits = load_digits()
    pixels, val = (digits.images * 15).astype(np.uint8), plan.images // 10 + 10
    train = val + np.arange(plan.images) % (len(pixels) - val)
    for split, rows in ("train", train), ("val", np.arange(val)):
        fashion_mnist.write_folders(folder / split, pixels[rows], np.arange(len(rows)) % 10, plan.side)


def seconds_of(*rivals: Callable[[], object], turns: int = TURNS) -> list[float]:
    """Each must wait for its device before it returns."""
    times: list[list[float]] = [[] for _ in rivals]
    for _ in range(1 + turns):
        for rival, seconds in zip(rivals, times, strict=True):
            started = time.perf_counter()
            rival()
            seconds.append(time.perf_counter() - started)
    return [statistics.median(seconds[1:]) for seconds in times]


def images_of(loop: TrainingLoop) -> int:
    return loop.batches.steps * loop.batches.batch_size


def form_of(*loops: TrainingLoop) -> dict[str, bool]:
    """So that a fallback cannot pass for the fast step."""
    return {
        "captured": all(loop.fast_step.is_captured for loop in loops),
        "compiled": all(loop.fast_step.is_compiled for loop in loops),
    }


class Bench:
    def __init__(
        self, idx_folder: Path | None, scratch: Path, device: torch.device, plan: Plan | None = None
    ) -> None:
        self.scratch, self.device, self.on_gpu = scratch, device, device.type == "cuda"
        self.plan = plan or (GPU_PLAN if self.on_gpu else CPU_PLAN)
        self.folder, side = scratch / "fashion", self.plan.side
        if idx_folder:
            fashion_mnist.main(self.folder, idx_folder, side=side)
        else:
            write_digits(self.folder, self.plan)
        data, quiet = Data(train=self.folder / "train", val=self.folder / "val"), Terminal(quiet=True)
        self.data = prepare(open_dataset(data, quiet), side, data, scratch / "cache", quiet)
        self.member = self._member(self.plan.backbone, side)

    def _member(self, backbone: str, side: int) -> MemberSpec:
        manifest = self.data.manifest
        return MemberSpec(
            encoder=new_encoder(backbone, manifest, side), classes=len(manifest.classes), compression="nested"
        )

    def loop(self, batch: int | None = None, streams: bool = False, **changes: Any) -> TrainingLoop:
        settings = {
            "data": pixels_in(self.data.folder),
            "folder": Path(tempfile.mkdtemp(dir=self.scratch)),
            "method": Supervised(member=self.member),
            "training": Training(batch_size=batch or self.plan.batch, min_steps_per_epoch=1),
            "speed": Speed(compile=self.plan.compiles),
        }
        spec = TrialSpec(seed=0, epochs=1, learning_rate=0.01, **settings | changes)
        loop = TrainingLoop(spec, self.device, streams=streams)
        loop.fast_step.prepare()
        return loop

    def beside_plain(self, loop: TrainingLoop, forget_rate: float | None = None) -> dict[str, Any]:
        gc.collect()  # Or a forked loader worker might free an earlier loop's CUDA objects, and abort.
        plain = PlainLoop(self.folder / "train", self.member, self.plan.batch, self.device, forget_rate)
        ours, theirs = seconds_of(loop.train_epoch, plain.train_epoch, turns=self.plan.turns)
        return {
            "batch": loop.batches.batch_size,
            "baseline_batch": self.plan.batch,
            "images_a_second": images_of(loop) / ours,
            "baseline_images_a_second": plain.images / theirs,
            "speedup": images_of(loop) / ours / (plain.images / theirs),
        } | form_of(loop)

    def stage_one(self) -> dict[str, Any]:
        figures = self.beside_plain(self.loop())
        if self.plan.tries_variants:
            figures["not_compiled"] = self.beside_plain(self.loop(speed=Speed(compile=False)))
            figures["balanced_batch"] = self.beside_plain(self.loop(self.plan.large_batch))
        return figures

    def stage_two(self) -> dict[str, Any]:
        parents = [self.loop(speed=Speed(compile=False)) for _ in range(2)]
        checkpoints = [checkpoint_file(loop.spec.folder, result.epoch) for loop in parents for result in loop]
        pair = self.loop(method=CoTeaching(checkpoints=checkpoints, forget_rate=FORGET_RATE))
        return self.beside_plain(pair, FORGET_RATE)

    def two_temperatures(self) -> dict[str, Any]:
        tempered = Supervised(member=self.member.model_copy(update={"t1": 0.7, "t2": 1.2}))
        loops = self.loop(method=tempered), self.loop()
        with_two, without = seconds_of(*(loop.train_epoch for loop in loops))
        return {"slowdown": with_two / without - 1} | form_of(*loops)

    def large_images(self) -> dict[str, Any]:
        """ResNet-50 on crops of 224 pixels, streamed from shards, and on one batch that stays in place."""
        (batch, steps), folder = (BATCH, 40) if self.on_gpu else (8, 4), self.scratch / "large"
        random, count = np.random.default_rng(0), batch * steps
        pixels = (random.integers(256, size=(batch, 256, 256, 3), dtype=np.uint8) for _ in range(steps))
        write_shards(folder / "train", pixels)
        columns = [list(map(str, range(count))), random.integers(10, size=count)]
        write_index(folder / "train", pa.table(columns, schema=INDEX_SCHEMA))
        (folder / "val").symlink_to("train")
        self.data.manifest.model_copy(update={"counts": {"train": count, "val": count}}).save(
            folder / MANIFEST_FILE
        )
        method = Supervised(member=self._member("torchvision/resnet50", 224))
        loop = self.loop(
            batch, streams=True, data=pixels_in(folder), method=method, speed=Speed(compile=False)
        )
        in_place = loop.batches.example()
        streamed, synthetic = seconds_of(
            loop.train_epoch, lambda: float([loop.fast_step(*in_place) for _ in range(steps)][-1])
        )
        return {"images_a_second": count / streamed, "share_of_synthetic": synthetic / streamed} | form_of(
            loop
        )

    def sweep(self, trials: int, trial_seconds: float, options: Sequence[str] = ()) -> dict[str, Any]:
        """`options` are more for `coteach run`."""
        batch = self.plan.large_batch if self.on_gpu else self.plan.batch
        steps = (GPU_IMAGES_PER_EPOCH if self.on_gpu else fashion_mnist.TRAIN) // batch
        claim({"CPU": 1, "GPU": self.on_gpu}, tf32=True)
        loop = self.loop(batch, speed=Speed(compile=False))
        epochs = round(
            trial_seconds
            / (seconds_of(loop.train_epoch, turns=self.plan.turns)[0] / loop.batches.steps * steps)
        )
        settings = {"trials": trials, "epochs": max(1, epochs)}
        settings = {f"stage_one.{key}": value for key, value in settings.items()}
        settings["training.min_steps_per_epoch"] = steps
        return measure_sweep(self.folder, self.scratch, settings, self.on_gpu, options)


def main(
    data: Annotated[Path, typer.Option(help="Fashion-MNIST's idx files.")] = fashion_mnist.DEBIAN_FOLDER,
    trials: Annotated[int, typer.Option(min=0, help="Of the sweep. 0 leaves it out.")] = 16,
    trial_seconds: float = 30,
    as_json: Annotated[bool, typer.Option("--json")] = False,
) -> None:
    cores = len(os.sched_getaffinity(0))
    device = claim({"CPU": cores, "GPU": torch.cuda.is_available()}, tf32=True)
    figures: dict[str, Any] = {
        "device": torch.cuda.get_device_name() if device.type == "cuda" else f"{cores} CPU cores",
        "precision": str(half_type(device) or torch.float32).removeprefix("torch."),
    }
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(data, Path(scratch), device)
        for part in bench.stage_one, bench.stage_two, bench.two_temperatures, bench.large_images:
            figures[part.__name__] = part()
        if trials:
            figures["sweep"] = bench.sweep(trials, trial_seconds)
    if as_json:
        print(json.dumps(figures, indent=2))
    else:
        for name, value in flatten(figures):
            print(f"{name:50}{value:,.3f}" if isinstance(value, float) else f"{name:50}{value}")


if __name__ == "__main__":
    typer.run(main)
