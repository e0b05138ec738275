import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from coteach.core.background import every
from coteach.core.errors import InputError, RunError
from coteach.core.storage import files_in
from coteach.runs import lease as claim
from coteach.runs.lease import Lease, claiming
from tests.support import REPOSITORY

HOLD = """
import sys
from coteach.runs.lease import claiming
from coteach.core.storage import location_of
with claiming(location_of(sys.argv[1]), print):
    print("held", flush=True)
    input()
"""


@pytest.fixture
def short_leases(monkeypatch):
    monkeypatch.setattr(claim, "LEASE_SECONDS", 1)
    monkeypatch.setattr(claim, "SECONDS_BETWEEN_RENEWALS", 0.1)


def claim_from_elsewhere(folder, age=0):
    Lease(holder="process 7 on far-away", renewed_at=time.time() - age).save(folder / ".claims/other.json")


@pytest.mark.parametrize(("age", "holder"), [(10, "process 7 on far-away"), (70, None)])
def test_a_driver_elsewhere_counts_as_running_until_its_lease_ends(tmp_path, age, holder):
    claim_from_elsewhere(tmp_path, age)
    assert claim.live_holder(tmp_path) == holder


def test_a_driver_on_this_machine_is_refused_while_it_lives_and_replaced_at_once_when_killed(anywhere):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD, str(anywhere)], cwd=REPOSITORY, **pipes) as holder:
        holder.stdout.readline()
        with pytest.raises(InputError, match=f"process {holder.pid} on"):
            claiming(anywhere, pytest.fail).__enter__()
        assert f"process {holder.pid} on" in claim.live_holder(anywhere)
        holder.kill()
    assert claim.live_holder(anywhere) is None
    with claiming(anywhere, pytest.fail) as mine:
        assert files_in(anywhere / ".claims") == [mine.file]
    assert files_in(anywhere / ".claims") == []


def test_a_lease_from_elsewhere_holds_while_it_is_renewed_and_then_expires(anywhere, short_leases):
    said = []
    claim_from_elsewhere(anywhere)
    with every(0.1, lambda: claim_from_elsewhere(anywhere)), pytest.raises(InputError, match="far-away"):
        claiming(anywhere, said.append).__enter__()
    with claiming(anywhere, said.append):
        assert len(said) == 2 and "Waiting up to 1 s" in said[-1]


def test_a_long_dead_lease_needs_no_wait(tmp_path):
    claim_from_elsewhere(tmp_path, age=3600)
    with claiming(tmp_path, pytest.fail) as mine:
        assert files_in(tmp_path / ".claims") == [mine.file]


def test_a_driver_that_was_replaced_stops_before_its_next_write(anywhere, short_leases):
    with claiming(anywhere, print) as mine:
        mine.check()
        with mine._renewing:
            mine.file.unlink()
        time.sleep(0.6)
        with pytest.raises(RunError, match="taken this run over"):
            mine.check()


def test_drivers_that_start_together_never_both_go_on(tmp_path):
    together = Barrier(4)

    def enters(folder):
        together.wait()
        try:
            with claiming(folder, print):
                together.wait()
                return True
        except InputError:
            together.wait()
            return False

    with ThreadPoolExecutor(4) as threads:
        assert max(sum(threads.map(enters, [tmp_path / str(n)] * 4)) for n in range(20)) == 1
