from pathlib import Path

import pytest

from orchestrator.config import Config, locations
from orchestrator.errors import InputError


def out(fingerprint="abc", **settings):
    config = Config(**settings)
    return locations.out_folder(config, locations.run_identity(config, fingerprint))


@pytest.mark.parametrize(
    ("train", "name"),
    [("cifar10n/train.parquet", "cifar10n"), ("pets/data/Train/x", "pets"), ("My birds (2)/x", "My-birds-2")],
)
def test_the_name_comes_from_the_training_data(tmp_path, train, name):
    (tmp_path / train).parent.mkdir(parents=True)
    (tmp_path / train).touch()
    assert (
        locations.model_name(Config(data={"train": tmp_path / train.removesuffix("/x"), "val": "v"})) == name
    )


def test_defaults_are_in_the_home_folder_unless_the_environment_says_otherwise(monkeypatch):
    home = Path.home() / "coteach"
    assert out().parent == home / "runs"
    assert locations.tracking_uri(Config(out="/elsewhere")) == f"sqlite:///{home}/mlflow.db"
    monkeypatch.setenv("COTEACH_STORAGE", "/mnt/shared")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://localhost:5000")
    assert out().parent == locations.cache_folder(Config()).parent == Path("/mnt/shared")
    assert locations.tracking_uri(Config()) == "http://localhost:5000"


def test_the_default_folder_changes_with_the_data_and_settings_but_not_with_resources():
    assert out() == out(resources={"runner": "train"})
    assert len({out(), out("other data"), out(seed=1), out(name="x")}) == 4


def test_a_relative_database_is_made_absolute(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert locations.tracking_uri(Config(tracking_uri="sqlite:///m.db")) == f"sqlite:///{tmp_path}/m.db"


@pytest.mark.parametrize("uri", ["./mlruns", "file:///tmp/mlruns"])
def test_a_folder_is_no_tracking_store(uri):
    with pytest.raises(InputError, match="Give a database"):
        locations.tracking_uri(Config(tracking_uri=uri))


def test_passwords_are_not_stored():
    identity = locations.run_identity(Config(tracking_uri="postgresql://ann:p@ss@localhost:5432/db"), "abc")
    assert identity["tracking_uri"] == "postgresql://ann@localhost:5432/db"
