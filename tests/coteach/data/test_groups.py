"""A group that the user names is never on both sides of a split, and never vouches for itself."""

import csv
import json

import numpy as np
import pytest

import coteach as api
from coteach.data.image_table import ImageTable
from tests.support import COLOURS, picture, write_files, write_parquet

NAMES = list(COLOURS)


def write_table(root, name, patients, images=4):
    """Each patient has images of several classes."""
    rows = [(f"{name}/{x}-{n}.png", (x + n) % 3, x) for x in patients for n in range(images)]
    write_files(root, {path: picture(COLOURS[NAMES[k]], [len(name), *path.encode()]) for path, k, _ in rows})
    lines = "".join(f"{path},c{k},{patient}\n" for path, k, patient in rows)
    return write_files(root, {f"{name}.csv": f"image,label,Patient\n{lines}"}) / f"{name}.csv"


def test_a_group_in_train_and_test_is_a_leak_whatever_the_formats(coteach, tmp_path):
    images = [picture(seed=seed) for seed in range(3)]
    test = write_parquet(
        tmp_path / "test.parquet", image=images, label=["c0", "c1", "c2"], patient=[3.0, None, 99]
    )
    options = (
        "--train",
        write_table(tmp_path, "train", range(12)),
        "--test",
        test,
        "--group-column",
        "patient",
    )
    found = json.loads(coteach("check", *options, "--json").stdout)
    assert {(x["id"], x["kind"]) for x in found["skipped"]} == {
        (f"train/3-{n}.png", "shared_group") for n in range(4)
    }
    assert any("Removed as leaks" in warning for warning in found["warnings"])
    assert found["counts"]["train"] + found["counts"]["val"] == 44 and found["counts"]["val"] % 4 == 0


@pytest.mark.parametrize(
    "options", [[], ["--set=data.trust_holdout=true"], ["--set=inspection.copies=false"]]
)
def test_no_group_straddles_the_hold_out_or_a_fold(coteach, tmp_path, options):
    train, out = write_table(tmp_path, "train", range(40)), tmp_path / "audit"
    coteach(
        "audit", "--train", train, "--group-column", "patient", "--preset", "smoke", "--out", out, *options
    )
    table = ImageTable.read(out / "targets/images.arrow")
    train = table.of("train")
    parts = [table.of("val"), *(train.take(train.fold_rows(fold, 3)) for fold in range(3))]
    patients = [{id.partition("-")[0] for id in part.ids_N.to_pylist()} for part in parts]
    assert all(patients) and sum(map(len, patients)) == len(set().union(*patients)) == 40
    with (out / "label_issues.csv").open(encoding="utf-8-sig") as file:
        assert len({row["scene"] for row in csv.DictReader(file)}) <= 40


@pytest.mark.parametrize(
    ("patients", "of_test", "column", "words"),
    [
        (range(9), [20], "ward", "no column 'ward'"),
        (range(3), [20], "patient", "only 3 groups"),
        (range(9), range(9), "patient", "Every group of the train data is also in test"),
    ],
)
def test_groups_that_cannot_serve_are_refused_and_the_remedy_works(
    coteach, tmp_path, patients, of_test, column, words
):
    data = (
        "--train",
        write_table(tmp_path, "train", patients),
        "--test",
        write_table(tmp_path, "test", of_test),
    )
    assert words in coteach("check", *data, "--group-column", column, status=2).stderr
    coteach("check", *data, "--group-column", "")


def test_a_patient_whose_images_all_have_the_wrong_label_cannot_vouch_for_them():
    random, patients = np.random.default_rng(0), np.arange(900) // 10
    truth = (patients + np.arange(900) % 2) % 3
    features = (
        3 * np.eye(3, 48)[truth] + random.normal(size=(90, 48))[patients] + random.normal(size=(900, 48))
    )
    is_wrong = patients % 5 == 0
    found = api.audit(features, (truth + is_wrong) % 3, groups=[f"p{x}" for x in patients])
    assert (
        found.scenes <= 90
        and found.table.flagged[is_wrong].mean() > 0.6 > 3 * found.table.flagged[~is_wrong].mean()
    )
    with pytest.raises(api.InputError, match="3 groups for 900 rows"):
        api.audit(features, truth, groups=[1, 2, 3])
