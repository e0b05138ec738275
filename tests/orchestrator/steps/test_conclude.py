from types import SimpleNamespace

import pytest

from coteach.runs.folder import RunFolder
from coteach.runs.record import RunRecord
from orchestrator.execution.run import Run


def test_a_fault_in_the_report_becomes_a_note_but_a_full_disk_stops_the_run(tmp_path):
    run = SimpleNamespace(folder=RunFolder(tmp_path, RunRecord()))
    with Run.without_failing(run, "report", "There is no report"):
        raise ValueError("no such font")
    assert run.folder.record.notes["report"].startswith("There is no report: no such font.")
    with pytest.raises(OSError), Run.without_failing(run, "report", "There is no report"):
        raise OSError(28, "No space left on device")
    assert run.folder.record.notes == {}
