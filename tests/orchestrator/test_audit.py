import csv
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.audit import estimate_noise_rate, write_label_issues, write_noise_matrix
from trainables.specs import Predictions


def test_label_issues_are_ranked_and_safe_in_a_spreadsheet(tmp_path):
    train = SimpleNamespace(
        index=pa.table({"id": ["a,1.png", "@b.png", "'é.png"]}), labels=np.array([0, 1, 0])
    )
    predictions = Predictions(np.array([0, 0, 0]), np.array([0.9, 0.1, 0.6]))
    assert write_label_issues(tmp_path / "issues.csv", ["cat", "=1+1"], [(train, predictions)]) == 1
    assert list(csv.reader((tmp_path / "issues.csv").read_text("utf-8").splitlines())) == [
        ["id", "given_label", "suggested_label", "score", "flagged"],
        ["'@b.png", "'=1+1", "cat", "0.900000", "true"],
        ["''é.png", "cat", "cat", "0.400000", "false"],
        ["a,1.png", "cat", "cat", "0.100000", "false"],
    ]


@given(st.integers(0, 2**31), st.floats(0, 0.6), st.floats(0, 0.3), st.booleans())
def test_the_noise_estimate_sees_through_the_models_own_errors(seed, noise, model_error, pairs):
    random = np.random.default_rng(seed)
    truth, val = random.integers(5, size=(2, 20_000))

    def spoil(labels, share):
        offsets = 1 if pairs else random.integers(1, 5, len(labels))
        return (labels + offsets * (random.random(len(labels)) < share)) % 5

    estimate = estimate_noise_rate(
        spoil(truth, noise), spoil(truth, model_error), val, spoil(val, model_error), 5
    )
    assert estimate == pytest.approx(noise, abs=0.03)


def test_the_noise_matrix_lists_the_cells_that_hold_images(tmp_path):
    write_noise_matrix(tmp_path / "matrix.csv", ["cat", "=1+1"], np.array([[7.5, 2.5], [0.1, 9.9]]))
    assert list(csv.reader((tmp_path / "matrix.csv").read_text("utf-8").splitlines())) == [
        ["true_label", "given_label", "images", "share"],
        ["cat", "cat", "7.5", "0.7500"],
        ["cat", "'=1+1", "2.5", "0.2500"],
        ["'=1+1", "'=1+1", "9.9", "0.9900"],
    ]
