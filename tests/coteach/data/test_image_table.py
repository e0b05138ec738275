"""The image table keeps its rows whole, on disk and in any selection."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coteach.core.files import DamagedError
from coteach.data.image_table import ImageTable
from coteach.quality.votes import Votes

ROWS = st.integers(0, 11)
VOTES = st.lists(st.tuples(ROWS, st.integers(0, 2), st.integers(0, 3)), min_size=1, max_size=30)


@given(votes=VOTES, rows=st.lists(ROWS, unique=True, min_size=1))
def test_a_stored_selection_has_its_rows_labels_and_votes(tmp_path_factory, votes, rows):
    table = ImageTable.of_labels(np.arange(12) % 3, ["a", "=b", "007"])
    table = replace(table, is_reviewed_N=np.arange(12) % 2 == 0).with_votes(Votes(*np.array(votes).T), "wxyz")
    table.take(np.array(rows)).save(file := tmp_path_factory.mktemp("table") / "images.arrow")
    stored = ImageTable.read(file)
    assert stored.classes == table.classes and stored.prepared_rows_N.tolist() == rows
    assert stored.labels_N.tolist() == [row % 3 for row in rows]
    assert stored.is_trusted_N.tolist() == [row % 2 == 0 for row in rows]
    expected = [(rows.index(row), *rest) for row, *rest in votes if row in rows]
    assert sorted(zip(*stored.votes, strict=True)) == sorted(expected)


@given(scenes=st.lists(st.integers(0, 9), min_size=12, max_size=40), folds=st.integers(2, 4))
def test_the_folds_share_out_all_rows_and_split_no_scene(scenes, folds):
    scenes_N = np.array([scenes.index(scene) for scene in scenes])
    table = replace(ImageTable.of_labels(np.arange(len(scenes)) % 2, "ab"), scenes_N=scenes_N)
    parts = [table.fold_rows(fold, folds) for fold in range(folds)]
    assert sorted(np.concatenate(parts)) == list(range(len(scenes)))
    assert sum(len(set(scenes_N[part])) for part in parts) == len(set(scenes))


def test_a_truncated_table_names_its_file(prepared, tmp_path):
    ImageTable.of_prepared(prepared).save(file := tmp_path / "images.arrow")
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(DamagedError, match=r"images\.arrow"):
        ImageTable.read(file)
