from hypothesis import given
from hypothesis import strategies as st

from benchmarks.training_share import covered


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 10))))
def test_time_in_which_two_trials_train_counts_once(trials):
    seconds = {second for start, length in trials for second in range(start, start + length)}
    assert covered((start, start + length) for start, length in trials) == len(seconds)
