"""What `coteach check` makes of datasets as people really have them, and that its advice works."""

import base64
import io
import json
import posixpath
import tarfile
from collections import Counter

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from coteach.core.terminal import Terminal
from coteach.data.dataset import open_dataset
from coteach.data.decoding import Framing, decode
from coteach.data.readers.accounting import NEIGHBOURS
from coteach.data.settings import Data
from coteach.data.source import read_content
from coteach.quality.mirroring import mirroring_harms
from tests.support import REPOSITORY, encode, picture, write_files, write_parquet

PETS = [f"{name}/{number}.png" for name in ("cat", "dog") for number in range(3)]
FOLDERS = [f"{split}/{path}" for split in ("train", "val") for path in PETS]


def pictures(paths, prefix=""):
    return {prefix + path: picture(seed=list((prefix + path).encode())) for path in paths}


def table(header, row, paths=PETS):
    return "\n".join(
        [header, *(row.format(n=n, path=x, label=x.split("/")[-2]) for n, x in enumerate(paths))]
    )


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, text in sheets.items():
        sheet = book.create_sheet(name)
        for line in text.split("\n"):
            sheet.append([int(cell) if cell.isdigit() else cell for cell in line.split(",")])
    book.save(file := io.BytesIO())
    return file.getvalue()


def tar(files):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


def shard(seed):
    return tar(
        {
            f"{n}.{x}": picture(seed=seed + n) if x == "png" else b"%d" % (n % 2)
            for n in range(6)
            for x in ("cls", "png")
        }
    )


def grey(top, dtype):
    values = [np.random.default_rng(n).uniform(0, top * (0.5 + 0.5 * (n > 2)), (9, 9)) for n in range(6)]
    return {
        path: encode(Image.fromarray(x.astype(dtype)), "TIFF") for path, x in zip(PETS, values, strict=True)
    }


@pytest.fixture
def check(coteach, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(files, words="--train .", status=0):
        write_files(tmp_path, files)
        result = coteach("check", "--json", *words.split(), status=status)
        return result.stderr if status else json.loads(result.stdout) | {"said": result.stderr}

    return run


def sizes(report):
    counts = report["counts"]
    return (
        (counts["train"], counts["val"], counts["test"])
        if report["trusted_val"]
        else (counts["train"] + counts["val"], 0, counts["test"])
    )


READ = {
    "is_valid": (
        {
            "a.csv": table("path,label,is_valid", "{path},{label},False", FOLDERS[:6])
            + table("", "{path},{label},True", FOLDERS[6:])
        }
        | pictures(FOLDERS),
        "--train a.csv",
        (6, 6, 0),
        "split column: is_valid",
    ),
    "split by its cells": (
        {"a.csv": "\n".join(f"{x.split('/')[0].upper()},{x},{x.split('/')[1]}" for x in FOLDERS)}
        | pictures(FOLDERS),
        "--train a.csv",
        (6, 6, 0),
        "with no header",
    ),
    "rows set apart": (
        {"a.csv": table("path,label,split", "{path},{label},train") + "\nx.png,cat,discard"} | pictures(PETS),
        "--train a.csv",
        (6, 0, 0),
        "rows that are in no known split (1)",
    ),
    "numbered split": (
        {"a.csv": table("path,label,split", "{path},{label},{n}")} | pictures(PETS),
        "--train a.csv",
        (6, 0, 0),
        "though its split column says",
    ),
    "splits in classes": (
        pictures(f"{x[:3]}/{split}/{x[4:]}" for x in PETS for split in ("train", "test")),
        "--train .",
        (6, 0, 6),
        "the folders within each class",
    ),
    "nested metadata": (
        {f"batch{n}/metadata.csv": table("file_name,label", "{path},{label}") for n in (1, 2)}
        | pictures(PETS, "batch1/")
        | pictures(PETS, "batch2/"),
        "--train .",
        (12, 0, 0),
        "'batch1/metadata.csv', 'batch2",
    ),
    "root table": (
        pictures(FOLDERS) | {"labels.xlsx": "x"},
        "--train .",
        (6, 6, 0),
        "To take the labels from 'labels.xlsx'",
    ),
    "other suffixes": (
        pictures([*PETS, "cat/1.jp2", "cat/download"]),
        "--train .",
        (6, 0, 0),
        "files that end in .jp2 (1",
    ),
    "unlabelled": (
        pictures([*PETS, "_unlabeled/1.png", "No Label/1.png"]),
        "--train .",
        (6, 0, 0),
        "read as unlabelled: 'No Label'",
    ),
    "several labels": (
        pictures([*PETS, "cat;dog/1.png"]),
        "--train .",
        (7, 0, 0),
        "an image can have one label",
    ),
    "placeholder": (
        pictures([*FOLDERS, "test/cat/1.png", "test/cat/2.png"]),
        "--train .",
        (6, 6, 2),
        "Every test label is 'cat'",
    ),
    "two labels": (
        pictures(FOLDERS) | dict.fromkeys(["val/cat/x.png", "val/dog/x.png"], picture()),
        "--train .",
        (6, 8, 0),
        "cat/x.png and dog/x.png",
    ),
    "spreadsheet": (
        {"train.xlsx": workbook(Notes="Made by me", Labels="Pets\n" + table("id,label", "{n},{label}"))}
        | pictures(f"train/{n}.png" for n in range(6)),
        "--train .",
        (6, 0, 0),
        "sheet: Labels",
    ),
    "tiny imagenet": (
        pictures([*FOLDERS[:6], "val/images/0.png", "val/images/1.png"])
        | {"val/val_annotations.txt": "0.png\tcat\t0\t7\n1.png\tdog\t0\t7"},
        "--train .",
        (6, 2, 0),
        "val_annotations.txt",
    ),
    "webdataset": (
        {"train-000.tar": shard(0), "train-001.tar": shard(10), "val-000.tar": shard(20)},
        "--train .",
        (12, 6, 0),
        "WebDataset, in 2 shards",
    ),
    "heic": (
        {"cat/1.HEIC": (REPOSITORY / "tests/coteach/data/phone.heic").read_bytes()} | pictures(PETS),
        "--train .",
        (7, 0, 0),
        "class folders",
    ),
    "a mask beside bare ids": (
        {"a.csv": table("image_id,mask,label", "{n},masks/{n}.png,{label}")}
        | pictures(f"{x}/{n}.png" for x in ("images", "masks") for n in range(6)),
        "--train a.csv",
        (6, 0, 0),
        "image column: image_id",
    ),
    "a dataset's name beside the split": (
        {
            "a.csv": table("path,label,dataset,phase", "{path},{label},pets,train", FOLDERS[:6])
            + table("", "{path},{label},pets,test", FOLDERS[6:])
        }
        | pictures(FOLDERS),
        "--train a.csv",
        (6, 0, 6),
        "split column: phase",
    ),
    "only test is marked": (
        {
            "a.csv": table("path,label,split", "{path},{label},", FOLDERS[:6])
            + table("", "{path},{label},test", FOLDERS[6:])
        }
        | pictures(FOLDERS),
        "--train a.csv",
        (6, 0, 6),
        "split column: split",
    ),
    "classes named like columns": (
        {
            "a.csv": "image,target,worker,set\n"
            + "\n".join(f"{x},{n % 3 == 0:d},{n % 3 == 1:d},{n % 3 == 2:d}" for n, x in enumerate(PETS))
        }
        | pictures(PETS),
        "--train a.csv",
        (6, 0, 0),
        "one-hot: 'target', 'worker', 'set'",
    ),
    "pandas' JSON": (
        {"a.json": json.dumps({"image": dict(enumerate(PETS)), "labels": dict(enumerate("aaabbb"))})}
        | pictures(PETS),
        "--train a.json",
        (6, 0, 0),
        "JSON by columns",
    ),
    "imported labels in Label Studio": (
        {
            "a.json": json.dumps(
                [
                    {
                        "data": {"image": x, "label": "old"},
                        "annotations": [{"result": [{"type": "choices", "value": {"choices": [x[:3]]}}]}],
                    }
                    for x in PETS
                ]
            )
        }
        | pictures(PETS),
        "--train a.json",
        (6, 0, 0),
        "label column: choice",
    ),
    "other metadata in class folders": (
        pictures(PETS)
        | {f"{x}/metadata.csv": "file_name,category\n0.png,in\n1.png,out" for x in ("cat", "dog")},
        "--train .",
        (6, 0, 0),
        "as class folders",
    ),
    "another sheet": (
        {"a.xlsx": workbook(A=table("image,label", "{path},{label}"), B="notes\nnone")} | pictures(PETS),
        "--train a.xlsx",
        (6, 0, 0),
        "rows of the sheet 'B' (1)",
    ),
    "a dead pixel": (
        grey(1000, np.uint16)
        | {"cat/9.tif": encode(Image.fromarray(np.eye(9, dtype=np.uint16) * 65535), "TIFF")},
        "--train .",
        (7, 0, 0),
        "white at 1023",
    ),
    "ten bits": (grey(1000, np.uint16), "--train .", (6, 0, 0), "white at 1023"),
    "floats": (grey(1.03, np.float32), "--train .", (6, 0, 0), "white at 1."),
    "pages": (
        pictures(PETS)
        | {
            "cat/0.png": encode(
                np.zeros((9, 9)), "TIFF", save_all=True, append_images=[Image.new("L", (9, 9))]
            )
        },
        "--train .",
        (6, 0, 0),
        "Only the first page",
    ),
    "combining marks": (
        pictures(PETS),
        "--train . --set name=\u092c\u093f\u0932\u094d\u0932\u0940",
        (6, 0, 0),
        "class folders",
    ),
}


@pytest.mark.parametrize("name", READ)
def test_it_is_read_rightly_and_how_is_said(check, name):
    files, words, expected, said = READ[name]
    report = check(files, words)
    assert sizes(report) == expected and said in report["said"] and "layout" in report["reading"]["train"]


BARE = {"train.csv": table("id,label", "{n},{label}")} | pictures(
    f"{x}/{n}.png" for x in ("train", "images") for n in range(6)
)
REMEDIES = {
    "two columns": (
        {"a.csv": table("image,path,label", "train/{path},val/{path},{label}")} | pictures(FOLDERS),
        "--train a.csv",
        "--image-column",
        "path",
    ),
    "two ids": (
        {"a.csv": table("id,photo,label", "{n},1{n},{label}")}
        | pictures(f"a/{x}{n}.png" for x in ("", 1) for n in range(6)),
        "--train a.csv",
        "--image-column",
        "photo",
    ),
    "two folders": (BARE, "--train train.csv", "--set data.image_root", "=images"),
    "two ends": (
        {"a.csv": table("image,label", "C:/{path},{label}")} | pictures(FOLDERS),
        "--train a.csv",
        "data.image_root",
        "=val",
    ),
    "two sheets": (
        {"a.xlsx": workbook(A=table("image,label", "{path},x"), B=table("image,label", "{path},{label}"))}
        | pictures(PETS),
        "--train a.xlsx",
        "--set data.sheet",
        "=B",
    ),
    "no header": (
        {"a.csv": table("", "{path},{n},{label}")} | pictures(PETS),
        "--train a.csv",
        "--label-column",
        "column3",
    ),
    "encoding": (
        {"a.csv": table("image,label", "{path},{label}、").encode("shift_jis")} | pictures(PETS),
        "--train a.csv",
        "--set data.encoding",
        "=shift_jis",
    ),
    "splits": (
        pictures(f"seg_{x}" for x in [*FOLDERS[:6], "test/cat/1.png"]),
        "--train .",
        "--train",
        "seg_train",
    ),
}


@pytest.mark.parametrize("name", REMEDIES)
def test_what_is_open_is_refused_and_the_remedy_works(check, name):
    files, words, remedy, value = REMEDIES[name]
    assert remedy in check(files, words, status=2)
    option = (
        ("--set " if remedy.startswith("data.") else "") + remedy + (value if "=" in value else f" {value}")
    )
    assert sizes(check({}, option if remedy == "--train" else f"{words} {option}")) == (6, 0, 0)


@pytest.mark.parametrize(
    ("files", "words", "remedy"),
    [
        (
            {x: encode(np.full((9, 30, 3), 40 * n)) for n, x in enumerate(PETS)},
            "--set data.fit=crop",
            "--set data.fit=squash",
        ),
        (
            pictures(x.replace("cat", "left").replace("dog", "right") for x in PETS),
            "",
            "--set augmentation.flip=false",
        ),
    ],
)
def test_a_warnings_remedy_ends_it(check, files, words, remedy):
    assert any(remedy in text for text in check(files, f"--train . {words}")["warnings"])
    assert not any(remedy in text for text in check({}, f"--train . {words} {remedy}")["warnings"])


@pytest.mark.parametrize(
    ("files", "words", "message"),
    [
        (pictures([*PETS, *(f"copy/{x}" for x in PETS)]), "--train .", "holds the other classes again"),
        (pictures(["train_images/1.png", "test1/1.png"]), "--train .", "look like splits"),
        (
            {"a.csv": table("image,label", "C:/train/{path},{label}")} | pictures(PETS, "test/"),
            "--train a.csv",
            "None of",
        ),
        (
            pictures(PETS, "train/")
            | pictures(PETS, "dev/")
            | dict.fromkeys(
                ["train/metadata.csv", "dev/metadata.csv"], table("file_name,label", "{path},{label}")
            ),
            "--train .",
            "different splits",
        ),
        (
            {"a.csv": table("image,breed,blurry,dark", "{path},{label},0,0") + "\nx.png,cat,1,0"}
            | pictures(PETS),
            "--train a.csv",
            "no column such as label",
        ),
        ({"a.tar": tar(pictures(PETS))}, "--train a.tar", "Unpack any other archive"),
        ({"a.tar": shard(0)[:4096]}, "--train a.tar", "not a whole tar file"),
        ({"empty.yaml": "# nothing"}, "empty.yaml", "holds no settings"),
        (dict.fromkeys(FOLDERS, encode(np.zeros((9, 9)))), "--train .", "probably blank"),
    ],
)
def test_the_refusal_names_the_true_cause(check, files, words, message):
    assert message in check(files, words, status=2)


def test_deep_grey_and_white_on_transparent_keep_their_detail():
    ramp = Image.fromarray(np.arange(1024, dtype=np.uint16).reshape(32, 32))
    assert len(np.unique(decode(encode(ramp), 32, Framing(grey_range=(0, 1023))))) == 256
    drawing = Image.new("RGBA", (8, 8))
    drawing.paste("white", (0, 0, 4, 8))
    assert decode(encode(drawing), 8)[0, :, 0].tolist() == [255] * 4 + [0] * 4


@pytest.mark.parametrize("is_mirrored", [True, False])
def test_mirroring_harms_only_where_one_class_is_anothers_mirror_image(is_mirrored):
    random, labels = np.random.default_rng(0), np.arange(200) % 2
    shape = random.normal(128, 40, (16, 16, 3))
    shapes = np.stack([shape, shape[:, ::-1] if is_mirrored else shape[::-1]])
    assert mirroring_harms(random.normal(shapes[labels], 30), labels, ["b", "d"]) == is_mirrored


def test_the_contact_sheet_shows_each_class_as_it_is_framed(check, tmp_path, visit):
    files = {x.replace("cat", "<b>"): encode(np.full((20, 60, 3), 10 * n)) for n, x in enumerate(FOLDERS)}
    check(files, "--train . --set data.fit=pad --contact-sheet sheet.html")
    page = visit(tmp_path / "sheet.html")
    assert page.locator("h3").all_inner_texts() == ["<b>", "dog"] and page.locator("img").count() == 12
    first = Image.open(
        io.BytesIO(base64.b64decode(page.locator("img").first.get_attribute("src").split(",")[1]))
    )
    bar, centre = first.getpixel((0, 0)), first.getpixel((first.width // 2,) * 2)
    assert [*bar, *centre] == pytest.approx([128] * 3 + [0] * 3, abs=3)  # It may be a JPEG.


IMAGES = st.lists(
    st.tuples(
        st.sampled_from(["cat", "dog", "é é"]),
        st.sampled_from(["", "a/", "b/"]),
        st.sampled_from("01"),
        st.booleans(),
    ),
    max_size=8,
    unique_by=lambda image: image[:3],
)
CLUTTER = st.sets(
    st.sampled_from(["README.md", "cat/x.jp2", "dog/noname", ".hidden", "cat/.cache/1.png", "x/y.zip"])
)
LAYOUTS = ("folders", "csv", "foreign", "xlsx", "json", "metadata", "parquet", "tar")


def write_layout(root, layout, images):
    """Returns the label of each image's content."""
    images = [("cat", "", "7", 1), ("cat", "", "8", 1), ("dog", "", "7", 1), *images]
    files = pictures(f"{label}/{folder}{name}.png" for label, folder, name, _ in images)
    listed = [path for path, image in zip(files, images, strict=True) if image[3] or layout == "folders"]
    labels = [path.split("/")[0] for path in listed]
    rows = "image,label\n" + "\n".join(f"{path},{path.split('/')[0]}" for path in listed)
    moved = {f"images/{path}": content for path, content in files.items()}
    written = {
        "folders": lambda: files,
        "csv": lambda: moved | {"train.csv": rows},
        "foreign": lambda: moved | {"train.csv": rows.replace("\n", "\nD:\\old\\")},
        "xlsx": lambda: moved | {"train.xlsx": workbook(Labels=rows)},
        "json": lambda: moved | {"train.json": json.dumps(dict(zip(listed, labels, strict=True)))},
        "metadata": lambda: files | {"metadata.csv": rows},
        "parquet": dict,
        "tar": lambda: {
            "train-0.tar": tar(
                {
                    path[:-3] + x: files[path] if x == "png" else path.split("/")[0].encode()
                    for path in listed
                    for x in ("png", "cls")
                }
            )
        },
    }[layout]()
    write_files(root, written)
    if layout == "parquet":
        write_parquet(
            root / "train.parquet",
            image=[{"bytes": files[x], "path": posixpath.basename(x)} for x in listed],
            label=labels,
        )
    return dict(zip(map(files.get, listed), labels, strict=True))


@given(st.sampled_from(LAYOUTS), IMAGES, CLUTTER)
def test_every_file_is_used_or_counted_and_every_image_has_its_own_id_and_label(
    tmp_path_factory, layout, images, clutter
):
    labels = write_layout(
        root := write_files(tmp_path_factory.mktemp("set"), dict.fromkeys(clutter, "x")), layout, images
    )
    dataset = open_dataset(Data(train=root), Terminal(quiet=True))
    samples = [sample for source in dataset.sources.values() for sample in source]
    assert {read_content(content): label for _, label, content in samples} == labels
    assert len({id for id, _, _ in samples}) == len(samples) == len(labels)
    used = (layout != "folders") + len(samples) * (layout not in ("parquet", "tar"))
    assert used + sum(item.count for item in dataset.account.passed_over) == sum(
        x.is_file() for x in root.rglob("*")
    )


@given(
    st.lists(
        st.tuples(
            st.integers(0, 5), st.sampled_from(["cat", "dog", ""]), st.sampled_from(["train", "test", "old"])
        )
    )
)
def test_every_row_is_an_image_a_further_vote_or_counted(tmp_path_factory, rows):
    rows = [(6, "cat", "train"), (7, "cat", "train"), (8, "dog", "train"), (9, "dog", "test"), *rows]
    text = "\n".join(["image,label,split", *("{}.png,{},{}".format(*row) for row in rows)])
    root = write_files(
        tmp_path_factory.mktemp("set"), pictures(f"{n}.png" for n in range(10)) | {"a.csv": text}
    )
    dataset = open_dataset(Data(train=root / "a.csv"), Terminal(quiet=True))
    votes = sum(int(x.get("rows_that_are_further_votes", 0)) for x in dataset.account.readings.values())
    left_out = sum(item.count for item in dataset.account.passed_over if item.reason != NEIGHBOURS)
    assert dataset.images + len(dataset.unlabelled) + votes + left_out == len(rows)
    assert left_out == Counter(split for _, _, split in rows)["old"]
