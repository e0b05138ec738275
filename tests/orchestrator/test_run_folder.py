import json

import pytest

from orchestrator.errors import InputError
from orchestrator.run_folder import RunFolder, claim_run_folder
from trainables.files import FormatError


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


def test_a_second_driver_is_refused_until_the_first_ends(tmp_path):
    with claim_run_folder(tmp_path, {}), pytest.raises(InputError, match="Another run is working"):
        claim_run_folder(tmp_path, {}).__enter__()
    with claim_run_folder(tmp_path, {}) as folder:
        assert folder.path == tmp_path


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(FormatError, match="has format 2"):
        RunFolder(tmp_path, {})
