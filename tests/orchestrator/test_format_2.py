"""Runs from before the teacher. `tests/releases` also continues one that its release wrote."""

import pytest

from coteach.runs.folder import RunFolder
from coteach.runs.stored_run import open_run
from orchestrator.config.loading import load_config
from tests.orchestrator.test_format_1 import COMMAND, find

FROZEN = COMMAND | {"backbone": {"name": "tests.factories:maps", "frozen": True}}


@pytest.mark.parametrize("names_out", [False, True])
@pytest.mark.parametrize(("extra", "cutout"), [({}, 0.4), ({"relabel.distortion.cutout": 0}, 0)])
def test_the_same_command_goes_on_without_the_newer_parts(tmp_path, monkeypatch, names_out, extra, cutout):
    monkeypatch.setenv("COTEACH_STORAGE", str(tmp_path))
    command = FROZEN | extra | ({"out": tmp_path / "out"} if names_out else {})
    _, path, identity = find(load_config(None, (command | {"format": 2}).items()))
    assert not [key for key in identity if key.startswith("teacher") or key == "baseline.trials"]
    folder = RunFolder(path, identity)
    folder.record.config_format = 2
    folder.save_record()

    config, *found = find(load_config(None, command.items()))
    assert found == [path, identity]
    assert (config.has_teacher, config.baseline.trials, config.relabel.distortion.cutout) == (
        False,
        1,
        cutout,
    )
    assert open_run(str(path)).plan.baseline.trials == 1


@pytest.mark.parametrize(
    ("settings", "has_teacher"),
    [({}, True), ({"teacher.enabled": False}, False), ({"preset": "paper-clothing1m"}, False)],
)
def test_a_new_run_has_a_teacher_unless_told_otherwise(settings, has_teacher):
    assert load_config(None, (FROZEN | settings).items()).has_teacher == has_teacher
    assert not load_config(None, COMMAND.items()).has_teacher
