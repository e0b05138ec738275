"""Time and peak memory of preparing class folders, beside one pass of torchvision's ImageFolder loader.

    python -m benchmarks.preparation [--images 50000 --images 500000] [--side 32] [--size 32] [--json]

The images are JPEG files of seeded random blobs, written to a temporary folder. Each measurement is a new
process, timed after its imports, with the files in the page cache.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from joblib import Parallel, cpu_count, delayed
from PIL import Image

from benchmarks.cost import peak_memory

CLASSES = 10


def write_class(folder: Path, number: int, count: int, side: int) -> None:
    (folder / str(number)).mkdir(parents=True)
    random = np.random.default_rng(number)
    for image in range(count):
        blobs = Image.fromarray(random.integers(0, 256, (8, 8, 3), np.uint8))
        blobs.resize((side, side), Image.Resampling.BILINEAR).save(
            folder / f"{number}/{image}.jpg", quality=90
        )


def time_ours(folder: Path, size: int) -> float:
    from coteach.core.terminal import Terminal
    from coteach.data.dataset import open_dataset
    from coteach.data.prepare import prepare
    from coteach.data.settings import Data

    started, data, terminal = time.perf_counter(), Data(train=str(folder / "images")), Terminal(quiet=True)
    prepare(open_dataset(data, terminal), size, data, folder / "cache", terminal)
    return time.perf_counter() - started


def time_image_folder(folder: Path, size: int, workers: int) -> float:
    """As cheap as ImageFolder gets: uint8 tensors, no augmentation, no shuffling, and nothing stored."""
    from torch.utils.data import DataLoader
    from torchvision import datasets, transforms

    started = time.perf_counter()
    with Image.open(folder / "images/0/0.jpg") as first:
        resize = [] if first.width == size else [transforms.Resize(size), transforms.CenterCrop(size)]
    images = datasets.ImageFolder(folder / "images", transforms.Compose([*resize, transforms.PILToTensor()]))
    for _ in DataLoader(images, batch_size=256, num_workers=workers):
        pass
    return time.perf_counter() - started


def measure(function: str, folder: Path, *arguments: int) -> tuple[float, int]:
    """Seconds and peak bytes."""
    call = f"{function}(Path(sys.argv[1]), *{arguments})"
    script = f"from benchmarks.preparation import *; print({call})"
    with subprocess.Popen([sys.executable, "-c", script, folder], stdout=subprocess.PIPE) as process:
        peak = peak_memory(process)
        return float(process.communicate()[0]), peak


def measure_all(folder: Path, size: int) -> dict[str, tuple[float, int]]:
    shutil.rmtree(folder / "cache", ignore_errors=True)
    os.sync()
    ours = {name: measure("time_ours", folder, size) for name in ("prepare", "prepare_cached")}
    workers = 0, cpu_count()
    return ours | {
        f"image_folder_{n}_workers": measure("time_image_folder", folder, size, n) for n in workers
    }


def summarise(costs: list[tuple[float, int]]) -> dict[str, float]:
    seconds, peaks = zip(*costs, strict=True)
    times = {"seconds": statistics.median(seconds), "fastest": min(seconds), "slowest": max(seconds)}
    return times | {"peak_gb": max(peaks) / 1e9}


def main(
    images: Annotated[list[int], typer.Option(help="Repeatable.")] = [50_000, 500_000],  # noqa: B006
    side: Annotated[int, typer.Option(help="Of the files.")] = 32,
    size: Annotated[int, typer.Option(help="To store.")] = 32,
    repeats: int = 3,
    json_output: Annotated[bool, typer.Option("--json")] = False,
) -> None:
    results: dict[int, dict[str, Any]] = {}
    for count in images:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            jobs = (
                delayed(write_class)(folder / "images", n, count // CLASSES, side) for n in range(CLASSES)
            )
            Parallel(-1)(jobs)
            rounds = [measure_all(folder, size) for _ in range(repeats)]
        results[count] = {name: summarise([costs[name] for costs in rounds]) for name in rounds[0]}
        for name, cost in () if json_output else results[count].items():
            times = f"{cost['seconds']:6.1f} s ({cost['fastest']:.1f} to {cost['slowest']:.1f})"
            print(f"{count:>9,} images  {name:<24}{times:<28}{cost['peak_gb']:.2f} GB")
    if json_output:
        print(json.dumps(results, indent=1))


if __name__ == "__main__":
    typer.run(main)
