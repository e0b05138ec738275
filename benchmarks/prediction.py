"""How much slower prediction is than the bare forward pass of the model's members, at batch 256.

    python -m benchmarks.prediction [--backbone preact_resnet18] [--members 2] [--images 30000]

The images are Fashion-MNIST's, as PNG files in the page cache. The weights are random, which costs the same.
The ways take turns, and the medians are compared. Starting Python and loading the model are not counted.
"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import numpy as np
import pandas as pd
import torch
import typer
from PIL import Image

from benchmarks.fashion_mnist import CLASSES, DEBIAN_FOLDER, read_idx
from coteach import load_model
from coteach.data.prepared import Manifest
from coteach.networks.devices import place
from coteach.networks.members import Ensemble, Member
from coteach.networks.specs import EncoderSpec, LossSpec, MemberSpec
from coteach.serving.export import FromPixels, export_program
from coteach.serving.packaging import save_model

BATCH, SIDE = 256, 28
WAYS = (
    "The members' bare forward pass",
    "The model, on pixels",
    "predict, on a folder",
    "MLflow's pyfunc, on files' bytes",
)


def save(folder: Path, members: list[Member]) -> None:
    program = export_program(FromPixels(Ensemble([Ensemble([member], 0.5) for member in members]), {}), SIDE)
    manifest = Manifest.model_construct(classes=tuple(CLASSES), stored_size=SIDE)  # type: ignore[call-arg]
    save_model(folder, program, str(torch.__version__), manifest, BATCH)


def seconds_of(work: Callable[[Any], object], argument: object) -> float:
    started = time.perf_counter()
    work(argument)
    return time.perf_counter() - started


@torch.no_grad()
def main(
    backbone: str = "small_cnn",
    members: int = 2,
    images: int = 30_000,
    repeats: int = 3,
    data: Path = DEBIAN_FOLDER,
) -> None:
    encoder = EncoderSpec(backbone=backbone, crop_size=SIDE, input_size=SIDE, mean=(73,) * 3, std=(90,) * 3)
    spec = MemberSpec(
        encoder=encoder, classes=len(CLASSES), compression="nested", loss=LossSpec(t1=0.5, t2=1.2)
    )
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

        def bare(batch: torch.Tensor) -> object:
            return [member(batch.to(model.device)).cpu() for member in placed]

        turns, whole = [], []
        for _ in range(repeats):
            turns += [(seconds_of(bare, x), seconds_of(model.probabilities, x.numpy())) for x in batches]
            whole.append((seconds_of(model.predict, folder), seconds_of(pyfunc.predict, table)))
    a_batch, all_images = np.median(turns, 0), np.median(whole, 0)
    speeds = [*(BATCH / a_batch), *(len(grey) / all_images)]
    print(f"{members} × {backbone} on {model.device}")
    for name, speed in zip(WAYS, speeds, strict=True):
        print(f"  {name:36}{speed:9,.0f} images a second{speeds[0] / speed:7.2f} × the time")


if __name__ == "__main__":
    typer.run(main)
