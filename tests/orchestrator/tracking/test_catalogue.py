import json
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from mlflow import MlflowClient


@pytest.fixture
def in_store(coteach, uri, tmp_path):
    """Runs a command on this test's model."""
    return lambda command, *words, **how: coteach(
        command, tmp_path.name, *words, "--tracking-uri", uri, **how
    )


def aliases(in_store):
    return {
        version["version"]: version["aliases"] for version in json.loads(in_store("models", "--json").stdout)
    }


def test_versions_are_listed_newest_first_with_their_data_and_run(add_version, in_store, prepared, tmp_path):
    add_version(0.8, out="first")
    add_version(0.7, trusted_val=False)
    second, first = json.loads(in_store("models", "--json").stdout)
    assert (first["version"], first["aliases"], first["val_score"]) == (1, ["champion"], 0.8)
    assert (first["data_fingerprint"], first["out"]) == (
        prepared.content_fingerprint,
        str(tmp_path / "first"),
    )
    assert (second["aliases"], second["trusted_val"]) == (["latest-run"], False)
    shown = in_store("models").stdout
    assert all(
        text in shown for text in ("80.0%", "noisy labels", first["run_id"], first["data_fingerprint"])
    )


def test_promoting_and_rolling_back(add_version, in_store):
    add_version(0.8)
    add_version(0.7, classes=("a", "b", "c"))
    moved = in_store("promote", "latest-run").stdout
    assert "To roll back, promote version 1" in moved and "classes differ" in moved
    assert aliases(in_store) == {2: ["champion", "latest-run"], 1: []}
    in_store("promote", 1)
    in_store("promote", 2, "--alias", "staging")
    assert aliases(in_store) == {2: ["latest-run", "staging"], 1: ["champion"]}


def test_every_change_of_champion_is_in_the_history(add_version, in_store, uri, tmp_path):
    add_version(0.5)
    add_version(0.8)
    in_store("promote", 1, "--reason", "Version 2 fails at night: [see] ticket 7")
    second, first = (x["champion_history"] for x in json.loads(in_store("models", "--json").stdout))
    assert [(x["version"], x["previous"]) for x in (*first, *second)] == [(1, None), (1, 2), (2, 1)]
    assert first[1]["reason"] == "Version 2 fails at night: [see] ticket 7" and second[0]["by"] == "its run"
    MlflowClient(uri, uri).set_registered_model_alias(tmp_path.name, "champion", "2")
    assert all(
        text in in_store("models").stdout for text in ("[see] ticket 7", "something other than coteach")
    )


def test_what_cannot_be_champion_is_refused_with_the_reason(add_version, in_store, coteach, uri, tmp_path):
    add_version(0.8)
    add_version(0.9, on_probation=True)
    add_version(0.1)
    folder = Path(
        unquote(urlsplit(MlflowClient(uri, uri).get_model_version_download_uri(tmp_path.name, 3)).path)
    )
    (folder / "artifacts/ensemble.pt2").write_bytes(b"damaged")
    for words, reason in {
        (2,): "has not reproduced",
        (3,): "does not load",
        (4,): "has no version 4",
        (1, "--alias", "latest"): "reserved",
    }.items():
        assert reason in in_store("promote", *words, status=2).stderr
    assert aliases(in_store)[1] == ["champion"]
    assert "No model is named" in coteach("models", "x' OR '1'='1", "--tracking-uri", uri, status=2).stderr
    missing = coteach("predict", f"models:/{tmp_path.name}@absent", __file__, "--tracking-uri", uri, status=2)
    assert "absent" in missing.stderr


def test_what_is_no_store_is_refused_and_left_as_it_was(coteach, tmp_path):
    with closing(sqlite3.connect(file := tmp_path / "optuna.db")) as database:
        database.execute("create table studies (id)")
    before = file.read_bytes()
    assert "no MLflow store" in coteach("models", "--tracking-uri", f"sqlite:///{file}", status=2).stderr
    assert file.read_bytes() == before
    no_driver = coteach(
        "models", "--tracking-uri", "mssql+pymssql://me:secret@127.0.0.1:9/x", status=2
    ).stderr
    assert "pymssql" in no_driver and "secret" not in no_driver
