import csv
from types import SimpleNamespace

import numpy as np
import pyarrow as pa

from label_quality.types import Predictions
from orchestrator.stages.audit_files import write_label_issues, write_noise_matrix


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


def test_the_noise_matrix_lists_the_cells_that_hold_images(tmp_path):
    write_noise_matrix(tmp_path / "matrix.csv", ["cat", "=1+1"], np.array([[7.5, 2.5], [0.1, 9.9]]))
    assert list(csv.reader((tmp_path / "matrix.csv").read_text("utf-8").splitlines())) == [
        ["true_label", "given_label", "images", "share"],
        ["cat", "cat", "7.5", "0.7500"],
        ["cat", "'=1+1", "2.5", "0.2500"],
        ["'=1+1", "'=1+1", "9.9", "0.9900"],
    ]
