from pathlib import Path

import pytest

from coteach.auditing import locations
from coteach.core.errors import InputError
from coteach.core.mlflow_uris import store_uri, without_credentials
from orchestrator.config.schema import Config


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
    assert locations.runs_folder() == home / "runs"
    assert store_uri(Config(out="/elsewhere").tracking_uri) == f"sqlite:///{home}/mlflow.db"
    monkeypatch.setenv("COTEACH_STORAGE", "/mnt/shared")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://localhost:5000")
    assert locations.runs_folder() == locations.cache_folder(Config()).parent == Path("/mnt/shared")
    assert store_uri(Config().tracking_uri) == "http://localhost:5000"


def test_a_relative_database_is_made_absolute(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert store_uri("sqlite:///m.db") == f"sqlite:///{tmp_path}/m.db"


@pytest.mark.parametrize("uri", ["./mlruns", "file:///tmp/mlruns"])
def test_a_folder_is_no_tracking_store(uri):
    with pytest.raises(InputError, match="Give a database"):
        store_uri(uri)


def test_with_storage_on_s3_runs_share_one_copy_of_the_data_and_the_cache_stays_local(monkeypatch):
    monkeypatch.setenv("COTEACH_STORAGE", "s3://bucket/ours/?region=eu-west-1")
    cache = locations.cache_folder(Config())
    assert cache == Path.home() / "coteach/prepared"
    out = locations.runs_folder() / "a-run"
    assert str(out).startswith("s3://bucket/ours/a-run")
    assert str(locations.for_workers(cache / "abc", out)) == "s3://bucket/ours/prepared/abc?region=eu-west-1"


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        ("postgresql://ann:p@s/s@localhost:5432/db", "postgresql://ann@localhost:5432/db"),
        (
            "postgresql://localhost/db?password=secret&sslmode=require",
            "postgresql://localhost/db?password=&sslmode=require",
        ),
        ("https://ann:p@ss@localhost/mlflow", "https://localhost/mlflow"),
        ("https://a-token@localhost", "https://localhost"),
        ("mssql+pyodbc:///?odbc_connect=UID%3Dann%3BPWD%3Dsecret", "mssql+pyodbc:///?odbc_connect="),
    ],
)
def test_credentials_are_not_stored(given, stored):
    assert without_credentials(store_uri(given)) == stored


def test_a_uri_that_lacks_its_scheme_is_refused_without_its_password():
    with pytest.raises(InputError, match="scheme") as refusal:
        store_uri("ann:hunter2@localhost:5000")
    assert "hunter2" not in str(refusal.value)
