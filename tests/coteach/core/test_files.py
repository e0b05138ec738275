"""Stored files of other formats, and damaged ones."""

import shutil

import numpy as np
import pytest

from coteach.core.files import DamagedError, FormatError, Stored, read_array, write_array
from coteach.core.migrations import MIGRATIONS
from coteach.data.cache import fetch, publish
from coteach.data.prepared import PreparedData
from tests.support import prepare_paths


class Third(Stored):
    """Format 2 renamed `name`, and format 3 added `size`."""

    kind = "third"

    format: int = 3
    title: str
    size: int = 0


@pytest.mark.parametrize("text", ['{"format": 1, "name": "x"}', '{"format": 2, "title": "x"}'])
def test_an_older_format_is_migrated(text, monkeypatch):
    monkeypatch.setitem(MIGRATIONS, "third", {1: lambda document: document | {"title": document["name"]}})
    assert Third.parse(text, "file") == Third(format=3, title="x", size=0)


def test_only_a_newer_format_asks_for_an_upgrade():
    with pytest.raises(FormatError, match=r"format 4.*Upgrade"):
        Third.parse('{"format": 4, "title": "x"}', "file")
    with pytest.raises(DamagedError, match=r"^file .*title.*Restore it"):
        Third.parse('{"format": 2}', "file")


@pytest.mark.parametrize("length", [0, 5, 60, 200])
def test_a_truncated_array_names_its_file_and_the_remedy(anywhere, length):
    write_array(file := anywhere / "scores.npy", np.ones(100))
    file.write_bytes(file.read_bytes()[:length])
    with pytest.raises(DamagedError, match=r"scores\.npy.*command makes it again"):
        read_array(file)


@pytest.mark.parametrize("name", ["../packs/*/*.npy", "val/index.arrow", "manifest.json", "findings.json"])
@pytest.mark.parametrize("kept_share", [None, 0, 0.5])
def test_damaged_prepared_data_is_made_again(prepared, folders, tmp_path, capsys, name, kept_share):
    shutil.copytree(prepared.folder.parent, tmp_path, dirs_exist_ok=True)
    file = max((tmp_path / prepared.folder.name).glob(name))
    whole = file.read_bytes()
    file.unlink() if kept_share is None else file.write_bytes(whole[: int(kept_share * len(whole))])
    prepare_paths(tmp_path, **{split: folders / split for split in ("train", "val", "test")})
    assert file.read_bytes() == whole and "is made again" in capsys.readouterr().out


def test_a_nodes_damaged_copy_is_fetched_again(prepared, on_s3, tmp_path):
    publish(prepared.folder, on_s3)
    max(fetch(on_s3, tmp_path).parent.glob("packs/*/*.npy")).write_bytes(b"")
    assert len(PreparedData(fetch(on_s3, tmp_path)).split("train")) == 150
