"""Votes, the review's queue, and the noise rate's interval."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit

import coteach
from coteach.quality.noise import Beliefs
from coteach.quality.noise_interval import NoiseInterval
from coteach.quality.review_queue import next_rows
from coteach.quality.votes import Votes, label_chances, weighed

ERROR_RATES = {"ann": 0.05, "bob": 0.45, "cy": 0.45}


@pytest.fixture(scope="module")
def crowd():
    """Weak features, the true labels, and a column of labels for each annotator."""
    random = np.random.default_rng(0)
    truth = random.integers(4, size=900)
    labels = {
        who: (truth + (random.random(900) < rate) * random.integers(1, 4, 900)) % 4
        for who, rate in ERROR_RATES.items()
    }
    wide = pd.DataFrame(labels).mask(random.random((900, 3)) < 0.25).dropna(how="all").astype("Int64")
    features = 2 * np.eye(4, 8)[truth] + random.standard_normal((900, 8))
    return features[wide.index], truth[wide.index], wide.reset_index(drop=True)


def test_weighed_votes_beat_the_majority_and_show_who_errs(crowd):
    features, truth, wide = crowd
    found = coteach.audit(features, None, votes=wide)
    assert (found.table.suggested_label == truth).mean() > (found.table.given_label == truth).mean() + 0.05
    scores = found.annotators.set_index("annotator")
    assert scores.error_rate.to_dict() == pytest.approx(ERROR_RATES, abs=0.06) and scores.index[-1] == "ann"
    long = wide.rename_axis("row").reset_index().melt("row", var_name="annotator", value_name="label")
    again = coteach.audit(features, None, votes=long.sort_values("row", kind="stable"))
    pd.testing.assert_frame_equal(again.table, found.table, atol=1e-4)


@pytest.mark.parametrize(
    ("votes", "message"),
    [
        ({"row": [9999], "label": [1]}, "name the row 9999"),
        ({"image": [0], "label": [1]}, "need the columns row, label"),
        ({"row": [0], "label": ["one"]}, "No vote names a class"),
    ],
)
def test_votes_that_fit_no_row_or_class_are_refused(crowd, votes, message):
    with pytest.raises(coteach.InputError, match=message):
        coteach.audit(*crowd[:2], votes=votes)


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 3), st.integers(-1, 2)), min_size=1, max_size=30))
def test_the_majority_is_the_earliest_of_the_commonest_labels(votes):
    labels, is_tied = Votes(*np.array(votes).T).distinct().majority(5)
    for row in range(5):
        theirs = [label for at, label, _ in dict.fromkeys(votes) if at == row]
        assert labels[row] == max(theirs, key=theirs.count, default=-1)
        assert is_tied[row] == (sum(theirs.count(x) == theirs.count(labels[row]) for x in set(theirs)) > 1)


@given(st.integers(0, 2**31), st.lists(st.integers(0, 3), min_size=1, max_size=5))
def test_weighing_is_bayes_rule(seed, labels):
    random = np.random.default_rng(seed)
    prior, chances = random.dirichlet(np.ones(4), 1), label_chances(50 * random.random((4, 4)))
    found = weighed(
        Beliefs.likeliest(prior, np.array([0])), np.zeros(len(labels), int), np.array(labels), chances
    )
    joint = prior[0] * chances[:, labels].prod(1)
    assert found.dense(4)[0] == pytest.approx(joint / joint.sum(), abs=1e-4)


@pytest.mark.parametrize("bias", [0, 1, -1])
def test_the_interval_is_narrower_than_countings_and_holds_the_rate_even_if_the_doubts_are_off(bias):
    random = np.random.default_rng(0)
    chances = random.beta(0.2, 0.3, 5000)
    is_wrong, interval = random.random(5000) < chances, NoiseInterval(expit(logit(chances) + bias))
    samples = (random.choice(5000, 100, replace=False) for _ in range(200))
    _, lows, highs = np.array([interval.after(rows, is_wrong[rows]) for rows in samples]).T
    assert ((lows <= is_wrong.mean()) & (is_wrong.mean() <= highs)).mean() > 0.9 and (
        highs - lows
    ).mean() < 0.13
    assert interval.after(np.arange(5000), is_wrong) == pytest.approx([is_wrong.mean()] * 3, abs=0.003)


@given(st.integers(0, 2**31), st.sampled_from([0, 0.2, 0.5, 1]))
def test_the_queue_holds_each_open_row_once_with_its_share_of_random_ones(seed, share):
    random = np.random.default_rng(seed)
    by_priority, shuffled, is_open = (
        random.permutation(200),
        random.permutation(200),
        random.random(200) < 0.8,
    )
    queue = next_rows(by_priority, shuffled, is_open, (0, 0), share, 200)
    assert sorted(row for row, _ in queue) == np.flatnonzero(is_open).tolist()
    assert sum(is_random for _, is_random in queue[:50]) == 50 * share
    asked = [row for row, is_random in queue[:50] if not is_random]
    assert asked == sorted(asked, key=by_priority.tolist().index)
