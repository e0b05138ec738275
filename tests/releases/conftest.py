import json
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from tests.releases.freeze import ROOT


@pytest.fixture(
    params=sorted(Path(__file__).parent.glob("*.tar.xz")), ids=lambda file: file.name.partition(".")[0]
)
def release(request):
    return request.param


@pytest.fixture
def offered(release):
    with tarfile.open(release) as archive:
        return json.load(archive.extractfile("offered.json"))


@pytest.fixture
def home(release, tmp_path, monkeypatch):
    """The release's home folder, as if it had been written here. It is this process's home, too."""
    home = tmp_path / "home"
    with tarfile.open(release) as archive:
        archive.extractall(home, filter="data")
    for file in (
        *home.glob("*.json"),
        *home.glob("cleaned.csv"),
        *home.glob("audit/*.json"),
        *home.glob("audit/*.yaml"),
        *home.glob("coteach/runs/*/*.json"),
        *home.glob("coteach/runs/*/*.yaml"),
    ):
        file.write_text(file.read_text().replace(str(ROOT), str(home)))
    store = home / "coteach/mlflow.db"
    with closing(sqlite3.connect(store)) as database:
        script = "\n".join(database.iterdump()).replace(str(ROOT), str(home))
    store.unlink()
    with closing(sqlite3.connect(store)) as database:
        database.executescript(script)
    (tokens := Path.home() / ".ray").mkdir(exist_ok=True)
    (home / ".ray").mkdir()
    (home / ".ray/auth_token").symlink_to(tokens / "auth_token")  # A process keeps that of its first Ray.
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(home)
    monkeypatch.syspath_prepend(home)
    return home
