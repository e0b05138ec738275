import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score

from coteach.quality.ensembling import select
from coteach.quality.metrics import image_weights, score
from coteach.report.intervals import measure_agreement


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=1))
def test_macro_f1_is_scikit_learns(pairs):
    predicted, labels = np.array(pairs).T
    assert score(predicted, labels, "macro_f1") == pytest.approx(f1_score(labels, predicted, average="macro"))
    assert image_weights(labels, "macro_f1").mean() == pytest.approx(1)


def test_an_interval_counts_groups_and_not_images():
    labels = np.arange(200) % 2
    assert measure_agreement({}, labels, "accuracy", np.arange(200) // 10).images == pytest.approx(20)


def test_a_class_weight_multiplies_the_odds_of_its_class():
    random = np.random.default_rng(0)
    probabilities = random.dirichlet([1, 1], (1, 200))
    plain = select(probabilities, (random.random(200) < probabilities[0, :, 1]).astype(int), [1], 1)
    before, after = (x.predict(probabilities) for x in (plain, plain.with_class_weights(np.array([1, 5]))))
    assert after[:, 1] / after[:, 0] == pytest.approx(5 * before[:, 1] / before[:, 0])
