import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

from coteach.core.errors import InputError
from coteach.data import parallel
from coteach.data import prepared as shards
from coteach.data.decoding import decode
from coteach.data.room import check_room
from tests.support import COLOURS, REPOSITORY, SHARED, picture, prepare_paths, write_files

KILLED_WHILE_WRITING = """
import os, pathlib, signal, sys
from coteach.data import prepare
from tests.support import prepare_paths
prepare.write_index = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
prepare_paths(pathlib.Path(sys.argv[1]), size=9, train=sys.argv[2])
"""


def entries(cache):
    return [path.name for path in cache.iterdir() if path.is_dir() and path.name != "packs"]


@pytest.mark.parametrize("where", ["here", "processes", "ray", "s3"])
def test_shards_hold_each_image_under_its_id_and_class(
    where, folders, prepared, tmp_path, monkeypatch, request
):
    monkeypatch.setattr(shards, "SHARD_BYTES", 40 * 12 * 12 * 3)
    monkeypatch.setattr(parallel, "CHUNK_IMAGES", 20)
    settings = {"train": request.getfixturevalue("to_s3")(folders) if where == "s3" else folders}
    if where != "here":
        monkeypatch.setattr(parallel, "PIXELS_PER_PROCESS", 1)
    if where == "ray":
        request.getfixturevalue("cluster")
        monkeypatch.delattr(parallel, "ProcessPoolExecutor")
        settings["ray_from"] = 100
    data = prepare_paths(tmp_path, **settings)
    train, classes = data.split("train"), data.manifest.classes
    assert data.manifest == prepared.manifest
    assert (classes, data.manifest.counts) == (tuple(COLOURS), {"train": 150, "val": 30, "test": 30})
    assert len(train.shards) == 4

    rows = np.random.default_rng(0).permutation(150)
    for row, pixels in zip(rows, train.gather(rows), strict=True):
        id = train.index["id"][row].as_py()
        assert np.array_equal(pixels, decode((folders / "train" / id).read_bytes(), 12))
        assert id.startswith(f"{classes[train.labels[row]]}/")
    assert data.manifest.mean == pytest.approx(train.gather(rows).mean((0, 1, 2)))


def test_images_after_a_skipped_one_keep_their_ids_and_labels(tmp_path):
    files = {f"train/{name}/{n}.png": picture(seed=ord(name) * 9 + n) for name in "abc" for n in range(3)}
    files |= {"val/b/1.png": files["train/b/0.png"], "train/a/1.png": "", "train/b/1.png": "<html>"}
    data = prepare_paths(tmp_path / "cache", train=write_files(tmp_path / "data", files), max_skipped_share=1)
    train = data.split("train")
    assert train.labels.tolist() == [0, 0, 1, 2, 2, 2]
    for id, pixels in zip(train.index["id"], train.gather(np.arange(6)), strict=True):
        assert np.array_equal(pixels, decode(files[f"train/{id}"], 12))


def test_the_cache_is_keyed_by_content_and_settings(folders, tmp_path):
    root, cache = shutil.copytree(folders, tmp_path / "data"), tmp_path / "cache"
    first = prepare_paths(cache, train=folders)
    written = (first.folder / "manifest.json").stat().st_mtime_ns
    assert (prepare_paths(cache, train=root).folder / "manifest.json").stat().st_mtime_ns == written

    resized = prepare_paths(cache, size=8, train=root)
    file = next(root.glob("train/007/*"))
    before = file.stat()
    file.write_bytes(picture(seed=7777))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    edited = prepare_paths(cache, train=root)
    file.rename(root / "train/=red/moved.png")
    versions = first, resized, edited, prepare_paths(cache, train=root)
    assert len({data.manifest.fingerprint for data in versions}) == 4
    assert len({data.manifest.val_fingerprint for data in versions}) == 1


def test_the_cache_is_no_way_round_the_limit_on_unreadable_images(folders, tmp_path):
    root, cache = (
        write_files(shutil.copytree(folders, tmp_path / "data"), {"val/007/x.png": ""}),
        tmp_path / "cache",
    )
    for cached in 0, 1:
        with pytest.raises(InputError, match="1 of the 31 val images cannot be read"):
            prepare_paths(cache, train=root, max_skipped_share=0)
        assert len(entries(cache)) == cached
        assert prepare_paths(cache, train=root).manifest.counts["val"] == 30


def test_a_killed_preparation_leaves_no_entry_and_the_next_one_clears_its_draft(folders, tmp_path):
    killed = subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING, tmp_path, folders], cwd=REPOSITORY)
    assert killed.returncode == -signal.SIGKILL
    (draft,) = entries(tmp_path)
    assert draft.startswith(".partial-")
    fingerprint = prepare_paths(tmp_path, train=folders).manifest.fingerprint
    assert entries(tmp_path) == [fingerprint]


def test_what_will_not_fit_the_disk_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"Images take about 5,000,000\.0 GB in .* free\. Make room"):
        check_room(tmp_path / "not/made/yet", 5 * 10**15, "Images")


@pytest.mark.skipif(not (SHARED / "data/cifar10n").exists(), reason="needs the CIFAR-10N files")
def test_cifar10n(tmp_path):
    prepared = prepare_paths(tmp_path, size=32, train=SHARED / "data/cifar10n")
    assert prepared.manifest.classes[:3] == ("airplane", "automobile", "bird")
    assert prepared.manifest.counts == {"train": pytest.approx(48_000, abs=20), "val": 2000, "test": 10_000}
    assert np.bincount(prepared.split("val").labels).tolist() == [200] * 10
