import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from coteach.quality.calibration import calibrate, fit_temperature
from coteach.quality.ensembling import cross_fitted_probabilities, select
from coteach.quality.metrics import score


def cross_fitted_accuracy(probabilities, labels, *rules):
    return (cross_fitted_probabilities(probabilities, labels, *rules).argmax(1) == labels).mean()


def candidates(seed, count, images=300, skill=1.5):
    """Equally good models with independent errors."""
    random = np.random.default_rng(seed)
    labels = random.integers(0, 4, images)
    return softmax(skill * np.eye(4)[labels] + random.normal(size=(count, images, 4)), axis=2), labels


def accuracy(probabilities, labels):
    return (probabilities.argmax(-1) == labels).mean(-1)


@given(st.integers(0, 2**31), st.lists(st.integers(1, 2), min_size=1, max_size=6), st.integers(2, 6))
def test_an_ensemble_keeps_to_its_cap_and_is_never_worse_than_the_best_candidate(seed, members, cap):
    probabilities, labels = candidates(seed, len(members), images=25, skill=0.5)
    selection = select(probabilities, labels, members, cap)
    assert sum(members[row] for row in selection.temperatures) <= cap
    assert accuracy(selection.predict(probabilities), labels) >= accuracy(probabilities, labels).max()


def test_an_unsure_model_joins_and_a_useless_one_does_not():
    probabilities, labels = candidates(0, 3)
    probabilities[1] = calibrate(probabilities[1], 15)
    probabilities[2] = probabilities[2, ::-1]
    selection = select(probabilities, labels, [1, 1, 1], 3)
    assert set(selection.temperatures) == {0, 1}
    assert accuracy(selection.predict(probabilities), labels) > accuracy(probabilities, labels).max() + 0.08


def test_cross_fitting_gives_no_credit_for_a_lucky_pick():
    draws = [candidates(seed, 30, skill=0) for seed in range(8)]
    assert np.mean([accuracy(*draw).max() for draw in draws]) > 0.29
    assert np.mean([cross_fitted_accuracy(*draw, [1] * 30, 2) for draw in draws]) < 0.27
    probabilities, labels = draws[0]
    assert cross_fitted_accuracy(probabilities[:1], labels, [1], 2) == accuracy(probabilities[0], labels)


@pytest.mark.parametrize("images", [1, 2, 4])
def test_fewer_images_than_folds(images):
    probabilities, labels = candidates(0, 2, images, skill=20)
    assert cross_fitted_accuracy(probabilities, labels, [1, 1], 2) == 1


@given(st.integers(0, 2**31), st.floats(0.2, 3))
def test_the_temperature_that_made_the_labels_is_found(seed, temperature):
    random = np.random.default_rng(seed)
    logits = 2 * random.normal(size=(4000, 4))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(1)
    found = fit_temperature(softmax(logits * temperature, axis=1), labels)
    assert found == pytest.approx(temperature, rel=0.1)


def test_a_small_flawless_set_does_not_make_the_model_certain():
    probabilities = np.array([[0.7, 0.3]] * 9)
    calibrated = calibrate(probabilities, fit_temperature(probabilities, np.zeros(9, int)))
    assert calibrated[0, 0] == pytest.approx(0.95, abs=1e-3)


@given(st.integers(0, 2**31), st.sampled_from(["accuracy", "balanced_accuracy"]))
def test_no_calibration_makes_the_cross_fitted_score_worse_than_the_best_candidates(seed, metric):
    probabilities, labels = candidates(seed, 3, images=40, skill=0.7)
    selection = select(probabilities, labels, [1] * 3, 3, "matrix", metric)
    best = max(score(alone.argmax(1), labels, metric) for alone in probabilities)
    assert score(selection.held_out_NC.argmax(1), labels, metric) >= best


def test_class_biases_are_used_where_they_clearly_help_and_a_near_tie_goes_to_the_temperature():
    probabilities, labels = candidates(0, 1, images=600)
    assert select(probabilities, labels, [1], 2, "matrix").correction is None
    starved = probabilities * [1, 1, 1, 0.05] / (probabilities * [1, 1, 1, 0.05]).sum(2, keepdims=True)
    selection = select(starved, labels, [1], 2, "matrix")
    assert not selection.correction.matrix
    assert accuracy(selection.predict(starved), labels) == pytest.approx(
        accuracy(probabilities[0], labels), abs=0.02
    )


def test_a_copy_of_a_member_is_not_added():
    probabilities, labels = candidates(0, 1)
    assert list(select(probabilities.repeat(3, 0), labels, [1] * 3, 3).temperatures) == [0]


def test_balanced_accuracy_prefers_the_model_that_knows_the_rare_class():
    labels = np.array([0] * 95 + [1] * 5)
    ignorant, careful = np.zeros(100, int), np.array([0] * 85 + [1] * 15)
    probabilities = 0.1 + 0.8 * np.eye(2)[np.stack([ignorant, careful])]
    leads = [
        next(iter(select(probabilities, labels, [1, 1], 1, metric=metric).temperatures))
        for metric in ("accuracy", "balanced_accuracy")
    ]
    assert leads == [0, 1]
