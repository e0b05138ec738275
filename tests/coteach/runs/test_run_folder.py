import json

import pytest

from coteach.core.errors import InputError
from coteach.core.files import FormatError
from coteach.runs.folder import RunFolder


def test_another_run_is_refused_with_the_difference(tmp_path):
    RunFolder(tmp_path, {"seed": 0, "name": "a"})
    with pytest.raises(InputError, match=r"Choose another --out.\n  seed: 0 there, 1 now$"):
        RunFolder(tmp_path, {"seed": 1, "name": "a"})


@pytest.mark.parametrize("name", ["config.yaml", "run.json"])
def test_the_users_files_are_never_overwritten(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises((InputError, FormatError), match=name):
        RunFolder(tmp_path, {})
    assert (tmp_path / name).read_text() == "mine"


def test_more_trials_continue_an_unfinished_run_and_start_a_new_one_beside_a_finished_one(anywhere):
    folder = RunFolder(anywhere / "run", {})
    folder.record.effort = {"trials": 3}
    folder.save_record()
    assert first_fitting(folder.path, {"trials": 9}) == folder.path
    folder.summary.write_bytes(b"")
    assert first_fitting(folder.path, {"trials": 3}) == folder.path
    assert first_fitting(folder.path, {"trials": 9}) == anywhere / "run-2"


def test_each_driver_adds_to_the_log(anywhere):
    for line in b"one ", b"two":
        with RunFolder(anywhere, {}).log_on_disk() as log, log.open("ab") as file:
            file.write(line)
    assert (anywhere / "run.log").read_bytes() == b"one two"


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(FormatError, match="has format 2"):
        RunFolder(tmp_path, {})
