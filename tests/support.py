"""Small datasets and specs that several test modules use."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

from orchestrator.config.schema import Data
from orchestrator.ingest.prepare import prepare
from orchestrator.terminal import Terminal
from trainables.specs import Architecture, MemberSpec, Supervised, Training, TrialSpec

REPOSITORY = Path(__file__).parent.parent
SHARED = REPOSITORY.parent / "shared"
# In model order. The names are awkward on purpose: a formula, a number, and terminal markup.
COLOURS = {"007": (40, 200, 40), "=red": (200, 40, 40), "[blue]": (40, 40, 200)}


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
        (root / name).write_bytes(content)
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


def prepare_paths(cache, **data):
    return prepare(Data(**data), cache, Terminal())


def member_spec(backbone="small_cnn", classes=3, image_size=12, **settings):
    architecture = Architecture(
        backbone=backbone, classes=classes, image_size=image_size, mean=(120, 120, 120), std=(60, 60, 60)
    )
    return MemberSpec(architecture=architecture, **settings)


def trial_spec(prepared, folder, **settings):
    member = member_spec(classes=len(prepared.manifest.classes), compression="nested", t1=0.7, t2=1.2)
    defaults = {
        "method": Supervised(member=member, mixup_alpha=0.4),
        "seed": 0,
        "epochs": 3,
        "learning_rate": 0.05,
        "training": Training(batch_size=32, min_steps_per_epoch=1),
    }
    return TrialSpec(data=prepared.folder, folder=folder, **defaults | settings)
