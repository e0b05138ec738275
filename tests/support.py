"""Small datasets and specs that several test modules use."""

import io
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from benchmarks.entries import pixels_in
from coteach.core.places import place_of
from coteach.core.terminal import Terminal
from coteach.data.dataset import open_dataset
from coteach.data.prepare import prepare
from coteach.data.readers.columns import TableOptions
from coteach.data.readers.layouts import open_split
from coteach.data.settings import Data
from coteach.networks.specs import EncoderSpec, LossSpec, MemberSpec
from orchestrator.inputs import cluster_pool
from trainables.specs import Supervised, Training, TrialSpec

REPOSITORY = Path(__file__).parent.parent
STARTUP = REPOSITORY / "tests/startup"
SHARED = REPOSITORY.parent / "shared"
# In model order. The names are awkward on purpose: a formula, a number, and terminal markup.
COLOURS = {"007": (40, 200, 40), "=red": (200, 40, 40), "[blue]": (40, 40, 200)}
TINY_RUN = [
    *("--set=stage_one={trials: 2, epochs: 1}", "--set=stage_two.trials=1", "--set=relabel.rounds=0"),
    "--set=training.max_steps_per_epoch=3",
]


def encode(pixels, format="PNG", **options):
    picture = pixels if isinstance(pixels, Image.Image) else Image.fromarray(np.asarray(pixels, np.uint8))
    file = io.BytesIO()
    picture.save(file, format, **options)
    return file.getvalue()


def picture(colour=(128, 128, 128), seed=0, side=12):
    return encode(np.clip(np.random.default_rng(seed).normal(colour, 30, (side, side, 3)), 0, 255))


def write_files(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def write_dataset(root):
    """Training images in the wrong class's folder are named wrong-N.png."""
    names, files = list(COLOURS), {}
    for split, count in ("train", 150), ("val", 30), ("test", 30):
        for number in range(count):
            wrong = split == "train" and number % 5 == 0
            path = f"{split}/{names[(number + wrong) % 3]}/{'wrong' if wrong else 'right'}-{number}.png"
            files[path] = picture(COLOURS[names[number % 3]], seed=len(files))
    return write_files(root, files)


def open_source(location, **options):
    return open_split(place_of(location), TableOptions(**options))


def prepare_paths(cache, size=12, use_unlabelled=False, **settings):
    data = Data(**settings)
    return prepare(
        open_dataset(data, Terminal(), use_unlabelled), size, data, cache, Terminal(), cluster=cluster_pool()
    )


def write_parquet(path, names=None, /, **columns):
    """`names` are the label columns' classes, in Hugging Face's metadata."""
    table = pa.table(columns)
    if names:
        features = {column: {"names": names} for column in columns if "label" in column}
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, row_group_size=2)
    return path


def member_spec(backbone="small_cnn", classes=3, image_size=12, frozen_features=None, t1=1, t2=1, **settings):
    encoder = EncoderSpec(
        backbone=backbone,
        crop_size=image_size,
        input_size=image_size,
        frozen_features=frozen_features,
        mean=(120, 120, 120),
        std=(60, 60, 60),
    )
    return MemberSpec(encoder=encoder, classes=classes, loss=LossSpec(t1=t1, t2=t2), **settings)


def trial_spec(prepared, folder, **settings):
    member = member_spec(classes=len(prepared.manifest.classes), compression="nested", t1=0.7, t2=1.2)
    defaults = {
        "method": Supervised(member=member, mixup_alpha=0.4),
        "data": pixels_in(prepared.folder),
        "seed": 0,
        "epochs": 3,
        "learning_rate": 0.05,
        "training": Training(batch_size=32, min_steps_per_epoch=1),
    }
    return TrialSpec(folder=folder, **defaults | settings)
