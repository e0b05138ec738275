"""Pixels and features are cached by content. All of it in a workspace, with neither Ray nor MLflow."""

import shutil
import subprocess
import sys
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest

from coteach.auditing.features import compute_features
from coteach.data import chunks
from coteach.data.cache import fetch, publish
from coteach.data.prepared import PreparedData
from coteach.networks.members import Encoder
from orchestrator.config.loading import load_config
from tests.runs import without_ray
from tests.support import REPOSITORY, picture, write_files


@pytest.fixture
def root(folders, tmp_path):
    return shutil.copytree(folders, tmp_path / "data")


@pytest.fixture
def embed(root, tmp_path, monkeypatch):
    """Prepares the data and its features. Says how many images that decoded and embedded."""
    work, runs, decode, forward = SimpleNamespace(), count(), chunks._decode, Encoder.forward
    monkeypatch.setattr(chunks, "_decode", lambda *given: work.decoded.append(1) or decode(*given))
    monkeypatch.setattr(Encoder, "forward", lambda self, x: work.embedded.append(len(x)) or forward(self, x))

    def embed(cache="cache", **data):
        work.decoded, work.embedded = [], []
        settings = {
            "data": {"train": root, "cache": tmp_path / cache, **data},
            "backbone": {"name": "tests.factories:maps", "frozen": True},
        }
        run = without_ray(load_config(None, settings.items(), "smoke"), tmp_path / f"run-{next(runs)}")
        compute_features(run)
        assert "features" in run.folder.record.finished_steps  # From the cache too.
        return SimpleNamespace(
            pixels=run.prepared,
            features=run.data.prepared("backbone"),
            work=(len(work.decoded), sum(work.embedded)),
        )

    return embed


def assert_same(found, expected):
    for kind in "pixels", "features":
        ours, theirs = getattr(found, kind), getattr(expected, kind)
        assert ours.manifest == theirs.manifest
        for name in ours.manifest.counts:
            assert ours.split(name).index.select(["id", "label"]) == theirs.split(name).index.select(
                ["id", "label"]
            )
            assert np.allclose(ours.split(name).gather(), theirs.split(name).gather(), atol=1e-5)


def test_changing_labels_recomputes_nothing(embed, root, tmp_path):
    first = embed()
    assert first.work == (210, 210)
    corrections = write_files(tmp_path, {"fix.csv": "id,label\n=red/wrong-0.png,007"}) / "fix.csv"
    corrected = embed(corrections=corrections)
    assert (
        corrected.work == (0, 0)
        and corrected.pixels.manifest.fingerprint != first.pixels.manifest.fingerprint
    )
    assert_same(corrected, embed("empty", corrections=corrections))

    (root / "train/007").rename(root / "train/new class")
    shutil.rmtree(root / "val")  # So the hold-out changes too.
    shutil.rmtree(root / "test/007")
    moved = embed()
    assert moved.work == (0, 0)
    assert_same(moved, embed("also empty"))


def test_only_new_or_edited_images_are_decoded_and_embedded(embed, root):
    embed()
    write_files(root, {"train/007/0-new.png": picture(seed=900), "train/=red/wrong-0.png": picture(seed=901)})
    write_files(root, {"train/007/copy.png": (root / "test/007/right-0.png").read_bytes()})
    grown = embed()
    assert grown.work == (2, 2)
    assert_same(grown, embed("empty"))


def test_a_damaged_pack_alone_is_made_again(embed, tmp_path, monkeypatch):
    monkeypatch.setattr("coteach.auditing.features.SECONDS_PER_PACK", 0)
    first = embed()
    for entry in first.pixels, first.features:
        pack = tmp_path / "cache" / entry.split("val").index["pack"][0].as_py()
        pack.write_bytes(pack.read_bytes()[:-1])
    mended = embed()
    assert mended.work == (30, 30)
    assert_same(mended, embed("empty"))


def test_other_labels_upload_and_fetch_no_pixels(embed, root, on_s3, tmp_path):
    sizes = []
    for name in "first", "second":
        publish(embed().pixels.folder, on_s3 / name)
        assert len(PreparedData(fetch(on_s3 / name, tmp_path / "node")).split("train").gather()) == 150
        sizes.append((sorted((on_s3 / "packs").files()), sorted((tmp_path / "node").glob("packs/*/*"))))
        next(root.glob("train/007/*")).rename(root / f"train/=red/{name}.png")
    assert sizes[0] == sizes[1] and len(sizes[0][0]) == 3


def test_a_subset_uploads_only_its_own_images(embed, on_s3, tmp_path):
    embed()
    subset = embed(images_per_class=5).pixels
    publish(subset.folder, on_s3 / "subset")
    fetched = PreparedData(fetch(on_s3 / "subset", tmp_path / "node"))
    assert sorted(len(np.load(pack)) for pack in tmp_path.glob("node/packs/*/*")) == [15, 30, 30]
    for name in "train", "val", "test":
        assert np.array_equal(fetched.split(name).gather(), subset.split(name).gather())


def test_the_step_imports_neither_ray_nor_mlflow():
    script = "import sys, coteach.auditing.features; sys.exit(bool({'ray', 'mlflow'} & sys.modules.keys()))"
    subprocess.run([sys.executable, "-c", script], check=True, cwd=REPOSITORY)
