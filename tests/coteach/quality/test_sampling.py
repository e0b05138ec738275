from concurrent.futures import ThreadPoolExecutor

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from coteach.core.prefetch import in_order
from coteach.quality.sampling import first_of_each_class, stratified_rows


@given(st.lists(st.integers(0, 5), min_size=1), st.integers(0, 4))
def test_each_class_gives_what_is_wanted_or_all_that_it_has(labels, wanted):
    labels = np.array(labels)
    chosen = first_of_each_class(labels, wanted)
    assert np.array_equal(np.bincount(labels, chosen), np.bincount(labels).clip(max=wanted))
    assert not (chosen & ~first_of_each_class(labels, wanted + 1)).any()


def test_a_stratified_subset_is_random_and_keeps_a_rare_class():
    labels = np.repeat([0, 1, 2], [900, 99, 1])
    rows = stratified_rows(labels, 100)
    assert np.bincount(labels[rows]).tolist() == [90, 10, 1]
    assert 350 < rows[:90].mean() < 550


def test_prefetching_keeps_the_order_and_does_not_run_away():
    started = []
    with ThreadPoolExecutor(2) as threads:
        results = in_order(lambda n: started.append(n) or threads.submit(abs, -n), range(50), ahead=3)
        assert (next(results), started) == (0, [0, 1, 2, 3])
        assert list(results) == list(range(1, 50))
