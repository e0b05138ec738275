import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coteach.quality.abstention import fit_abstention


@pytest.mark.parametrize(("images", "precision"), [(300, 0.9), (3000, 0.98)])
def test_the_promise_holds_in_nine_draws_of_ten_though_the_model_is_overconfident(images, precision):
    def chance(confidence):
        return 1 - 0.6 * (1 - confidence) ** 2

    random, held, answered = np.random.default_rng(0), [], []
    for _ in range(60):
        confidences = random.random(images)
        found = fit_abstention(confidences**0.2, random.random(images) < chance(confidences))
        least = next((least**5 for reached, least in found.thresholds if reached >= precision), 1)
        held.append(chance(np.linspace(least, 1)).mean() >= precision)
        answered.append(1 - least)
    most = np.sqrt((1 - precision) / 0.2)
    assert np.mean(held) >= 0.85 and np.mean(answered) > 0.5 * most


def test_it_says_how_many_trusted_labels_a_promise_takes():
    found = fit_abstention(np.linspace(0.5, 1, 113), np.ones(113, bool))
    with pytest.raises(ValueError, match=r"at least 114 trusted labels, and the model had 113.*up to 0\.979"):
        found.threshold(0.98)
    assert fit_abstention(np.linspace(0.5, 1, 114), np.ones(114, bool)).threshold(0.98) == 0.5


@given(st.lists(st.tuples(st.sampled_from([0.4, 0.7, 0.9, 1.0]), st.integers(0, 9)), max_size=200))
def test_the_trusted_images_themselves_always_keep_the_promise(answers):
    confidences, is_right = np.array([x for x, _ in answers]), np.array([x > 0 for _, x in answers], bool)
    for precision, least in fit_abstention(confidences, is_right).thresholds:
        assert is_right[confidences >= least].mean() > precision
