"""Data with several images of each scene, beside the same audit on one image of each."""

import io
from collections.abc import Iterator

import numpy as np
import pandas as pd
from PIL import Image

from benchmarks.accuracy.embeddings import Problem
from benchmarks.hard_data import variations as vary
from benchmarks.hard_data.scores import Figures, audited, figures_of
from benchmarks.hard_data.sources import Sources
from coteach.quality import synthetic_noise

DRAWS = 5


def measure_scenes(sources: Sources) -> Iterator[Figures]:
    """The figures for one image a scene are means over several choices of that image."""
    for name, problem, scenes_N in scene_cases(sources):
        found, alone = audited(problem), []
        for seed in range(DRAWS):
            order_N = np.random.default_rng(seed).permutation(len(scenes_N))
            few = vary.with_rows(problem, order_N[np.unique(scenes_N[order_N], return_index=True)[1]])
            alone.append(figures_of(few, audited(few)))
        ours, means = figures_of(problem, found), pd.DataFrame(alone).mean()
        yield {
            "case": name,
            "scenes": len(set(scenes_N)),
            "scenes_found": found.table["scene"][: len(scenes_N)].nunique(),
            **{key: ours[key] for key in ("true_noise", "noise", "lowest", "highest", "f1", "junk")},
            **{f"{key}_of_one_image": means[key] for key in ("noise", "f1")},
        }


def scene_cases(sources: Sources) -> Iterator[tuple[str, Problem, np.ndarray]]:
    """Each with the scene of every training image."""
    tracks = pd.read_parquet(sources.data / "sign-tracks/train.parquet", columns=["track"])
    yield "sign-tracks", sources.tables("sign-tracks"), tracks["track"].to_numpy()
    yield "satellite, five crops", _crops(sources, 108), np.arange(108).repeat(5)
    yield "flowers, ten shifts", _shifts(sources, 150), np.arange(150).repeat(10)
    cifar = vary.with_trusted(vary.with_noise(sources.cifar(10), "flips", 0.2), 0)
    for frames, jitter in (5, 0.1), (10, 0.1), (30, 0.1), (30, 0):
        bursts = vary.with_bursts(vary.with_rows(cifar, slice(500)), frames, jitter)
        yield f"cifar10n, {frames} frames, jitter {jitter}", bursts, np.arange(500).repeat(frames)
    for frames in 12, 30:
        frames_N = np.where(np.arange(2000) < 100, frames, 1)
        bursts = vary.with_bursts(vary.with_rows(cifar, slice(2000)), frames_N)
        yield f"cifar10n, a twentieth in bursts of {frames}", bursts, np.arange(2000).repeat(frames_N)


def _crops(sources: Sources, scenes: int) -> Problem:
    """The corners and the centre of each tile. A quarter of the scenes are mislabelled."""
    table = pd.read_parquet(sources.data / "satellite/train.parquet")[:scenes]
    corners = (0, 0), (16, 0), (0, 16), (16, 16), (8, 8)
    tiles = (Image.open(io.BytesIO(image["bytes"])) for image in table["image"])
    crops = [tile.crop((x, y, x + 48, y + 48)) for tile in tiles for x, y in corners]
    whole = vary.with_trusted(sources.tables("satellite", is_weak=True), 6)
    truth_N = whole.truth_N[:scenes]
    given_N = synthetic_noise.symmetric(truth_N, 10, 0.25, np.random.default_rng(0))
    features_ND = sources.embedded(f"crops-{scenes}", crops, is_weak=True)
    return whole._replace(train_ND=features_ND, given_N=given_N.repeat(5), truth_N=truth_N.repeat(5))


def _shifts(sources: Sources, scenes: int) -> Problem:
    """A window that moves across each photograph, by a tenth of its side in all."""
    pictures, given_N, truth_N = sources.flowers()
    frames = [
        picture.crop(tuple(np.tile(picture.size, 2) * (np.array([0, 0, 0.9, 0.9]) + step)))
        for picture in pictures[:scenes]
        for step in np.linspace(0, 0.1, 10)
    ]
    features_ND = sources.embedded(f"shifts-{scenes}", frames, is_weak=True)
    truth_N = truth_N[:scenes].repeat(10)
    return Problem(
        features_ND, given_N[:scenes].repeat(10), features_ND[:0], truth_N[:0], features_ND, truth_N, truth_N
    )
