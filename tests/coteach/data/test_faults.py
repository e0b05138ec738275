"""Faults in users' data, as `coteach check` reports them. A run goes through the same code."""

import json
import unicodedata
from functools import partial
from itertools import permutations

import pandas as pd
import pytest
from PIL import Image
from typer.testing import CliRunner

from coteach.data.decoding import decode
from orchestrator.cli import app
from tests.support import encode, picture, write_files, write_parquet

TWO_CLASSES = ("train/a/1.png", "train/b/1.png", "val/a/1.png", "val/b/1.png")


@pytest.fixture
def run_check(tmp_path):
    """A name alone gets a picture of its own."""

    def run(*names, files=(), options=()):
        write_files(tmp_path, {name: picture(seed=n) for n, name in enumerate(names)} | dict(files))
        train = [] if "--train" in options else ["--train", str(tmp_path)]
        return CliRunner().invoke(app, ["check", *train, *options])

    return run


@pytest.fixture
def check(run_check):
    def check(*names, files=(), options=()):
        result = run_check(*names, files=files, options=["--json", *options])
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    return check


def left_out(report):
    return {item["id"]: item["reason"] for item in report["skipped"]}


def test_classes_are_joined_by_name_with_a_warning_about_one_that_val_lacks(check):
    report = check(*(f"train/{name}/1.png" for name in "abc"), "val/a/1.png", "val/c/1.png", "val/c/2.png")
    assert (report["classes"], report["counts"]) == (["a", "b", "c"], {"train": 3, "val": 3, "test": 0})
    assert report["class_counts"]["val"] == {"a": 1, "b": 0, "c": 2}
    assert report["warnings"] == ["The val data has no images of 'b', so no score covers those."]


@pytest.mark.parametrize("spelling", ["{}", "{}.0"])
def test_numbered_folders_and_a_manifest_of_numbers_are_the_same_classes(check, spelling):
    manifest = "path,label\n" + "".join(f"{n}.png,{spelling.format(n)}\n" for n in (10, 2))
    report = check(*(f"train/{n}/1.png" for n in range(12)), "10.png", "2.png", files={"val.csv": manifest})
    assert report["classes"] == [str(number) for number in range(12)]
    assert [name for name, count in report["class_counts"]["val"].items() if count] == ["2", "10"]


@pytest.mark.parametrize("named", ["train", "val"])
def test_numbers_take_the_names_that_another_split_declares(check, tmp_path, named):
    for seed, (split, labels) in enumerate({"train": [0, 1], "val": [1, 1]}.items()):
        images = [picture(seed=2 * seed), picture(seed=2 * seed + 1)]
        write_parquet(
            tmp_path / f"{split}.parquet", split == named and ["dog", "cat"], image=images, label=labels
        )
    report = check()
    assert (report["classes"], report["class_counts"]["val"]) == (["dog", "cat"], {"dog": 0, "cat": 2})
    assert "take another split's names: 0 is 'dog'" in report["warnings"][0]


def test_one_name_as_macos_and_linux_spell_it(check):
    composed, decomposed = (unicodedata.normalize(form, "é") for form in ("NFC", "NFD"))
    report = check(
        "train/a/1.png", f"train/{composed}/1.png", f"train/{decomposed}/2.png", f"val/{decomposed}/1.png"
    )
    assert report["class_counts"]["train"] == {"a": 1, composed: 2}


def test_every_format_is_read_whatever_its_name(check):
    formats = {"A.JPG": "JPEG", "b.jpeg": "PNG", "c.webp": "WEBP", "d.bmp": "BMP", "e.tiff": "TIFF"}
    files = {
        f"train/a/{name}": encode(Image.new("RGB", (9, 9), "red"), kind) for name, kind in formats.items()
    }
    report = check(*TWO_CLASSES, files=files)
    assert (report["counts"]["train"], report["skipped"]) == (7, [])


def test_bad_images_and_blank_labels_are_skipped_and_listed(check):
    good = [f"{number}.png" for number in range(80)]
    rows = [
        f"{name},{'ab'[n % 2]}"
        for n, name in enumerate([*good, "cut.png", "empty.png", "gone.png", "web.jpg"])
    ]
    files = {"train.csv": "\n".join(["path,label", *rows, "blank.png,", "minus.png,-1"])}
    files |= {"cut.png": picture()[:200], "empty.png": "", "web.jpg": "<html>"}
    report = check(*good, "blank.png", "minus.png", "val/a/1.png", files=files)
    assert report["class_counts"]["train"] == {"a": 40, "b": 40}
    words = {"cut.png": "damaged", "empty.png": "empty", "gone.png": "no file", "web.jpg": "not an image"}
    words |= {"blank.png": "no label", "minus.png": "no label"}
    assert left_out(report).keys() == words.keys()
    assert all(words[id] in reason for id, reason in left_out(report).items())


def test_copies_of_trusted_images_leave_train_under_any_name_or_format(check):
    first, second, third = (picture(seed=seed) for seed in (50, 51, 52))
    files = {"val/a/v.png": first, "test/b/t.png": second, "val/b/both.png": third, "test/b/both.png": third}
    files |= {"train/b/copy.png": first, "train/a/resaved.bmp": encode(decode(second, 12), "BMP")}
    files |= {"train/a/twin-1.png": picture(seed=53), "train/b/twin-2.png": picture(seed=53)}
    report = check(*TWO_CLASSES, files=files)
    assert report["counts"] == {"train": 4, "val": 3, "test": 2}
    assert left_out(report) == {
        "b/copy.png": "it is a duplicate of a/v.png in val",
        "a/resaved.bmp": "it is a duplicate of b/t.png in test",
        "b/both.png": "it is a duplicate of b/both.png in test",
    }
    assert any("1 val, 2 train" in warning for warning in report["warnings"])


def test_a_val_split_that_is_all_in_test_stays_with_a_warning(check, tmp_path):
    report = check(*TWO_CLASSES, options=["--test", str(tmp_path / "val")])
    assert (report["counts"], report["skipped"]) == ({"train": 2, "val": 2, "test": 2}, [])
    assert "2 of the val images are also in test" in report["warnings"][0]


def test_a_link_to_a_folder_above_the_split_is_not_followed(check, tmp_path):
    (write_files(tmp_path, {"train/a/0.png": picture(seed=9)}) / "train/a/root").symlink_to("../..")
    report = check(*TWO_CLASSES, "test/a/1.png", "elsewhere/1.png")
    assert (report["counts"], report["skipped"]) == ({"train": 3, "val": 2, "test": 1}, [])
    assert "are not followed" in report["warnings"][0] and "'a/root'" in report["warnings"][0]


def test_folders_that_link_to_each_other_are_each_read_once_as_their_own_class(check, tmp_path):
    names = [f"train/{number}/1.png" for number in range(10)]
    for source, target in permutations(range(10), 2):
        (tmp_path / f"train/{source}").mkdir(parents=True, exist_ok=True)
        (tmp_path / f"train/{source}/to-{target}").symlink_to(f"../{target}")
    (tmp_path / "train/0/itself.png").symlink_to("itself.png")
    report = check(*names, "val/0/1.png", options=["--set", "data.max_skipped_share=0.1"])
    assert report["class_counts"]["train"] == dict.fromkeys("0123456789", 1)
    assert "cannot be opened" in left_out(report)["0/itself.png"]


def test_a_class_with_no_readable_image_is_no_class(check):
    report = check(*TWO_CLASSES, files={"train/aa/1.png": ""}, options=["--set", "data.max_skipped_share=1"])
    assert report["classes"] == ["a", "b"]


def test_without_val_each_class_gives_a_share_and_the_user_is_told(check):
    sizes = {"a": 40, "b": 3, "c": 1}
    report = check(*(f"{name}/{number}.png" for name, size in sizes.items() for number in range(size)))
    assert report["class_counts"] == {"train": {"a": 36, "b": 2, "c": 1}, "val": {"a": 4, "b": 1, "c": 0}}
    assert not report["trusted_val"] and "made on noisy labels" in report["warnings"][-1]


def test_a_class_balanced_subset(check):
    names = [
        f"train/{name}/{number}.png"
        for name, size in {"a": 9, "b": 5, "c": 2}.items()
        for number in range(size)
    ]
    report = check(*names, "val/a/1.png", options=["--set", "data.images_per_class=4"])
    assert report["class_counts"]["train"] == {"a": 4, "b": 4, "c": 2}


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_a_split_column_divides_a_table(check, tmp_path, suffix):
    names = [f"{number}.png" for number in range(7)]
    splits = ["train", "Train", "train", "valid", "valid", "test", "extra"]
    table = pd.DataFrame({"path": names, "vote": list("abbaaaa"), "label": list("aaaabba"), "split": splits})
    file = tmp_path / f"pets.{suffix}"
    writers = {"csv": table.to_csv, "jsonl": partial(table.to_json, orient="records", lines=True)}
    writers.get(suffix, table.to_parquet)(file)
    for options in [], ["--train", str(file), "--val", str(file)]:
        report = check(*names, options=["--label-column", "vote", *options])
        counts = {split: list(of_class.values()) for split, of_class in report["class_counts"].items()}
        assert counts == {"train": [1, 2], "val": [1, 1], "test": [0, 1]}
        assert any("rows that are in no known split (1)" in warning for warning in report["warnings"])
        assert any("trusted labels are read from the column 'label'" in x for x in report["warnings"])


@pytest.mark.parametrize(
    ("names", "files", "warning"),
    [
        ([*TWO_CLASSES, "test/1.png"], {}, "The test split has no labels"),
        (TWO_CLASSES, {"test.csv": "id\n1.png"}, "The test split has no labels"),
        (TWO_CLASSES, {"test.csv": "id,label\n1.png,-1"}, "The test split has no labels"),
        (
            TWO_CLASSES,
            {"train/fixed.csv": "path,label"},
            "tables that are not read (1, such as 'train/fixed.csv')",
        ),
        (TWO_CLASSES, {"train/c/1.nii": ""}, "hold no images, so they are no classes: 'c'"),
        (["train/a/1.png", "train/b/1.png", "plots/1.png"], {}, "'train' is read as a class"),
        ([*TWO_CLASSES, "train/A/1.png"], {}, "nearly the same: 'A', 'a'"),
        ([*TWO_CLASSES, "train/1/1.png", "train/1.0/1.png"], {}, "nearly the same: '1', '1.0'"),
        ([*TWO_CLASSES, "train/nan/1.png"], {}, "'nan' is read as a class"),
    ],
)
def test_what_may_be_a_mistake_gets_a_warning(check, names, files, warning):
    assert warning in check(*names, files=files)["warnings"][0]


def test_a_named_split_outranks_the_roots(check, tmp_path):
    report = check(*TWO_CLASSES, "other/b/1.png", options=["--val", str(tmp_path / "other")])
    assert report["counts"] == {"train": 2, "val": 1, "test": 0}


@pytest.mark.parametrize(
    ("names", "files", "setting", "message"),
    [
        (["train/a/1.png", "val/a/1.png"], {}, "", "one class, 'a'"),
        (
            [*TWO_CLASSES, "val/B/2.png"],
            {},
            "",
            "has the class 'B', and the train data has 'b'. Spell them alike",
        ),
        (
            [*TWO_CLASSES, "val/c/1.png", "val/d/1.png"],
            {},
            "",
            "val data has classes of which the train data has no usable image: 'c'",
        ),
        (TWO_CLASSES, {"test/a/notes.txt": ""}, "", "test holds no images"),
        (TWO_CLASSES, {"test.csv": "path,label\n"}, "", "The test data holds no usable image"),
        (["a/1.png", "b/1.png"], {}, "", "none can be held out"),
        (
            [*TWO_CLASSES, "train/c/1.png"],
            {},
            "data.max_classes=2",
            "3 classes, and data.max_classes allows 2",
        ),
        (TWO_CLASSES, {"train/a/2.jpg": "<html>"}, "", "1 of the 3 train images cannot be read"),
        (
            TWO_CLASSES,
            {"train/a/big.ppm": "P6 12000 12000 255 "},
            "",
            "a/big.ppm in the train data: the image has more",
        ),
        (TWO_CLASSES, {"val/a/big.ppm": "P6 90000 90000 255 "}, "", "limit of 120,000,000 pixels"),
        (TWO_CLASSES, {"train/b/1.png": picture(seed=3)}, "", "1 train images that are also in val or test"),
        (["val/a/1.png"], {"train.csv": "path,label\nx.png,a\ny.png,b"}, "", "start from its own folder"),
    ],
)
def test_unusable_data_is_refused_with_the_cause(run_check, names, files, setting, message):
    result = run_check(*names, files=files, options=["--json", "--set", setting or "seed=0"])
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_the_terminal_shows_counts_by_class_and_names_as_text(run_check):
    shown = run_check(*TWO_CLASSES, "train/[red]x/1.png", "train/[red]x/2.png", "train/loose.png").stdout
    assert ["[red]x", "2", "0"] in [line.split() for line in shown.splitlines()]
    assert "train  loose.png: it has no label" in shown
    assert "At 12 x 12 pixels, 7 images take about 1 MB" in shown
