"""Images of no class and copies, through `coteach.audit`."""

import numpy as np
import pytest
import torch

import coteach
from coteach.networks.outlier_score import OutlierScore
from coteach.quality.inspection import inspect


def clusters(sizes, seed=0, dimensions=160):
    """Embeddings, and each one's cluster."""
    random, numbers = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    centres = random.standard_normal((len(sizes), dimensions))
    return centres[numbers] + random.standard_normal((len(numbers), dimensions)), numbers


def spoiled(labels, classes, share=0.25):
    random = np.random.default_rng(1)
    is_redrawn = (random.random(len(labels)) < share) | (labels >= classes)
    return np.where(is_redrawn, random.integers(classes, size=len(labels)), labels)


@pytest.mark.parametrize("trusted_per_class", [0, 5])
def test_junk_is_found_in_a_cluster_or_alone_and_a_rare_class_is_none(trusted_per_class):
    features, truth = clusters([150, 150, 150, 150, 6, 40, 1, 1, 1])
    trusted = (np.arange(len(truth)) % 150 < trusted_per_class) & (truth < 4)
    labels = np.where(trusted | (truth == 4), truth, spoiled(truth, 4))
    table = coteach.audit(features, labels, trusted).table
    assert not table.is_outlier[truth <= 4].any() and table.is_outlier[truth > 4].mean() > 0.9
    assert ((table.outlier_score > 0.5) == table.is_outlier).all() and table.duplicate_of.isna().all()


def test_junk_that_all_has_one_label_takes_trusted_images_to_find():
    features, truth = clusters([150, 150, 150, 150, 40])
    trusted = (np.arange(len(truth)) % 150 < 6) & (truth < 4)
    assert not coteach.audit(features, truth % 4).table.is_outlier.any()
    assert coteach.audit(features, truth % 4, trusted).table.is_outlier.tolist() == (truth == 4).tolist()


def test_a_class_with_many_looks_that_its_few_trusted_images_miss_has_no_junk():
    features, looks = clusters([30] * 20)
    trusted = np.isin(np.arange(len(looks)), np.random.default_rng(0).choice(len(looks), 12))
    assert not coteach.audit(features, looks % 2, trusted).table.is_outlier.any()


def test_copies_are_grouped_and_do_not_vouch_for_each_others_label():
    features, labels = clusters([60, 60, 60])
    copies = features[0] + 0.05 * np.random.default_rng(2).standard_normal((6, features.shape[1]))
    table = coteach.audit(np.r_[copies, features[1:]], np.r_[[1] * 5, 0, labels[1:]]).table
    assert table.duplicate_of[1:6].tolist() == [0] * 5 and table.duplicate_of.count() == 5
    assert table.suggested_label[:6].tolist() == [0] * 6 and table.flagged[:6].tolist() == [True] * 5 + [
        False
    ]


def test_with_few_dimensions_only_equal_rows_are_copies_and_none_is_junk():
    features, labels = clusters([300, 300], dimensions=2)
    table = coteach.audit(np.r_[features, features[:1]], np.r_[labels, 0]).table
    assert table.duplicate_of.dropna().to_dict() == {600: 0} and not table.is_outlier.any()


def test_a_model_marks_blank_and_foreign_images_and_few_others():
    features, labels = clusters([200, 200, 200, 40])
    is_known = (labels < 3) & (np.arange(len(labels)) % 4 > 0)
    outlier_detector = inspect(features[is_known], labels[is_known], np.zeros(450, bool)).outlier_detector
    score, new = OutlierScore(outlier_detector), torch.tensor(features[~is_known], dtype=torch.float32)
    pictures = torch.randint(256, (len(new), 8, 8, 3), dtype=torch.uint8)
    is_marked = (score(pictures, new) > 0.5).numpy()
    assert is_marked[150:].all() and is_marked[:150].mean() < 0.03
    assert (score(torch.full_like(pictures, 128), new) > 0.5).all()
