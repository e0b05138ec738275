"""Folders, whole datasets, and the papers' datasets as they are distributed."""

import gzip
import os
import pickle
import struct
from pathlib import Path

import numpy as np
import pytest

from benchmarks.fashion_mnist import DEBIAN_FOLDER
from coteach.core.errors import InputError
from coteach.core.places import place_of
from coteach.data.decoding import decode
from coteach.data.readers.columns import TableOptions
from coteach.data.readers.demo import demo_sources
from coteach.data.readers.layouts import find_splits
from tests.published import pixels, write_cifar
from tests.support import open_source, write_files, write_parquet


def sources(root):
    return {split: read(TableOptions()) for split, read in find_splits(place_of(root)).items()}


def listing(root):
    return {split: [sample[:2] for sample in source] for split, source in sources(root).items()}


def test_folders_ignore_clutter_and_read_nested_and_linked_files(tmp_path):
    clutter = [".DS_Store", "__MACOSX/a/._1.jpg", ".cache/1.jpg", "a/notes.txt", "a/._1.jpg", "docs/a.txt"]
    clutter += ["$RECYCLE.BIN/1.jpg"]
    root = write_files(tmp_path / "root", dict.fromkeys([*clutter, "a/deep/1.JPG", "loose.png"], b"x"))
    (root / "b").symlink_to(write_files(tmp_path / "elsewhere", {"2.webp": b"y"}))
    (root / "a/loop").symlink_to(root)
    (root / os.fsdecode(b"a/caf\xe9.png")).write_bytes(b"z")
    assert [(id, label, content.read()) for id, label, content in open_source(root)] == [
        ("a/caf\\xe9.png", "a", b"z"),
        ("a/deep/1.JPG", "a", b"x"),
        ("b/2.webp", "b", b"y"),
        ("loose.png", None, b"x"),
    ]


@pytest.mark.parametrize(
    ("name", "message"),
    [("nowhere", "does not exist"), ("flat", "images, but no class folders"), ("empty", "holds no images")],
)
def test_what_is_no_dataset_is_refused(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        open_source(
            write_files(tmp_path, {"flat/IMG_1.png": "", "flat/DSC_1.png": "", "empty/a/x.txt": ""}) / name
        )


def test_a_root_of_folders_or_tables(tmp_path, to_s3):
    files = ["Train/a/1.png", "valid/b/2.png", "test/3.png", "README.md", "scripts/x.py"]
    write_files(tmp_path, dict.fromkeys(files, "") | {"test.csv": "path,label\ntest/3.png,c"})
    expected = {"train": [("a/1.png", "a")], "val": [("b/2.png", "b")], "test": [("test/3.png", "c")]}
    assert listing(tmp_path) == listing(to_s3(tmp_path)) == expected


@pytest.mark.parametrize(
    "pattern", ["data/{}-{}-of-2", "plain_text/{}-{}-of-2", "pets-{}-{}", "split={}/{}", "pets/default/{}/{}"]
)
def test_parquet_files_are_told_apart_by_split(tmp_path, pattern):
    for number, split in enumerate(["train", "train", "validation"]):
        file = tmp_path / f"{pattern.format(split, number)}.parquet"
        write_parquet(file, image=[{"bytes": b"x", "path": "x"}], label=[number])
    assert listing(tmp_path) == {"train": [("x", "0"), ("x", "1")], "val": [("x", "2")]}


def test_a_hugging_face_image_folder_takes_its_labels_from_the_metadata(tmp_path):
    write_files(tmp_path, {"train/shard/1.png": "", "train/metadata.csv": "file_name,label\nshard/1.png,a"})
    assert listing(tmp_path) == {"train": [("shard/1.png", "a")]}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"images/1.png": "", "labels.csv": "path,label\nimages/1.png,a"}, ["a"]),
        ({"a/1.png": "", "b/1.png": "", "metadata.csv": "file_name,text\na/1.png,Hello"}, ["a", "b"]),
        ({"bullet_train/x/1.png": "", "blood_test/1.png": ""}, ["blood_test", "bullet_train"]),
    ],
)
def test_a_folder_takes_its_labels_from_where_they_are(tmp_path, files, expected):
    assert open_source(write_files(tmp_path, files)).labels.to_pylist() == expected


def test_a_preview_does_not_hide_a_parquet_file(tmp_path):
    write_parquet(write_files(tmp_path, {"preview.png": ""}) / "pets.parquet", image=[b"x"], label=["a"])
    assert open_source(tmp_path).labels.to_pylist() == ["a"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["seg_train/a/1.png", "seg_test/a/1.png", "seg_pred/1.png"], "look like splits"),
        (["train/a/1.png", "eval/a/1.png"], "look like splits"),
        (["trainset.parquet", "testset.parquet"], "files of different splits"),
        (["pets.parquet", "pets_test.parquet"], "files of different splits"),
        (["images/1.png", "a.csv", "b.csv"], "the tables 'a.csv', 'b.csv'. Name one"),
        (["IMG_1.png", "DSC_1.png"], "no class folders"),
    ],
)
def test_splits_and_prefixes_never_become_classes_or_merge(tmp_path, files, message):
    root = write_files(tmp_path / "training", dict.fromkeys(files, ""))
    assert not listing(root)
    with pytest.raises(InputError, match=message):
        open_source(root)


def test_a_class_called_train_makes_no_root(tmp_path):
    assert not listing(write_files(tmp_path, {"train/1.png": "", "truck/1.png": ""}))


def test_two_tables_for_one_split_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"train\.csv and train\.jsonl"):
        listing(write_files(tmp_path, {"train.csv": "", "train.jsonl": ""}))


def test_animal_10n(tmp_path):
    write_files(
        tmp_path, dict.fromkeys(["training/0_img_1.jpg", "training/9_img_2.jpg", "testing/9_img_1.jpg"], "")
    )
    expected = {"train": [("0_img_1.jpg", "0"), ("9_img_2.jpg", "9")], "test": [("9_img_1.jpg", "9")]}
    assert listing(tmp_path) == expected


def test_clothing1m(tmp_path):
    keys = [f"images/{shard}/00/12,34{shard}.jpg" for shard in range(4)]
    files = {
        "category_names_eng.txt": "T-Shirt\r\nDown Coat\r\n",
        "noisy_label_kv.txt": f"{keys[0]} 1\n{keys[1]} 0\n{keys[2]} 0\n",
        "clean_label_kv.txt": f"{keys[0]} 0\n{keys[2]} 1\n{keys[3]} 0\n",
        "noisy_train_key_list.txt": f"{keys[0]}\n{keys[1]}\n",
        "clean_train_key_list.txt": keys[0],
        "clean_val_key_list.txt": keys[2],
        "clean_test_key_list.txt": keys[3],
    }
    write_files(tmp_path, files | {key: key for key in keys})
    assert listing(tmp_path) == {
        "train": [(keys[0], "Down Coat"), (keys[1], "T-Shirt")],
        "val": [(keys[2], "Down Coat")],
        "test": [(keys[3], "T-Shirt")],
    }
    train = sources(tmp_path)["train"]
    assert train.declared_classes == ("T-Shirt", "Down Coat")
    assert [content.read().decode() for content in train.contents()] == keys[:2]
    with pytest.raises(InputError, match="not a key and a label from 0 to 1"):
        listing(write_files(tmp_path, {"clean_label_kv.txt": "x.jpg 2"}))


@pytest.mark.parametrize(("name", "files"), [("CIFAR10", 5), ("CIFAR100", 1)])
def test_cifar(tmp_path, monkeypatch, name, files):
    (inside,) = write_cifar(tmp_path, name, monkeypatch, ["ship", "cat"], images=2).iterdir()
    for root in tmp_path, inside:
        found = sources(root)
        assert list(found) == ["train", "test"]
        assert found["train"].labels.to_pylist() == ["ship", "cat"] * files
        (_, label, content), _ = found["test"]
        assert label == "ship" and np.array_equal(decode(content, 32), pixels(0, seed=2 * files))


def test_a_pickle_that_is_not_the_published_one_is_never_opened(tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "opened",)

    write_files(tmp_path, dict.fromkeys(["meta", "train", "test"], pickle.dumps(Trap())))
    with pytest.raises(InputError, match=r"looks like CIFAR100.*not the published one"):
        sources(tmp_path)
    assert not (tmp_path / "opened").exists()


@pytest.mark.parametrize(("folder", "label"), [("FashionMNIST/raw", "Trouser"), ("MNIST/raw", "1")])
def test_idx_files_get_their_own_sets_class_names(tmp_path_factory, folder, label):
    root = tmp_path_factory.mktemp("idx")
    images, labels = struct.pack(">4i", 2051, 1, 2, 2) + bytes([9] * 4), struct.pack(">2i", 2049, 1) + b"\1"
    files = {
        "train-images-idx3-ubyte.gz": gzip.compress(images),
        "train-labels-idx1-ubyte.gz": gzip.compress(labels),
    }
    write_files(root / folder, files | {"t10k-images-idx3-ubyte": images, "t10k-labels-idx1-ubyte": labels})
    assert listing((root / folder).parent) == {
        "train": [("train/00000", label)],
        "test": [("test/00000", label)],
    }


@pytest.mark.skipif(not DEBIAN_FOLDER.exists(), reason="needs Debian's dataset-fashion-mnist")
def test_the_real_fashion_mnist(tmp_path):
    (tmp_path / "renamed").symlink_to(DEBIAN_FOLDER)
    found = sources(tmp_path / "renamed")
    assert (len(found["train"]), len(found["test"])) == (60_000, 10_000)
    assert [source.labels[0].as_py() for source in found.values()] == ["Ankle boot"] * 2


def test_the_demo_flips_forty_percent_of_the_training_labels_only():
    from sklearn.datasets import load_digits

    truth, found = load_digits().target, demo_sources()
    wrong = {
        split: sum(int(sample.label) != truth[int(sample.id[6:10])] for sample in source) / len(source)
        for split, source in found.items()
    }
    assert wrong == {"train": pytest.approx(0.4, abs=0.001), "val": 0, "test": 0}
    assert len({sample.id for source in found.values() for sample in source}) == len(truth)
