import json

import pytest

from coteach.core.errors import InputError
from coteach.core.files import FormatError
from coteach.runs.folder import RunFolder
from coteach.runs.record import RunRecord


@pytest.mark.parametrize("name", ["config.yaml", "run.json"])
def test_the_users_files_are_never_overwritten(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises((InputError, FormatError), match=name):
        RunFolder(tmp_path, RunRecord())
    assert (tmp_path / name).read_text() == "mine"


def test_each_driver_adds_to_the_log(anywhere):
    for line in b"one ", b"two":
        with RunFolder(anywhere, RunRecord()).log_on_disk() as log, log.open("ab") as file:
            file.write(line)
    assert (anywhere / "run.log").read_bytes() == b"one two"


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"format": 9}))
    with pytest.raises(FormatError, match="has format 9"):
        RunFolder(tmp_path, RunRecord())
