import math
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from coteach.core.errors import InputError
from orchestrator.config.loading import load_config
from orchestrator.execution.budget import Budget, epochs_that_fit


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), ("90s", 90), ("30m", 1800), ("1h 30M", 5400), ("1.5d", 129_600)]
)
def test_times_as_people_write_them(text, seconds):
    assert load_config(None, [("time_budget", text)]).time_budget == seconds


@pytest.mark.parametrize("text", ["soon", "0m", "-5m", "30 miles", "1:30", "inf"])
def test_other_times_are_refused(text):
    with pytest.raises(InputError, match="time_budget"):
        load_config(None, [("time_budget", text)])


def test_a_step_gets_its_share_of_what_the_last_steps_leave():
    budget = Budget(1020)
    assert budget.deadline(0.2) - time.monotonic() == pytest.approx(200, abs=2)
    budget.reserve(100)
    assert budget.deadline(1) - time.monotonic() == pytest.approx(900, abs=2)
    budget.reserve(10_000)
    assert budget.deadline(1) - time.monotonic() == pytest.approx(612, abs=2)
    assert (Budget().deadline(0.2), Budget().overrun) == (math.inf, 0)


def test_a_slow_first_epoch_does_not_shorten_a_trial():
    assert epochs_that_fit(20, [10], 20) == epochs_that_fit(20, [10, 1], 20) == 20
    assert (epochs_that_fit(9, [10], 20), epochs_that_fit(9.5, [10, 1], 20)) == (1, 11)


@given(st.floats(-100, 1000) | st.just(math.inf), st.floats(0.01, 50), st.integers(2, 30), st.integers(0, 30))
def test_a_trial_gets_the_most_epochs_that_fit(left, an_epoch, done, more):
    extra = epochs_that_fit(left, [an_epoch] * done, done + more) - done
    assert 0 <= extra <= more and extra * an_epoch <= max(0, left) + 1e-6
    assert extra == more or (extra + 1) * an_epoch > left
