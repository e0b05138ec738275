"""How much slower prediction is than the bare forward pass of the model's members, at batch 256.

    python -m benchmarks.prediction [--backbone preact_resnet18] [--members 2] [--images 30000]

The images are Fashion-MNIST's, as PNG files in the page cache. The weights are random, which costs the same.
The ways take turns, and the medians are compared. Starting Python and loading the model are not counted.
"""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import mlflow.pyfunc
import pandas as pd
import torch
import typer
from PIL import Image

from benchmarks.fashion_mnist import CLASSES, DEBIAN_FOLDER, read_idx
from coteach import load_model
from orchestrator.tracking.packaging import save_model
from trainables.devices import place
from trainables.export import export_ensemble
from trainables.members import Ensemble, Member
from trainables.shards import Manifest
from trainables.specs import Architecture, MemberSpec

BATCH, SIDE = 256, 28


def save(folder: Path, members: list[Member]) -> None:
    program = export_ensemble(Ensemble([Ensemble([member], 0.5) for member in members]), SIDE)
    manifest = Manifest.model_construct(classes=tuple(CLASSES), stored_size=SIDE)  # type: ignore[call-arg]
    save_model(folder, program, str(torch.__version__), manifest, BATCH)


def seconds_of(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


@torch.no_grad()
def main(
    backbone: str = "small_cnn",
    members: int = 2,
    images: int = 30_000,
    repeats: int = 3,
    data: Path = DEBIAN_FOLDER,
) -> None:
    architecture = Architecture(
        backbone=backbone,
        classes=len(CLASSES),
        crop_size=SIDE,
        input_size=SIDE,
        mean=(73,) * 3,
        std=(90,) * 3,
    )
    spec = MemberSpec(architecture=architecture, compression="nested", t1=0.5, t2=1.2)
    networks, grey = [Member(spec).eval() for _ in range(members)], read_idx(data, "train")[0][:images]
    batches = torch.from_numpy(grey[..., None].repeat(3, 3)).split(BATCH)
    with tempfile.TemporaryDirectory() as scratch:
        folder, saved = Path(scratch, "images"), Path(scratch, "model")
        folder.mkdir()
        for number, image in enumerate(grey):
            Image.fromarray(image).save(folder / f"{number}.png")
        save(saved, networks)
        model, pyfunc = load_model(saved), mlflow.pyfunc.load_model(str(saved))
        model.batch_size = BATCH
        table = pd.DataFrame({"image": [file.read_bytes() for file in folder.iterdir()]})
        placed = [place(network, model.device) for network in networks]
        ways: dict[str, Callable[[], object]] = {
            "The members' bare forward pass": lambda: [
                m(b.to(model.device)).cpu() for b in batches for m in placed
            ],
            "The model, on pixels": lambda: [model.probabilities(batch.numpy()) for batch in batches],
            "predict, on a folder": lambda: model.predict(folder),
            "MLflow's pyfunc, on files' bytes": lambda: pyfunc.predict(table),
        }
        rounds = [[seconds_of(work) for work in ways.values()] for _ in range(repeats)]
    medians = [statistics.median(seconds) for seconds in zip(*rounds, strict=True)]
    print(f"{members} × {backbone} on {model.device}")
    for name, seconds in zip(ways, medians, strict=True):
        print(f"  {name:36}{len(grey) / seconds:9,.0f} images a second{seconds / medians[0]:7.2f} × the time")


if __name__ == "__main__":
    typer.run(main)
