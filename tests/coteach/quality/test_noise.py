import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from coteach.core.files import FormatError
from coteach.quality.label_audit import doubt_that_flags
from coteach.quality.network_audit import judge
from coteach.quality.noise import Beliefs, fit_noise
from coteach.quality.types import UNLABELLED
from coteach.runs.step_results import load_beliefs, save_beliefs

SEEDS = st.integers(0, 2**31)


def beliefs_about(truth, classes, random, skill=2.5):
    """Those of a calibrated model that favours no class."""
    logits = skill * (skill * np.eye(classes)[truth] + random.normal(size=(len(truth), classes)))
    everything = np.tile(np.arange(classes, dtype=np.int32), (len(truth), 1))
    return Beliefs(everything, softmax(logits, axis=1).astype(np.float32))


@given(SEEDS, st.floats(0, 0.7), st.booleans(), st.booleans())
def test_the_noise_matrix_and_rate_are_found(seed, rate, pairs, long_tail):
    random = np.random.default_rng(seed)
    truth = random.choice(4, 3000, p=[0.6, 0.25, 0.1, 0.05] if long_tail else None)
    given_labels = (truth + (1 if pairs else random.integers(1, 4, 3000)) * (random.random(3000) < rate)) % 4
    audited = judge(beliefs_about(truth, 4, random), given_labels, 4)
    counts = np.bincount(4 * truth + given_labels, minlength=16).reshape(4, 4)
    assert audited.counts_CC == pytest.approx(counts, abs=45)
    assert audited.rate == pytest.approx((given_labels != truth).mean(), abs=0.02)


@given(SEEDS, st.floats(0, 0.6))
def test_the_suggested_labels_beat_both_the_model_and_the_given_labels(seed, rate):
    random = np.random.default_rng(seed)
    truth = random.integers(0, 5, 3000)
    given_labels = (truth + (random.random(3000) < rate)) % 5
    beliefs = beliefs_about(truth, 5, random, skill=1.5)
    audited = judge(beliefs, given_labels, 5)
    suggested, of_given = audited.alternatives_N, audited.of_given_N
    errors = [
        (labels != truth).mean() for labels in (suggested, given_labels, beliefs.probabilities_NK.argmax(1))
    ]
    assert errors[0] <= min(errors[1:]) + 0.025
    is_doubted = 1 - of_given > doubt_that_flags(1 - of_given)
    assert np.array_equal(suggested != given_labels, is_doubted & (not audited.noise_range.cannot_judge))


@given(SEEDS, st.floats(0.1, 3))
def test_no_other_threshold_has_a_better_expected_f1(seed, shape):
    doubts = np.random.default_rng(seed).beta(shape, shape, 200)

    def expected_f1(threshold):
        return 2 * doubts[doubts > threshold].sum() / ((doubts > threshold).sum() + doubts.sum())

    best = max(map(expected_f1, np.linspace(0.3, 1, 50)))
    assert expected_f1(doubt_that_flags(doubts)) >= best - 1e-9


def test_with_many_classes_and_few_images_a_wrong_label_does_not_vouch_for_itself():
    random = np.random.default_rng(0)
    truth = np.arange(600) % 200
    is_wrong = random.random(600) < 0.3
    given_labels = (truth + is_wrong * random.integers(1, 200, 600)) % 200
    suggested = judge(beliefs_about(truth, 200, random, skill=5), given_labels, 200).alternatives_N
    assert ((suggested != given_labels) == is_wrong).mean() > 0.98


@pytest.mark.parametrize(
    ("classes", "skill", "rate"), [(2, 0.5, 0), (10, 0.8, 0), (10, 0.8, 0.4), (200, 1.5, 0), (200, 1.5, 0.4)]
)
def test_a_weak_network_still_finds_the_rate(classes, skill, rate):
    random = np.random.default_rng(0)
    truth = np.arange(8000) % classes
    labels = (truth + (random.random(8000) < rate) * random.integers(1, classes, 8000)) % classes
    full = beliefs_about(truth, classes, random, skill).probabilities_NK
    held = np.argsort(-full - 2 * np.eye(classes)[labels], 1)[:, :16].astype(np.int32)
    audited = judge(Beliefs(held, np.take_along_axis(full, held, 1)), labels, classes)
    assert audited.rate == pytest.approx(rate, abs=0.06)
    assert audited.counts_CC.sum(0) == pytest.approx(np.bincount(labels))


def test_unlabelled_images_get_targets_and_count_for_nothing():
    random = np.random.default_rng(0)
    truth = np.arange(900) % 3
    beliefs, labels = beliefs_about(truth, 3, random), np.where(np.arange(900) < 300, truth, UNLABELLED)
    noise, without = fit_noise(beliefs, labels, 3), fit_noise(beliefs.take(slice(300)), labels[:300], 3)
    assert noise.counts_CC == pytest.approx(without.counts_CC)
    assert noise.posterior.probabilities_NK[300:] == pytest.approx(beliefs.probabilities_NK[300:], abs=0.01)


def test_beliefs_are_stored_whole_and_a_later_format_is_refused(anywhere):
    beliefs = beliefs_about(np.arange(3), 3, np.random.default_rng(0))
    save_beliefs(beliefs, anywhere / "beliefs")
    loaded = load_beliefs(anywhere / "beliefs")
    assert np.array_equal(loaded.classes_NK, beliefs.classes_NK)
    assert np.array_equal(loaded.probabilities_NK, beliefs.probabilities_NK)
    (anywhere / "beliefs").write_bytes(safetensors.numpy.save({"format": np.array([2])}))
    with pytest.raises(FormatError, match="Upgrade"):
        load_beliefs(anywhere / "beliefs")


def test_beliefs_can_be_made_to_hold_other_labels():
    random = np.random.default_rng(0)
    beliefs = Beliefs.likeliest(random.dirichlet(np.full(100, 0.1), 50), np.full(50, -1))
    labels = random.integers(100, size=50)
    held = beliefs.holding(labels, 100)
    assert not beliefs.of_labels(labels).all() and held.of_labels(labels).all()
    assert np.array_equal(held.best_classes, beliefs.best_classes)
