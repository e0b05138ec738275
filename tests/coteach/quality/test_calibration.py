import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.metrics import recall_score

from coteach.networks.members import Corrector
from coteach.quality import calibration
from coteach.quality.calibration import (
    assume_temperature,
    calibrate,
    correct,
    fit_correction,
    fit_temperature,
)
from coteach.quality.metrics import score

SEEDS = st.integers(0, 2**31)


def biased(seed, images, biases):
    """Labels drawn from the true logits, and the probabilities of a model that adds `biases` to those."""
    random = np.random.default_rng(seed)
    logits = 2 * random.normal(size=(images, len(biases)))
    return softmax(logits + biases, axis=1), (logits + random.gumbel(size=logits.shape)).argmax(1)


@given(SEEDS, st.lists(st.floats(-1.5, 1.5), min_size=3, max_size=5))
def test_the_biases_that_a_model_added_are_taken_away(seed, biases):
    correction = fit_correction(*biased(seed, 4000, biases), "biases")
    assert np.ptp(np.add(correction.biases, biases)) < 0.45
    assert correction.scale == pytest.approx(1, abs=0.12) and not correction.matrix


def test_a_small_set_keeps_the_biases_near_a_plain_temperature():
    spread = [
        np.mean(
            [np.ptp(fit_correction(*biased(seed, images, [2, 0, -2]), "biases").biases) for seed in range(20)]
        )
        for images in (6, 30, 3000)
    ]
    assert spread[0] < spread[1] < spread[2] and spread[0] < 2 and spread[2] == pytest.approx(4, abs=0.2)


def test_a_matrix_undoes_pair_flips_that_biases_cannot():
    random = np.random.default_rng(0)
    labels = random.integers(0, 4, 2000)
    learned = 0.49 * np.eye(4) + 0.49 * np.roll(np.eye(4), 1, axis=1) + 0.005
    probabilities = softmax(np.log(learned[labels]) + 0.3 * random.normal(size=(2000, 4)), axis=1)
    with_biases, with_matrix = (
        score(correct(probabilities, fit_correction(probabilities, labels, freedom)).argmax(1), labels)
        for freedom in ("biases", "matrix")
    )
    assert with_biases < 0.6 and with_matrix > 0.99


def test_a_class_with_no_trusted_image_can_still_be_predicted():
    probabilities, labels = biased(0, 3000, [0, 0, 0])
    correction = fit_correction(probabilities[labels < 2], labels[labels < 2])
    assert correct(np.array([[0.1, 0.1, 0.8]]), correction).argmax() == 2
    assert fit_correction(probabilities[labels == 0], labels[labels == 0]) is None


@given(SEEDS, st.sampled_from(["biases", "matrix"]))
def test_the_model_corrects_as_the_arrays_do(seed, freedom):
    probabilities, labels = biased(seed, 50, [1, 0, -1])
    probabilities[0] = 1, 0, 0
    correction = fit_correction(probabilities, labels, freedom)
    in_model = Corrector(correction)(torch.tensor(probabilities, dtype=torch.float32))
    assert in_model.numpy() == pytest.approx(correct(probabilities, correction), abs=1e-5)


def test_without_trusted_labels_a_model_is_only_ever_sharpened():
    unsure, sure = np.array([[0.5, 0.3, 0.2]]), np.array([[0.98, 0.01, 0.01]])
    assert calibrate(unsure, assume_temperature(unsure)).max() == pytest.approx(0.9)
    assert assume_temperature(sure) == 1


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=1, max_size=40))
def test_balanced_accuracy_is_the_mean_recall_of_the_classes_that_have_images(pairs):
    predicted, labels = np.array(pairs).T
    expected = recall_score(labels, predicted, labels=np.unique(labels), average="macro")
    assert score(predicted, labels, "balanced_accuracy") == pytest.approx(expected)


def test_a_large_trusted_set_is_fitted_alike_in_any_order_and_on_every_class(monkeypatch):
    monkeypatch.setattr(calibration, "VALUES_TO_FIT", 2**15)
    random, classes = np.random.default_rng(0), 100
    labels = np.r_[np.arange(3000) % (classes - 1), classes - 1]  # Round-robin, and one class with one image.
    logits = random.normal(size=(len(labels), classes)) + 1.5 * random.normal(size=classes)
    logits[np.arange(len(labels)), labels] += 3
    probabilities = softmax(logits, axis=1)
    orders = np.arange(len(labels)), np.argsort(labels, kind="stable"), random.permutation(len(labels))
    fits = [
        (fit_temperature(probabilities[o], labels[o]), fit_correction(probabilities[o], labels[o]))
        for o in orders
    ]
    assert fits[0] == fits[1] == fits[2] and all(fits[0][1].biases)
    before, after = (
        (p.argmax(1) == labels).mean() for p in (probabilities, correct(probabilities, fits[0][1]))
    )
    assert after > before + 0.15
