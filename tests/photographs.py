"""Generated stand-ins for photographs, with all that can be wrong with them, and a tiny encoder."""

import numpy as np
from PIL import Image

from tests.support import encode, write_files

CLASSES = ("ant", "bee", "cow")
JUNK = 3
PATCHES = "--backbone", "tests.factories:patches", "--set=data.image_size=48"


def photograph(kind, seed, size=(64, 48)):
    """Its coarse colours are those of its kind, and its details are its own."""
    coarse = np.random.default_rng(kind).integers(50, 206, (4, 4, 3), np.uint8)
    details = np.random.default_rng(1000 + seed).integers(78, 178, (9, 12, 3), np.uint8)
    layers = [np.asarray(Image.fromarray(x).resize(size), int) for x in (coarse, details)]
    return Image.fromarray((sum(layers) - 128).clip(0, 255).astype(np.uint8))


def write_photographs(root):
    """Each training file's name says what it is. `train.csv` has the labels."""
    files, rows = {}, []

    def add(name, picture, label, **options):
        files[f"photos/{name}.jpg"] = encode(picture, "JPEG", **{"quality": 95} | options)
        rows.append(f"photos/{name}.jpg,{CLASSES[label % 3]}")

    for n in range(120):
        add(f"{'wrong' if n % 8 == 7 else 'right'}-{n}", photograph(n % 3, n), n + (n % 8 == 7))
    for n in range(12):
        add(f"junk-{n}", photograph(JUNK, 200 + n), n)
    add("copy-0", photograph(0, 0).resize((128, 96)), 0)
    add("copy-1", photograph(1, 1), 1, quality=70)
    add("copy-2", photograph(2, 2).transpose(Image.Transpose.FLIP_LEFT_RIGHT), 2)
    add("conflict-3", photograph(0, 3), 1)
    add("leak-val", photograph(0, 300), 0, quality=80)
    add("leak-test", photograph(1, 400).resize((96, 72)), 1)
    for split, start in ("val", 300), ("test", 399):
        for n in range(start, start + 18):
            files[f"{split}/{CLASSES[n % 3]}/{n}.png"] = encode(photograph(n % 3, n))
    return write_files(root, files | {"train.csv": "\n".join(["image,label", *rows])})


def save_encoder(folder, kind="dinov2"):
    """With random weights, as transformers saves a published model of that kind."""
    import torch
    import transformers as t

    torch.manual_seed(0)
    sizes = {
        "hidden_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "patch_size": 16,
        "image_size": 80,
    }
    cropping = {"size": {"shortest_edge": 100}, "crop_size": {"height": 80, "width": 80}}
    match kind:
        case "dinov2":
            parts = t.Dinov2Model(t.Dinov2Config(**sizes)), t.BitImageProcessor(**cropping)
        case "vit":
            model = t.ViTForImageClassification(t.ViTConfig(**sizes, intermediate_size=32))
            parts = model, t.ViTImageProcessor(size={"height": 80, "width": 80})
        case "clip":
            text = {
                "hidden_size": 8,
                "num_hidden_layers": 1,
                "num_attention_heads": 1,
                "intermediate_size": 8,
            }
            config = t.CLIPConfig(text_config=text, vision_config=sizes | {"intermediate_size": 32})
            parts = t.CLIPModel(config), t.CLIPImageProcessor(**cropping)
        case "resnet":
            model = t.ResNetForImageClassification(t.ResNetConfig(hidden_sizes=[16, 32], depths=[1, 1]))
            parts = model, t.ConvNextImageProcessor(size={"shortest_edge": 80}, crop_pct=0.8)
    for part in parts:
        part.save_pretrained(folder)
    return parts[0].eval(), parts[1]


def stripes(kind, seed):
    """Across, down or none. Their mean colours are all alike, and a quarter turn changes the class."""
    random = np.random.default_rng(seed)
    wave = 60 * np.sin(np.arange(48) * np.pi / 3 + random.uniform(0, 7))
    pattern = [wave[:, None], wave[None, :], 0][kind] + np.zeros((48, 48))
    return encode((pattern[:, :, None] + random.normal(128, 15, (48, 48, 3))).clip(0, 255))
