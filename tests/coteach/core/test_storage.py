"""A disk and a real S3 server, held to one contract."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from coteach.core.files import write_atomically
from coteach.core.storage import CloudPath, StorageError, files_in, location_of, on_disk, remove_folder
from coteach.data.cache import fetch, is_complete, publish
from coteach.data.run_data import PIXELS, RunData
from tests.support import trial_spec
from trainables.node_check import Needs, find_problems, versions
from trainables.specs import TrialSpec


def test_files_are_written_listed_and_removed(anywhere):
    folder = anywhere / "a b"
    assert files_in(folder) == [] and not folder.exists()
    for name, content in ("x.gz", b"old"), ("x.gz", b"new"), ("empty", b""), ("deeper/y", b"y"):
        write_atomically(folder / name, content)
    assert {file.name: file.read_bytes() for file in files_in(folder)} == {"x.gz": b"new", "empty": b""}
    with on_disk(folder / "x.gz") as local:
        assert local.read_bytes() == b"new"
    for _ in range(2):
        (folder / "x.gz").unlink(missing_ok=True)
    with pytest.raises(FileNotFoundError, match=r"x\.gz"):
        (folder / "x.gz").read_bytes()
    for _ in range(2):
        remove_folder(folder)
    assert not (folder / "deeper/y").exists()


def test_a_file_that_is_being_replaced_is_read_whole(anywhere):
    file, versions = anywhere / "file", [b"%d " % n * (10 + 90 * (n % 2)) for n in range(60)]
    write_atomically(file, versions[0])
    with ThreadPoolExecutor(1) as thread:
        writing = thread.submit(lambda: [write_atomically(file, version) for version in versions])
        while not writing.done():
            assert file.read_bytes() in versions
    assert file.read_bytes() == versions[-1]


def test_a_location_survives_being_text(anywhere, prepared):
    spec = trial_spec(prepared, anywhere / "trial")
    assert TrialSpec.model_validate_json(spec.model_dump_json()) == spec
    assert location_of(str(anywhere)) == anywhere


def test_a_missing_bucket_is_a_fault_of_the_storage(on_s3):
    with pytest.raises(StorageError, match="s3://no-such-bucket/x"):
        write_atomically(CloudPath("no-such-bucket/x", on_s3.options), b"x")


def test_trials_that_ask_together_fetch_the_data_once(prepared, on_s3, tmp_path, capsys):
    entry = on_s3 / prepared.folder.name
    assert not is_complete(entry)
    publish(prepared.folder, entry)
    with ThreadPoolExecutor(3) as threads:
        (folder,) = set(threads.map(lambda _: fetch(entry, tmp_path), range(3)))
    assert capsys.readouterr().out.count("Fetching") == 1
    contents = [{f.relative_to(r): f.read_bytes() for f in r.rglob("*.*")} for r in (folder, prepared.folder)]
    assert contents[0] == contents[1]


def test_a_node_names_each_thing_that_it_lacks(prepared, on_s3, tmp_path):
    (tmp_path / "run.json").touch()
    data = RunData(entries={PIXELS: prepared.folder}, cache=tmp_path)
    ready = Needs(versions(), tmp_path, tmp_path / "run.json", data, 1, ["tests.factories"])
    assert find_problems(ready) == [] and [file.name for file in tmp_path.iterdir()] == ["run.json"]
    publish(prepared.folder, on_s3)
    for changes, words in [
        ({"versions": versions() | {"torch": "1.0"}}, "and the driver has 1.0"),
        ({"witness": tmp_path / "elsewhere/run.json"}, "Put --out on S3"),
        ({"out": tmp_path / "run.json"}, "cannot write"),
        (
            {"data": data.model_copy(update={"entries": {PIXELS: tmp_path / "elsewhere"}})},
            "Put data.cache on a disk",
        ),
        ({"data": data.model_copy(update={"weights": {"x": tmp_path / "weights"}})}, "pretrained weights"),
        ({"data": data.model_copy(update={"entries": {PIXELS: on_s3}}), "data_bytes": 10**18}, "GB free"),
        ({"modules": ["no_such_module"]}, "--working-dir"),
    ]:
        (problem,) = find_problems(replace(ready, **changes))
        assert words in problem
