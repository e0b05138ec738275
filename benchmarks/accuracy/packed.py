"""Ready embeddings as the pixels of tiny images, so that the whole pipeline runs on them with no backbone."""

import io
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from PIL import Image
from torch import nn

if TYPE_CHECKING:
    from benchmarks.accuracy.embeddings import Problem

SIDE, FEATURES = 12, 384
# A byte covers this range either way, which is about five standard deviations of DINOv2's features.
LARGEST = 12
BACKBONE = "benchmarks.accuracy.packed:Unpack"
OPTIONS = ("--backbone", BACKBONE, "--frozen", "--preset", "quick")


class Unpack(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(()))  # A frozen backbone must have weights.

    def forward(self, images_BCHW: torch.Tensor) -> torch.Tensor:
        return self.scale * images_BCHW.permute(0, 2, 3, 1).flatten(1)[:, :FEATURES]


def write_packed(file: Path, embeddings_ND: np.ndarray, labels_N: np.ndarray, truth_N: np.ndarray) -> None:
    levels_ND = np.round((embeddings_ND / LARGEST + 1) * 127.5).clip(0, 255).astype(np.uint8)
    cells = []
    for number, levels_D in enumerate(levels_ND):
        Image.fromarray(np.resize(levels_D, (SIDE, SIDE, 3))).save(png := io.BytesIO(), "PNG")
        cells.append({"bytes": png.getvalue(), "path": f"{file.stem}-{number:05d}.png"})
    names = {"label": [f"c{n:03d}" for n in labels_N], "true_label": [f"c{n:03d}" for n in truth_N]}
    file.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"image": cells} | names), file)


def write_problem(folder: Path, problem: "Problem") -> None:
    write_packed(folder / "train.parquet", problem.train_ND, problem.given_N, problem.truth_N)
    write_packed(folder / "val.parquet", problem.val_ND, problem.trusted_N, problem.trusted_N)
    write_packed(folder / "test.parquet", problem.test_ND, problem.test_N, problem.test_N)
