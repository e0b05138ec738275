"""Withheld given labels settle what a few trusted ones cannot."""

import numpy as np
import pytest
from scipy.special import softmax

from coteach.quality.ensembling import select
from coteach.quality.near_ties import SelectionGuard
from coteach.quality.withheld import WithheldLabels, log_likelihoods, soft_accuracy

TRUSTED = 25


def chosen(strengths, seed, unheard=()):
    """The first candidate is the incumbent. Each errs by itself, and a third of the labels are random."""
    random, truth = np.random.default_rng(seed), np.arange(TRUSTED + 300) % 5
    found = [softmax(x * np.eye(5)[truth] + random.normal(size=(len(truth), 5)), axis=1) for x in strengths]
    given = np.where(random.random(len(truth)) < 1 / 3, random.integers(0, 5, len(truth)), truth)[TRUSTED:]
    on_withheld = {row: x[TRUSTED:] for row, x in enumerate(found) if row not in unheard}
    guard = SelectionGuard(True, 0, withheld=WithheldLabels(given, on_withheld))
    selection = select(np.array(found)[:, :TRUSTED], truth[:TRUSTED], [1] * len(found), 3, guard=guard)
    return dict(zip(selection.temperatures, selection.weights or [1], strict=True))


def test_weak_networks_seldom_join_and_never_outweigh_though_some_look_good_on_the_trusted_images():
    weights = [chosen([4, 0.7, 0.7, 0.7, 0.7], seed)[0] for seed in range(12)]
    assert weights.count(1) >= 9 and min(weights) >= 0.5


@pytest.mark.parametrize("seed", range(5))
def test_strong_networks_join_up_to_the_limit_and_the_best_leads(seed):
    rows = list(chosen([1.2, 0.1, 3.5, 2, 2, 2], seed))
    assert rows[0] == 2 and 0 in rows and 1 not in rows and len(rows) <= 3


def test_the_teachers_peers_join_it_though_all_are_too_accurate_for_a_clear_gain():
    assert sum(len(chosen([3.5, 3.3], seed)) == 2 for seed in range(12)) >= 11


@pytest.mark.parametrize("seed", range(5))
def test_a_network_that_gives_every_image_the_teachers_class_does_not_join_it(seed):
    assert chosen([9, 9], seed) == {0: 1}


def test_a_candidate_that_has_learnt_the_withheld_labels_takes_no_part():
    assert chosen([1.2, 5], 0, unheard=[1]) == {0: 1}


def test_a_network_that_has_learnt_to_predict_the_wrong_labels_cannot_outvote_the_teacher():
    random, truth = np.random.default_rng(0), np.arange(1100) % 5
    given = np.where(random.random(1100) < 0.4, (truth + 1) % 5, truth)
    found = [softmax(3 * np.eye(5)[x] + random.normal(size=(1100, 5)), axis=1) for x in (truth, given)]
    withheld = WithheldLabels(given[100:], {row: x[100:] for row, x in enumerate(found)})
    assert withheld.choose(0, np.array(found)[:, :100], truth[:100], [1, 1], [1, 1], 3, "accuracy")[0] >= 0.7


@pytest.mark.parametrize(("strengths", "least", "most"), [((2.0, 1.4), 0.5, 0.7), ((1.0, 2.5), 0.15, 0.3)])
def test_the_stronger_of_teacher_and_network_weighs_more(strengths, least, most):
    random, truth = np.random.default_rng(0), np.arange(4000) % 5
    found = [softmax(x * (x * np.eye(5)[truth] + random.normal(size=(4000, 5))), axis=1) for x in strengths]
    withheld = WithheldLabels(truth[100:], {row: x[100:] for row, x in enumerate(found)})
    weights = withheld.choose(0, np.array(found)[:, :100], truth[:100], [1, 1], [1, 1], 3, "accuracy")
    assert least <= weights[0] <= most and sum(weights.values()) == pytest.approx(1) and len(weights) == 2


@pytest.mark.parametrize("seed", range(5))
def test_soft_accuracy_prefers_the_accurate_network_to_one_that_hedges_as_the_wrong_labels_do(seed):
    random, truth = np.random.default_rng(seed), np.arange(2000) % 20
    given, alike = np.where(random.random(2000) < 0.3, truth ^ 1, truth), np.eye(20)[truth ^ 1]
    accurate, hedging = (
        softmax(6 * np.eye(20)[truth] + x * alike + random.normal(size=(2000, 20)), axis=1) for x in (0, 5)
    )
    assert (accurate.argmax(1) == truth).mean() > (hedging.argmax(1) == truth).mean() + 0.15
    splits = [(accurate, given)], [(hedging, given)]
    assert np.argmax([log_likelihoods(x, "accuracy").mean() for x in splits]) == 1
    assert np.argmax([soft_accuracy(x, "accuracy") for x in splits]) == 0


def test_soft_accuracy_is_the_runs_metric_for_sure_answers_and_pools_the_splits():
    sure = np.eye(2)[[0, 0, 0, 0]], np.array([0, 0, 0, 1])
    assert soft_accuracy([sure], "accuracy") == pytest.approx(0.75)
    assert soft_accuracy([sure], "balanced_accuracy") == pytest.approx(0.5)
    unsure = np.array([[0.75, 0.25]]), np.array([0])
    assert soft_accuracy([sure, unsure], "accuracy") == pytest.approx((3 + 0.9) / 5)
