"""Tiny datasets in the layouts in which the papers' are distributed."""

import hashlib
import pickle

import numpy as np

from tests.support import COLOURS, encode, write_files

RGB = list(COLOURS.values())


def pixels(label, seed):
    return np.random.default_rng(seed).normal(RGB[label % 3], 30, (32, 32, 3)).clip(0, 255).astype(np.uint8)


def write_cifar(root, name, monkeypatch, classes=("airplane", "automobile", "bird"), images=30):
    """torchvision is told their checksums. Each file has `images`, of the classes in turn."""
    from torchvision import datasets

    kind, seeds = getattr(datasets, name), iter(range(10**6))

    def publish(file, content):
        write_files(root / kind.base_folder, {file: pickle.dumps(content)})
        return hashlib.md5(pickle.dumps(content)).hexdigest()

    def batch():
        labels = [number % len(classes) for number in range(images)]
        planes = np.stack([pixels(label, next(seeds)).transpose(2, 0, 1).ravel() for label in labels])
        return {"data": planes, "labels" if name == "CIFAR10" else "fine_labels": labels}

    for part in "train_list", "test_list":
        monkeypatch.setattr(kind, part, [[file, publish(file, batch())] for file, _ in getattr(kind, part)])
    monkeypatch.setitem(kind.meta, "md5", publish(kind.meta["filename"], {kind.meta["key"]: list(classes)}))
    return root


def write_animal10n(root):
    names = [f"{'training' if n < 30 else 'testing'}/{n % 3}_img_{n}.jpg" for n in range(39)]
    return write_files(root, {name: encode(pixels(n, n), "JPEG") for n, name in enumerate(names)})


def write_clothing1m(root):
    keys = [f"images/{n % 10}/{n:02d}/{n},1.jpg" for n in range(48)]
    lines = [f"{key} {n % 3}" for n, key in enumerate(keys)]
    lists = {
        "category_names_eng": ["T-Shirt", "Shirt", "Knitwear"],
        "noisy_label_kv": lines[:30],
        "clean_label_kv": lines[30:],
        "noisy_train_key_list": keys[:30],
        "clean_val_key_list": keys[30:39],
        "clean_test_key_list": keys[39:],
    }
    write_files(root, {f"{name}.txt": "\n".join(content) for name, content in lists.items()})
    return write_files(root, {key: encode(pixels(n, n), "JPEG") for n, key in enumerate(keys)})
