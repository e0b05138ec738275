import unicodedata

import numpy as np
import pytest

from orchestrator.errors import InputError
from orchestrator.ingest import parallel, writing
from orchestrator.ingest.decoding import decode
from tests.support import COLOURS, SHARED, picture, prepare_paths, write_files


@pytest.fixture
def prepare_files(tmp_path):
    """Prepares train/ and val/ files. A name alone gets a picture of its own."""

    def prepare(*names, side=12, broken=(), **settings):
        write_files(tmp_path, {name: picture(seed=n, side=side) for n, name in enumerate(names)})
        write_files(tmp_path, dict.fromkeys(broken, b"<html>"))
        return prepare_paths(tmp_path / "cache", train=tmp_path / "train", val=tmp_path / "val", **settings)

    return prepare


TWO_CLASSES = ("train/a/1.png", "train/b/1.png", "val/a/1.png", "val/b/1.png")


def test_shards_hold_each_image_under_its_id_and_class(folders, tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "SHARD_BYTES", 40 * 12 * 12 * 3)
    monkeypatch.setattr(parallel, "CHUNK_BYTES", 9000)
    monkeypatch.setattr(parallel, "IMAGES_A_PROCESS", 50)
    prepared = prepare_paths(tmp_path, train=folders / "train", val=folders / "val")
    train, classes = prepared.split("train"), prepared.manifest.classes
    assert (classes, prepared.manifest.counts) == (tuple(COLOURS), {"train": 150, "val": 30})
    assert len(train.shards) == 4

    rows = np.random.default_rng(0).permutation(150)
    for row, pixels in zip(rows, train.gather(rows), strict=True):
        id = train.index["id"][row].as_py()
        assert np.array_equal(pixels, decode((folders / "train" / id).read_bytes(), 12))
        assert id.startswith(f"{classes[train.labels[row]]}/")
    assert prepared.manifest.mean == pytest.approx(train.gather(rows).mean((0, 1, 2)))


def test_the_cache_is_keyed_by_content_and_settings(prepare_files, tmp_path):
    first = prepare_files(*TWO_CLASSES)
    written = (first.folder / "manifest.json").stat().st_mtime_ns
    assert (prepare_files(*TWO_CLASSES).folder / "manifest.json").stat().st_mtime_ns == written

    resized = prepare_files(image_size=8)
    (tmp_path / "train/a/1.png").write_bytes(picture(seed=77))
    edited = prepare_files()
    assert len({data.manifest.fingerprint for data in (first, resized, edited)}) == 3
    assert len({data.manifest.val_fingerprint for data in (first, resized, edited)}) == 1


@pytest.mark.parametrize(
    ("side", "settings", "sizes"),
    [(28, {}, (28, 28)), (3, {}, (8, 8)), (90, {}, (64, 64)), (30, {"image_size": 224}, (224, 256))],
)
def test_image_size(prepare_files, side, settings, sizes):
    prepared = prepare_files(*TWO_CLASSES, side=side, **settings)
    assert (prepared.manifest.image_size, prepared.manifest.stored_size) == sizes
    assert prepared.split("val").shards[0].shape == (2, sizes[1], sizes[1], 3)


def test_classes_are_joined_by_name_in_natural_order(prepare_files, capsys):
    composed, decomposed = (unicodedata.normalize(form, "é") for form in ("NFC", "NFD"))
    train = [f"train/{name}/1.png" for name in ("10", "2", "9", composed)]
    prepared = prepare_files(*train, "val/10/1.png", "val/2/1.png", f"val/{decomposed}/1.png")
    assert prepared.manifest.classes == ("2", "9", "10", composed)
    assert prepared.split("val").labels.tolist() == [2, 0, 3]
    assert "The val data has no images of '9'" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (("train/a/1.png", "val/a/1.png"), "one class, 'a'"),
        ((*TWO_CLASSES, "val/c/1.png"), "val data has classes that the train data lacks: 'c'"),
    ],
)
def test_unusable_classes_are_refused(prepare_files, names, message):
    with pytest.raises(InputError, match=message):
        prepare_files(*names)


def test_unreadable_images_are_listed_and_too_many_are_refused(prepare_files, tmp_path, capsys):
    with pytest.raises(InputError, match=r"1 of the 3 train images cannot be read.*a/2\.jpg"):
        prepare_files(*TWO_CLASSES, broken=["train/a/2.jpg"])
    assert not [path for path in (tmp_path / "cache").iterdir() if path.is_dir()]

    manifest = prepare_files(max_skipped_share=0.5).manifest
    assert (manifest.counts["train"], [item.id for item in manifest.skipped]) == (2, ["a/2.jpg"])
    assert "a/2.jpg (not an image in a known format)" in capsys.readouterr().out
    with pytest.raises(InputError, match="cannot be read"):
        prepare_files()  # The cache is no way round the limit.


@pytest.mark.skipif(not (SHARED / "data/cifar10n").exists(), reason="needs the CIFAR-10N files")
def test_cifar10n(tmp_path):
    files = SHARED / "data/cifar10n"
    prepared = prepare_paths(tmp_path, train=files / "test.parquet", val=files / "val.parquet")
    assert prepared.manifest.classes[:3] == ("airplane", "automobile", "bird")
    assert (prepared.manifest.counts, prepared.manifest.image_size) == ({"train": 10_000, "val": 2000}, 32)
    assert np.bincount(prepared.split("val").labels).tolist() == [200] * 10
