import pyarrow as pa
import pyarrow.parquet as pq
from hypothesis import given
from hypothesis import strategies as st

from coteach.core.terminal import Terminal
from coteach.data.dataset import open_dataset
from coteach.data.label_history import LabelHistory
from coteach.data.settings import Data
from tests.support import write_files

IDS = pa.array(["a.png", "b.png", "a.png", "c.png"])


@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from(["cat", "dog", None]), st.booleans())))
def test_the_last_trusted_label_stands_or_else_the_last(statements):
    table = LabelHistory.of("val", IDS, ["bird"] * 4, "another split", trusted=True)
    for row, label, trusted in statements:
        table += LabelHistory.of("train", IDS, [label], "somebody", trusted, [row])
    standing = {
        row: label
        for wanted in (False, True)
        for row, label, trusted in statements
        if label and trusted == wanted
    }
    assert table.labels_of("train", 4).to_pylist() == [standing.get(row) for row in range(4)]


def test_a_dataset_has_given_trusted_and_corrected_rows_and_no_test_label(folders, tmp_path, anywhere):
    decisions = "id,suggested_label,decision\n=red/wrong-0.png,007,accept\n007/right-3.png,=red,reject"
    file = write_files(tmp_path, {"fix.csv": decisions}) / "fix.csv"
    open_dataset(Data(train=folders, corrections=file), Terminal()).history.save(anywhere / "table")
    rows = pq.read_table(pa.BufferReader((anywhere / "table").read_bytes()))
    assert rows.group_by(["source", "trusted"], use_threads=False).aggregate(
        [("id", "count")]
    ).to_pydict() == {
        "source": [str(folders / "train"), str(file), str(folders / "val")],
        "trusted": [False, True, True],
        "id_count": [150, 2, 30],
    }
    assert rows.slice(150, 2)["label"].to_pylist() == ["007", "007"]
