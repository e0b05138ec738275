import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coteach.core.errors import InputError
from coteach.core.spreadsheet import as_line
from coteach.core.terminal import Terminal
from coteach.data.corrections import apply_corrections
from coteach.data.dataset import open_dataset
from coteach.data.decisions import COLUMNS
from coteach.data.image_table import ImageTable
from coteach.data.originals import Originals
from coteach.data.settings import Data
from coteach.data.source import Source, class_name, plain_id
from orchestrator.config.loading import load_config
from tests.support import picture, prepare_paths, write_files, write_parquet

HEADER = ",".join(COLUMNS)
IDS, LABELS = ["a/1.png", "a/2.png", "=b/é.png", "4.png"], ["a", "a", "=b", None]


def source(ids=IDS, labels=LABELS, contents=None):
    return Source.of("train", ids, labels, lambda: contents or [id.encode() for id in ids])


def corrected(folder, *texts, train=None):
    write_files(folder, files := {f"{number}.csv": text for number, text in enumerate(texts)})
    warnings = []
    train, review = apply_corrections(
        train or source(), [str(folder / name) for name in files], warnings.append
    )
    return train.labels.to_pylist(), review, warnings


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeff{HEADER}\r\na/1.png,a,'=b,accept\r\n'=b/é.png,'=b,a,reject\r\na/2.png,a,'=b,\r\n",
        "Decision;ID;Given Label;Suggested Label;Who\n Accepted ;a\\1.png;a;=b;me\n"
        "NO;=b/e\u0301.png;=b;;me\n;;;;\n",
        "id,label\n./a/1.png,=b\na/1.png,=b\n=b/é.png,=b\na/2.png,\n",
    ],
)
def test_accepted_labels_change_and_the_rest_stay_however_the_file_was_saved(tmp_path, text):
    labels, review, warnings = corrected(tmp_path, text)
    assert (labels, warnings) == (["=b", "a", "=b", None], [])
    assert (review.ids, review.changed) == ({"a/1.png", "=b/é.png"}, 1)


def test_files_apply_in_order_and_can_label_an_unlabelled_image(tmp_path):
    first, second = "id,label\na/1.png,=b\n4.png,a", f"{HEADER}\na/1.png,=b,a,accept"
    assert corrected(tmp_path, first, second, HEADER)[0] == ["a", "a", "=b", "a"]


def test_a_decision_about_another_label_or_image_is_left_out_with_a_warning(tmp_path):
    train = source(labels=["a", "c", "=b", "a"])
    rows = ["a/1.png,renamed,c,accept", "a/2.png,a,c,accept", "gone.png,a,also gone,accept"]
    labels, _, (unknown, stale) = corrected(tmp_path, "\n".join([HEADER, *rows]), train=train)
    assert labels == ["a", "c", "=b", "a"]
    assert "'gone.png'" in unknown and stale.endswith(": 'a/1.png'.")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{HEADER}\na/1.png,a,zebra,accept", "'zebra'"),
        (f"{HEADER}\na/1.png,a,=b,maybe", "the decision 'maybe'"),
        (f"{HEADER}\na/1.png,a,,accept", "accepts no label"),
        (f"{HEADER}\na/1.png,a,=b,accept\na/1.png,a,=b,reject", "two different decisions"),
        (f"{HEADER}\n1.png,a,=b,accept", "names no training image"),
        ("id,given_label,suggested_label,score,flagged\na/1.png,a,=b,1,true", "no decisions"),
        ("id,given_label,suggested_label\na/1.png,a,=b", "no decisions"),
        ("id,decision\na/1.png,accept", "needs the columns"),
        ("id,given_label,decision\na/1.png,a,accept", "needs the columns"),
        (f"{HEADER},shown\na/1.png,a,third,reject,=b", "For that class, write accept"),
        ("", "is empty"),
    ],
)
def test_a_file_that_is_wrong_or_ambiguous_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        corrected(tmp_path, text)


def test_a_second_column_of_labels_is_not_passed_over_in_silence(tmp_path):
    (warning,) = corrected(tmp_path, "id,label,new label\na/1.png,a,=b")[2]
    assert "not from 'new label'" in warning


def test_rejections_alone_tell_two_reviews_apart(tmp_path):
    texts = HEADER, f"{HEADER}\na/1.png,a,=b,reject", f"{HEADER}\na/2.png,a,=b,reject"
    none, first, second = (corrected(tmp_path, text)[1].fingerprint for text in texts)
    assert none is None and first and second != first


def test_synthetic_noise_may_not_undo_corrections():
    with pytest.raises(InputError, match="would change the labels again"):
        load_config(None, [("data.corrections", "fix.csv"), ("noise.kind", "redrawn")])


def test_a_repeated_id_is_corrected_only_where_it_means_one_image(tmp_path):
    text, ids, labels = f"{HEADER}\nx,a,b,accept", ["x", "x", "x"], ["a", "a", "c"]
    with pytest.raises(InputError, match="different training images have that id"):
        corrected(tmp_path, text, train=source([*ids, "y"], [*labels, "b"], [b"1", b"2", b"3", b"4"]))
    assert corrected(tmp_path, text, train=source([*ids, "y"], [*labels, "b"]))[0] == ["b", "b", "c", "b"]


NAMES = st.text(st.sampled_from("ab=+-@',;|\" <>/\\é猫"), min_size=1, max_size=6).filter(
    lambda name: name == class_name(name)
)


@given(st.lists(NAMES, min_size=4, max_size=4, unique_by=plain_id))
def test_whatever_the_report_writes_is_read_back(tmp_path_factory, names):
    id, other, old, new = names
    text = f"{HEADER}\r\n{as_line([id])},{as_line([old])},{as_line([new])},accept\r\n"
    assert corrected(tmp_path_factory.mktemp("c"), text, train=source([id, other], [old, new]))[0] == [
        new,
        new,
    ]


def test_corrected_labels_reach_the_prepared_data_under_a_new_fingerprint(folders, prepared, tmp_path):
    write_files(
        tmp_path, {"fix.csv": "id,label\n=red/wrong-0.png,007", "run.yaml": "data: {corrections: [fix.csv]}"}
    )
    files = load_config(tmp_path / "run.yaml").data.corrections
    data = prepare_paths(
        tmp_path, **{split: folders / split for split in ("train", "val", "test")}, corrections=files
    )
    (row,) = np.flatnonzero(data.split("train").labels != prepared.split("train").labels)
    assert data.split("train").index.select(["id", "label"]).slice(row, 1).to_pylist() == [
        {"id": "=red/wrong-0.png", "label": 0}
    ]
    assert data.manifest.fingerprint != prepared.manifest.fingerprint


def test_prepared_rows_lead_back_to_their_own_files_despite_skipped_images_and_repeated_paths(tmp_path):
    images = [picture(seed=0), b"", picture(seed=2), picture(seed=3), b"", picture(seed=5)]
    cells = [{"bytes": image, "path": id} for image, id in zip(images, "aabbcd", strict=True)]
    train = write_parquet(tmp_path / "train.parquet", image=cells, label=list("xyxyxy"))
    val = write_parquet(tmp_path / "val.parquet", image=[picture(seed=9)], label=["x"])
    data = prepare_paths(tmp_path / "cache", train=train, val=val, max_skipped_share=1)
    found = Originals(open_dataset(Data(train=train, val=val), Terminal()), ImageTable.of_prepared(data)).at(
        np.array([3, 0, 2])
    )
    assert list(found) == [(0, images[0]), (2, images[3]), (3, images[5])]
