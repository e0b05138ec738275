"""Small cases of each kind that `benchmarks.hard_data` measures."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.cluster.hierarchy import linkage
from scipy.special import softmax

import coteach
from benchmarks.hard_data import variations as vary
from benchmarks.hard_data.rare_classes import linear_predictions
from benchmarks.hard_data.scores import audited, figures_of
from benchmarks.hard_data.sources import gaussian_clusters
from coteach.quality import kernel
from coteach.quality.kernel import of_unit_length
from coteach.quality.label_audit import audit_of
from coteach.quality.linkage import average_linkage, similarities_of
from coteach.quality.noise import Beliefs, fit_noise
from coteach.quality.noise_range import NoiseEvidence, noise_range

SEEDS, SHARES = st.integers(0, 2**31), st.floats(0, 1)


@pytest.fixture(autouse=True)
def few_landmarks(monkeypatch):
    monkeypatch.setattr(kernel, "MIN_LANDMARKS", 200)


def problem_of(rows, classes=5, spread=2.5, kind="flips", rate=0.2, seed=0):
    return vary.with_trusted(
        vary.with_noise(gaussian_clusters(rows, classes, spread, seed), kind, rate, seed), 0
    )


@pytest.mark.parametrize(
    ("frames", "jitter"), [(5, 0.5), (30, 0.1), (30, 0), (np.r_[[20] * 15, [1] * 285], 0.3)]
)
def test_the_frames_of_a_scene_do_not_vouch_for_each_other(frames, jitter):
    single = problem_of(300)
    found, alone = (
        audited(bursts := vary.with_bursts(single, frames, jitter)),
        figures_of(single, audited(single)),
    )
    figures = figures_of(bursts, found)
    assert found.scenes == pytest.approx(300, abs=10) and figures["f1"] > alone["f1"] - 0.05
    assert figures["noise"] - figures["true_noise"] == pytest.approx(
        alone["noise"] - alone["true_noise"], abs=0.03
    )
    assert found.table.duplicate_of.notna().any() == (jitter == 0)


def test_frames_of_one_scene_may_have_different_labels():
    problem = vary.with_noise(vary.with_bursts(problem_of(200, spread=1.5), 5, 0.2), "flips", 0.1)
    found = audited(problem)
    assert found.scenes == pytest.approx(200, abs=10) and figures_of(problem, found)["f1"] > 0.95


@pytest.mark.parametrize("spread", [0.05, 1, 3])
def test_a_tight_class_is_no_scene(spread):
    assert audited(problem_of(400, spread=spread)).scenes > 390


@settings(max_examples=20)
@given(SEEDS)
def test_linkage_on_a_complete_graph_is_average_linkage(seed):
    vectors = of_unit_length(np.random.default_rng(seed).normal(size=(25, 12)).astype(np.float32))
    links = np.c_[np.triu_indices(25, 1)]
    merges = average_linkage(vectors, links, similarities_of(vectors, links), -1)
    assert 1 - merges.similarities_M == pytest.approx(linkage(vectors, "average", "cosine")[:, 2], abs=1e-4)


@pytest.mark.parametrize("rate", [0, 0.04])
@pytest.mark.parametrize("sizes", [[1500, 45], [400, 400, 10, 5, 2]])
def test_rare_classes_survive(sizes, rate):
    clean = vary.with_sizes(problem_of(4000, len(sizes), 3, "clean"), sizes)
    problem, rare = vary.with_noise(clean, "flips", rate), np.flatnonzero(np.array(sizes) < 100)
    found, is_rare = audited(problem), np.isin(problem.test_N, rare)
    assert set(found.table.suggested_label) == set(problem.given_N) and not found.table.is_outlier.any()
    if not rate:
        assert found.table.flagged[np.isin(problem.truth_N, rare)].mean() <= 0.1
    for metric, weights in ("accuracy", None), ("balanced_accuracy", "balanced"):
        predictions = (
            audited(problem, metric=metric).predict(problem.test_ND),
            linear_predictions(problem, weights),
        )
        ours, theirs = ((labels == problem.test_N)[is_rare].mean() for labels in predictions)
        assert ours >= theirs - 0.03


def test_a_look_of_a_dominant_class_is_no_junk():
    random, looks = np.random.default_rng(0), np.repeat(np.arange(5), [120, 120, 120, 120, 15])
    features = random.normal(size=(5, 160))[looks] + random.normal(size=(len(looks), 160))
    assert not coteach.audit(
        features, (looks == 4) ^ (random.random(len(looks)) < 0.067)
    ).table.is_outlier.any()


def test_the_interval_holds_the_rate_and_clean_does_no_harm():
    held = []
    for seed, (kind, rate) in enumerate([("clean", 0), ("flips", 0.1), ("flips", 0.4), ("pairs", 0.25)] * 3):
        problem = problem_of(800, 8, 2.5, kind, rate, seed)
        problem = vary.with_weak_features(problem, 3) if seed >= 8 else problem
        figures = figures_of(problem, audited(problem))
        held.append(figures["lowest"] <= figures["true_noise"] <= figures["highest"])
        assert figures["wrong_after_clean"] <= figures["true_noise"] * (1 if seed >= 8 else 0.7)
    assert sum(held) >= 11


def test_weak_features_say_that_they_cannot_judge_in_place_of_flags():
    problem = vary.with_weak_features(problem_of(1500, 20, 3, "clean"), 3)
    with pytest.warns(UserWarning, match="The features cannot judge these labels"):
        found = coteach.audit(problem.train_ND, problem.given_N)
    assert not found.can_judge and not found.table.flagged.any() and found.table.score.nunique() > 1000


def test_wrong_trusted_labels_are_named_and_change_little():
    whole = vary.with_noise(gaussian_clusters(1500, 5, 2, 0), "flips", 0.3)
    right, spoiled = vary.with_trusted(whole, 20), vary.with_trusted(whole, 20, 0.1)
    found, wrong = audited(spoiled), 1500 + np.flatnonzero(right.trusted_N != spoiled.trusted_N)
    assert set(found.doubted_trusted) <= set(wrong) and len(found.doubted_trusted) >= 0.7 * len(wrong) > 0
    assert found.noise_rate == pytest.approx(audited(right).noise_rate, abs=0.015)


@given(SHARES, st.integers(0, 10**6), SHARES, SHARES, st.floats(0, 2), SHARES, SHARES, SHARES)
def test_an_interval_holds_its_own_estimate(rate, scenes, evident, differing, clear, doubt, taken, disputed):
    low, high = noise_range(
        rate * bool(scenes), NoiseEvidence(scenes, evident, differing, clear, doubt, taken, disputed)
    )
    assert 0 <= low <= rate * bool(scenes) <= high <= 1


@settings(max_examples=20)
@given(SEEDS, st.floats(0.1, 8))
def test_a_label_changes_only_to_a_likelier_one_and_no_class_is_emptied(seed, skill):
    random = np.random.default_rng(seed)
    truth = random.integers(0, 3, 300)
    labels = np.where(random.random(300) < 0.3, random.integers(0, 5, 300), truth)  # Two have no right image.
    beliefs = Beliefs.likeliest(
        softmax(skill * np.eye(5)[truth] + random.normal(size=(300, 5)), axis=1), labels
    )
    noise = fit_noise(beliefs, labels, 5)
    suggested = audit_of(noise, labels, NoiseEvidence(300, noise.rate, 0.3, 1, 0.01, 0, 0)).suggested_N
    assert (noise.posterior.of_labels(suggested) >= noise.posterior.of_labels(labels)).all()
    assert set(suggested) == set(labels)
