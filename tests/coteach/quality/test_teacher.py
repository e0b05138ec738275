import itertools

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

from coteach.networks.devices import arrays_on
from coteach.quality import kernel, noise, ridge
from coteach.quality.kernel import Kernel
from coteach.quality.logistic import fit_logistic
from coteach.quality.network_audit import judge
from coteach.quality.ridge import Ridge
from coteach.quality.teacher import teach

SEEDS = st.integers(0, 2**31)


def clusters(images, classes=5, spread=1.6, seed=0):
    """Embeddings, their true classes, and the exact probabilities of those."""
    random = np.random.default_rng(seed)
    centres, truth = random.normal(size=(classes, 24)), np.arange(images) % classes
    embeddings = centres[truth] + spread * random.normal(size=(images, 24))
    logits = -np.square(embeddings[:, None] - centres).sum(2) / (2 * spread**2)
    return embeddings.astype(np.float32), truth, softmax(logits, axis=1)


def spoiled(truth, exact, kind):
    random, classes = np.random.default_rng(1), exact.shape[1]
    if kind == "people":
        chances = (exact + 1e-4) ** 0.25 * np.where(np.eye(classes)[truth], 1, 0.5)
        return (np.log(chances) + random.gumbel(size=chances.shape)).argmax(1)
    shifts = {"clean": 0, "pairs": 1, "flips": random.integers(1, classes, len(truth))}[kind]
    return (truth + shifts * (random.random(len(truth)) < 0.3)) % classes


@pytest.fixture(autouse=True)
def few_landmarks(monkeypatch):
    monkeypatch.setattr(kernel, "MIN_LANDMARKS", 150)


@settings(max_examples=15)
@given(SEEDS, st.floats(0.05, 20))
def test_a_left_out_score_is_that_of_a_regression_without_the_images_scene(seed, penalty):
    random = np.random.default_rng(seed)
    embeddings, targets = random.normal(size=(40, 6)), random.random((40, 3)).astype(np.float32)
    weights, row = random.integers(0, 3, 40).astype(np.float32), random.integers(40)
    scenes = random.integers(0, random.integers(4, 80), 40)
    regression = Ridge(Kernel.fit(embeddings, 3), embeddings, weights, scenes)
    (block,), inverse = regression.blocks(), regression.inverse(penalty)
    scores = block.left_out_scores(
        inverse[:, None] * block.moments(targets), block.influences(inverse), targets
    )

    inputs = block.coordinates_BM.astype(float)
    others = np.where(block.scenes_B == block.scenes_B[row], 0, block.weights_B)[:, None]
    solved = np.linalg.solve(
        inputs.T @ (others * inputs) + penalty * np.eye(40), inputs.T @ (others * targets)
    )
    assert scores[row] == pytest.approx(inputs[row] @ solved, abs=3e-3)


@settings(max_examples=15)
@given(SEEDS, st.floats(0.1, 10))
def test_logistic_regression_agrees_with_scikit_learn(seed, penalty):
    random = np.random.default_rng(seed)
    inputs, weights = (
        random.normal(size=(200, 5)).astype(np.float32),
        random.integers(1, 4, 200).astype(np.float32),
    )
    labels = (inputs[:, :3] + random.normal(size=(200, 3))).argmax(1)
    found = fit_logistic(inputs, np.eye(3, dtype=np.float32)[labels], weights, penalty, 30)
    expected = LogisticRegression(C=1 / penalty, fit_intercept=False, tol=1e-8).fit(inputs, labels, weights)
    assert softmax(inputs @ found, axis=1) == pytest.approx(expected.predict_proba(inputs), abs=0.01)


@pytest.mark.parametrize(
    ("kind", "trusted"), [*itertools.product(["clean", "flips", "pairs"], [0, 100]), ("people", 100)]
)
def test_it_finds_the_noise_without_being_told_its_kind(kind, trusted):
    embeddings, truth, exact = clusters(4000)
    is_trusted = np.arange(3000) < trusted
    labels = np.where(is_trusted, truth[:3000], spoiled(truth, exact, kind)[:3000])
    teaching, is_wrong = teach(embeddings[:3000], labels, is_trusted, 5), labels != truth[:3000]
    is_flagged = teaching.alternatives_N != labels

    (low, high), rate = teaching.noise_range, is_wrong[trusted:].mean()
    assert low <= min(rate, teaching.rate) and max(rate, teaching.rate) <= high
    # With no trusted label, mistakes that follow the images can partly pass for hard images.
    reach = {"clean": 0.015, "flips": 0.03}.get(kind, 0.05 if trusted else 0.08)
    assert teaching.rate == pytest.approx(rate, abs=reach)
    ideal = judge(noise.Beliefs.likeliest(exact[:3000], labels), labels, 5, is_trusted)
    assert (is_flagged != is_wrong).mean() < ((ideal.alternatives_N != labels) != is_wrong).mean() + 0.03
    assert not is_flagged[:trusted].any()
    best = (exact.argmax(1) == truth)[3000:].mean()
    assert (teaching.classifier.predict(embeddings[3000:]) == truth[3000:]).mean() > best - 0.025


def test_with_no_trusted_label_peoples_mistakes_partly_pass_for_hard_images_and_the_flags_stay_right():
    embeddings, truth, exact = clusters(3000)
    labels = spoiled(truth, exact, "people")
    audited, is_wrong = teach(embeddings, labels, np.zeros(3000, bool), 5), labels != truth
    assert 0.55 * is_wrong.mean() < audited.rate < is_wrong.mean()
    assert is_wrong[audited.alternatives_N != labels].mean() > 0.9


@pytest.mark.parametrize(("kind", "low", "high"), [("flips", 0, 0), ("pairs", 0, 0), ("people", 0.2, 0.3)])
def test_the_noise_model_finds_how_much_mistakes_follow_the_images(kind, low, high):
    _, truth, exact = clusters(6000, spread=2.2)
    labels = spoiled(truth, exact, kind)
    fit = noise.fit_noise(noise.Beliefs.likeliest(exact, labels), labels, 5)
    assert low <= fit.look_alike_power <= high
    assert fit.rate == pytest.approx((labels != truth).mean(), abs=0.02)


@pytest.mark.parametrize(("images", "spread"), [(150, 0.1), (150, 0.6), (1500, 0.1)])
def test_one_confusion_between_tight_clusters_is_not_taken_for_doubt(images, spread):
    embeddings, truth, exact = clusters(images, 3, spread)
    labels = spoiled(truth, exact, "pairs")
    suggested = teach(embeddings, labels, np.zeros(images, bool), 3).alternatives_N
    assert (suggested == truth).mean() > 0.97


def test_no_label_vouches_for_itself_through_its_neighbours():
    random = np.random.default_rng(0)
    labels = random.integers(0, 4, 1500)
    teaching = teach(random.normal(size=(1500, 20)), labels, np.zeros(1500, bool), 4)
    assert teaching.agreement < 0.29
    assert teaching.noise_range == (0, 1) and (teaching.alternatives_N == labels).all()


def test_blocks_passes_and_pytorch_change_only_the_rounding(monkeypatch):
    embeddings, truth, exact = clusters(900)
    problem = embeddings, spoiled(truth, exact, "flips"), np.zeros(900, bool), 5
    expected = teach(*problem)
    monkeypatch.setattr(ridge, "IMAGES_PER_BLOCK", 128)
    found = [teach(*problem, arrays_on(torch.device("cpu")))]
    monkeypatch.setattr(ridge, "MAX_VALUES_KEPT", 0)
    found += [teach(*problem), teach(*problem, arrays_on(torch.device("cpu")))]
    if torch.cuda.is_available():
        found.append(teach(*problem, arrays_on(torch.device("cuda"))))
    for teaching in found:
        assert teaching.of_given_N == pytest.approx(expected.of_given_N, abs=0.02)
        assert teaching.classifier.probabilities(embeddings) == pytest.approx(
            expected.classifier.probabilities(embeddings), abs=0.02
        )


def test_many_images_are_fitted_in_groups_with_the_same_outcome(monkeypatch):
    _, truth, exact = clusters(6000)
    labels = spoiled(truth, exact, "people")
    whole = noise.fit_noise(beliefs := noise.Beliefs.likeliest(exact, labels), labels, 5)
    monkeypatch.setattr(noise, "MAX_IMAGES_PER_FIT", 2500)
    assert noise.fit_noise(beliefs, labels, 5).counts_CC == pytest.approx(whole.counts_CC, abs=20)


@pytest.mark.parametrize(("skill", "least_gain"), [(3, 0.08), (0, -0.01)])
def test_networks_are_heeded_as_far_as_they_predict_the_labels(skill, least_gain):
    embeddings, truth, exact = clusters(1200, spread=3.5)
    labels, trusted = spoiled(truth, exact, "flips"), np.arange(1200) < 50
    labels[trusted] = truth[trusted]
    logits = skill * np.eye(5)[truth] + np.random.default_rng(2).normal(size=(1200, 5))
    of_networks = noise.Beliefs.likeliest(softmax(2 * logits, axis=1), labels)
    alone, together = (
        f1_score(labels != truth, teach(embeddings, labels, trusted, 5, of_networks=x).is_flagged_N)
        for x in (None, of_networks)
    )
    assert together > alone + least_gain
