import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.metrics import confusion_matrix

from coteach.quality.intervals import of_score
from coteach.quality.metrics import score
from coteach.report import gallery, tallies
from coteach.report.intervals import measure_agreement, of_gain

SEEDS = st.integers(0, 2**31)


@given(st.integers(1, 5000), st.floats(0, 1))
def test_a_scores_interval_is_wilsons(images, share):
    right = round(share * images)
    assert of_score(right / images, images)[1:] == pytest.approx(
        binomtest(right, images).proportion_ci(method="wilson"), abs=1e-4
    )


@pytest.mark.parametrize("metric", ["accuracy", "balanced_accuracy"])
@pytest.mark.parametrize(("mended", "broken"), [(0.03, 0.03), (0.1, 0.02)])
def test_a_gains_interval_holds_the_true_gain_19_times_in_20(metric, mended, broken):
    random, labels = np.random.default_rng(0), np.repeat([0, 1, 2], [300, 70, 30])
    covered = []
    for draw in random.random((1000, len(labels))):
        both_wrong, is_mended, is_broken = (
            draw > 0.85,
            draw < mended,
            (mended <= draw) & (draw < mended + broken),
        )
        models = {"old": labels + (both_wrong | is_mended), "new": labels + (both_wrong | is_broken)}
        agreement, (old, new) = (
            measure_agreement(models, labels, metric, np.arange(len(labels))),
            (score(x, labels, metric) for x in models.values()),
        )
        gain = of_gain(new, old, agreement.images, agreement.disagreement["new"]["old"])
        covered.append(gain.low <= mended - broken <= gain.high)
    assert 0.93 <= np.mean(covered) <= 0.985


@given(st.integers(1, 10_000), st.floats(0, 1))
def test_a_model_is_within_noise_of_itself_and_one_image_never_shows_a_gain(images, accuracy):
    assert of_gain(accuracy, accuracy, images, 0).is_noise
    assert of_gain(1, 1 - 1 / images, images, 1 / images).is_noise


@given(SEEDS, st.integers(2, 60))
def test_recall_confusions_and_calibration_are_those_of_the_predictions(seed, classes):
    random = np.random.default_rng(seed)
    labels, predicted = random.integers(0, classes, (2, 300))
    found = tallies.failures("test", labels, predicted, np.r_[1, random.random(299)], classes)
    counts = confusion_matrix(labels, predicted, labels=range(classes))
    shown, sizes = found.confusions.classes, counts.sum(1).clip(min=1)
    assert (found.correct, len(shown)) == (counts.diagonal().tolist(), min(classes, tallies.MAX_CLASSES))
    assert found.confusions.shares == pytest.approx((counts / sizes[:, None])[np.ix_(shown, shown)], abs=1e-4)
    row, column, images, _ = found.confusions.pairs[0]
    assert images == (counts - np.diag(counts.diagonal())).max() and {row, column} <= set(shown)
    assert sum(part.images * part.accuracy for part in found.calibration) == pytest.approx(counts.trace())


@given(SEEDS)
def test_the_gallery_has_the_most_suspect_of_all_and_of_each_class(seed):
    random = np.random.default_rng(seed)
    labels, is_open = random.integers(0, 300, 20_000), random.random(20_000) < 0.5
    scores = np.where(is_open, random.random(20_000) + (labels < 30), 9)
    rows = gallery.choose(labels, scores, is_open)
    assert len(set(rows)) == gallery.MAX_SUSPECTS and is_open[rows].all()
    assert set(labels[rows]) == set(labels[is_open])
    assert set(np.argsort(-scores * is_open)[:500]) <= set(rows)
