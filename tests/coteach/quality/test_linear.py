import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from coteach.quality.linear import LinearModels

RANDOM = np.random.default_rng(0)
TRUTH = np.arange(5000) % 4
EMBEDDINGS = (RANDOM.normal(size=(4, 60))[TRUTH] + 3 * RANDOM.normal(size=(5000, 60)) + 7).astype(np.float32)
TRAIN, VAL, TEST = slice(600), slice(600, 800), slice(800, None)


def accuracy(model):
    return (model.probabilities(EMBEDDINGS[TEST]).argmax(1) == TRUTH[TEST]).mean()


def test_the_tuned_model_is_as_good_as_scikit_learns_best():
    labels = np.where(np.random.default_rng(1).random(600) < 0.4, np.arange(600) // 150, TRUTH[TRAIN])
    model, _ = LinearModels(EMBEDDINGS[TRAIN], labels, EMBEDDINGS[VAL], TRUTH[VAL], 4).tuned()
    scaled = StandardScaler().fit_transform(EMBEDDINGS)
    rivals = (LogisticRegression(C=c).fit(scaled[TRAIN], labels) for c in (1e-3, 1e-2, 0.1, 1))
    assert accuracy(model) > max(rival.score(scaled[TEST], TRUTH[TEST]) for rival in rivals) - 0.015


def test_the_trusted_labels_outweigh_given_ones_that_are_all_wrong_and_are_scored_unseen():
    models = LinearModels(EMBEDDINGS[TRAIN], (TRUTH[TRAIN] + 1) % 4, EMBEDDINGS[VAL], TRUTH[VAL], 4)
    model, on_val = models.with_trusted(300)
    assert accuracy(model) > 0.75
    assert (on_val == TRUTH[VAL]).mean() < accuracy(model) + 0.05
