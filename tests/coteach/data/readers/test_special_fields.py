"""The layouts of medicine, wildlife and labelling tools: each kind, its neighbours, and every remedy."""

import io
import json
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from PIL import Image

from coteach.data.classes import odd_names
from tests.support import picture, write_files, write_parquet

PETS = ["cat", "dog"] * 4
IMAGES = [picture(seed=number) for number in range(16)]
PICS = {f"pics/{number}.png": IMAGES[number] for number in range(8)}


@pytest.fixture
def check(coteach, tmp_path):
    """Writes the files, and checks the last of them or `train`. A refusal gives its message."""

    def run(files, *options, train=None, refused=False):
        path = write_files(tmp_path, files) / (train or list(files)[-1])
        result = coteach("check", "--json", "--train", path, *options, status=2 * refused)
        if refused:
            return result.stderr
        found = json.loads(result.stdout)
        said = " ".join(x for x in found["warnings"] if "no trusted validation set" not in x)
        return found | {"images": sum(found["counts"].values()), "said": said}

    return run


def lines(*rows):
    return "\n".join(rows)


def are_the_pets(found):
    return (found["classes"], found["images"], found["said"]) == (["cat", "dog"], 8, "")


@pytest.mark.parametrize("kind", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("column", "train", "test"),
    [
        ("split_type", "trainval", "test"),
        ("role", "Training set", "Test set"),
        ("phase", "", "test"),
        ("f", "train+val", "TEST"),
    ],
)
def test_a_column_of_splits_is_found_by_its_cells(check, tmp_path, kind, column, train, test):
    cells = [train] * 6 + [test] * 2
    write_parquet(tmp_path / "a.parquet", image=IMAGES[:8], label=PETS, **{column: cells})
    table = lines(f"image,label,{column}", *map(",".join, zip(PICS, PETS, cells, strict=True)))
    assert check(PICS | {"a.csv": table}, train=f"a.{kind}")["counts"]["test"] == 2


def test_test_rows_at_the_end_of_a_long_table_are_found(check):
    rows = [f"pics/{n % 6}.png,{PETS[n % 6]}," for n in range(300)]
    found = check(
        PICS | {"a.csv": lines("image,label,usage_2", *rows, "pics/6.png,cat,test", "pics/7.png,dog,test")}
    )
    assert found["counts"]["test"] == 2


@pytest.mark.parametrize("kind", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("column", "most", "rest", "is_warned_of"),
    [
        ("qc", "", "valid", False),
        ("cohort", "development", "test", True),
        ("fold_name", "tr", "te", True),
        ("in_test_set", False, True, True),
    ],
)
def test_a_column_that_only_may_be_splits_divides_nothing(
    check, tmp_path, kind, column, most, rest, is_warned_of
):
    cells = [most] * 6 + [rest] * 2
    write_parquet(tmp_path / "a.parquet", image=IMAGES[:8], label=PETS, **{column: cells})
    table = lines(f"image,label,{column}", *map("{},{},{}".format, PICS, PETS, cells))
    found = check(PICS | {"a.csv": table}, train=f"a.{kind}")
    assert (found["trusted_val"], found["counts"]["test"], repr(column) in found["said"]) == (
        False,
        0,
        is_warned_of,
    )


def test_one_image_in_another_folder_is_found_but_not_among_the_test_images(check):
    files = {f"train/{n}.png": IMAGES[n] for n in range(15)} | {
        "more/15.jpg": IMAGES[15],
        "test/16.png": picture(),
    }
    table = lines("id,label", *(f"{n},{PETS[n % 2]}" for n in range(17)))
    found = check(files | {"train.csv": table}, "--set=data.max_skipped_share=0.5")
    assert found["images"] == 16 and [x["id"] for x in found["skipped"]] == ["16"]


def test_numbered_classes_are_no_shards(check):
    files = {
        f"d/0000{n % 2}/{n}.{end}": x
        for n in range(8)
        for end, x in (("png", IMAGES[n]), ("json", '{"category": "day"}'))
    }
    assert check(files, train="d")["classes"] == ["00000", "00001"]


def test_splits_of_unknown_names_and_splits_in_paths_are_warned_of(check):
    rows = [f"pics/{n}.png,{PETS[n]},{'cis_train' if n < 6 else 'cis_test'}" for n in range(8)]
    assert "'cis_test'" in check(PICS | {"a.csv": lines("image,label,part", *rows)})["said"]
    files = {f"{'train' if n < 6 else 'test'}/{n}.png": IMAGES[n] for n in range(8)}
    table = lines("image,label", *map(",".join, zip(files, PETS, strict=True)))
    assert "lie in the folders 'test', 'train'" in check(files | {"b.csv": table})["said"]


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{}.png", "{}_mask.png"),
        ("{}.jpg", "{}_mask_1.png"),
        ("{}.png", "seg-{}.png"),
        ("img_{}.png", "mask_{}.png"),
        ("{}/image.png", "{}/mask.png"),
        ("{}.jpg", "{}_lesion_mask.png"),
        ("{}.jpg", "{}.jpg.mask.png"),
        ("images/{}.png", "masks/{}.png"),
    ],
)
def test_masks_are_passed_over(check, image, mask):
    files = {
        f"d/{PETS[n]}/{name.format(n)}": IMAGES[n + at]
        for n in range(8)
        for at, name in ((0, image), (8, mask))
    }
    found = check(files, train="d")
    assert found["images"] == 8 and "8 files of" in found["said"] and found["passed_over"][0]["count"] == 8


def test_a_class_of_masks_stays_and_an_unknown_kind_of_companion_is_warned_of(check):
    files = {
        f"d/{name}/{n}.png": IMAGES[n + at] for n in range(4) for at, name in ((0, "mask"), (4, "no_mask"))
    }
    assert check(files, train="d")["images"] == 8
    assert (
        check({f"f/p/{name[2:]}": x for name, x in files.items()}, "--set=data.class_level=2", train="f")[
            "images"
        ]
        == 8
    )
    files = {
        f"e/{PETS[n]}/{n}{end}.png": IMAGES[n + at] for n in range(8) for at, end in ((0, ""), (8, "_roi"))
    }
    assert "named after another image" in check(files, train="e")["said"]


@pytest.mark.parametrize(("path", "level"), [("p{0}/{1}/a.png", 2), ("p{0}/visit{0}/{1}/a.png", 3)])
def test_classes_further_down_are_warned_of_and_can_be_read_with_their_patients(check, path, level):
    files = {"d/" + path.format(n // 2, PETS[n % 8]): IMAGES[n] for n in range(16)}
    assert f"data.class_level={level}" in check(files, train="d")["said"]
    assert "class_level" not in check({}, "--set=data.class_level=1", train="d")["said"]
    found = check({}, f"--set=data.class_level={level}", train="d")
    assert found["classes"] == ["cat", "dog"] and found["reading"]["train"]["groups"]


@pytest.mark.parametrize(
    ("line", "column"),
    [
        ("pics/{0}.png {1} {2}", "column2"),
        ("p{0} pics/{0}.png {1} site{2}", "column3"),
        ("{1} pics/{0}.png", None),
    ],
)
def test_a_lists_further_columns_can_be_named(check, line, column):
    files = PICS | {"a.txt": lines(*(line.format(n, PETS[n], n // 4) for n in range(8)))}
    assert are_the_pets(check(files, *["--label-column", column] * bool(column)))


def test_a_list_says_when_it_may_have_more_columns_and_keeps_classes_of_two_words(check):
    def listed(*rests):
        return PICS | {"a.txt": lines(*(f"pics/{n}.png {rests[n % len(rests)]}" for n in range(8)))}

    assert "column2 and column3" in check(listed("0 1", "1 1"), refused=True)
    assert "--label-column column2" in check(listed("cat in", "dog in", "cat out", "dog out"))["said"]
    found = check(listed("red oak", "sugar maple"))
    assert (found["classes"], found["said"]) == (["red oak", "sugar maple"], "")
    assert are_the_pets(check(listed("cat 0", "dog 1 late"), "--label-column=column2"))
    table = lines("image label age", *(f"pics/{n}.png {PETS[n]} 3" for n in range(8)))
    assert are_the_pets(check(PICS | {"a.txt": table}))


@pytest.mark.parametrize("divider", [" ", ",", "\t"])
def test_bare_ids_need_no_header(check, divider):
    files = {f"images/id{n}.png": IMAGES[n] for n in range(8)}
    assert are_the_pets(check(files | {"a.txt": lines(*(f"id{n}{divider}{PETS[n]}" for n in range(8)))}))


@pytest.mark.parametrize("folders", [["part_1", "part_2"], ["images", "more/images"]])
def test_bare_ids_are_found_in_several_folders_with_several_suffixes(check, folders):
    files = {f"{folders[n // 4]}/1.2.{n}.{['png', 'jpg'][n % 2]}": IMAGES[n] for n in range(8)}
    files |= {f"masks/1.2.{n}.png": IMAGES[8 + n] for n in range(8)} | {"twice/1.2.0.png": IMAGES[0]}
    table = lines(
        "image_id,label,note", *(f'1.2.{n},{PETS[n]},"Seen twice.\nDark, but sharp"' for n in range(8))
    )
    assert are_the_pets(check(files | {"a.csv": table}))


def test_a_stray_byte_spoils_no_other_name_and_a_named_encoding_gives_its_line(check):
    rows = [f"pics/{n}.png,{['crème', 'pâté'][n % 2]},".encode() + b"\xe9" * (n == 5) for n in range(8)]
    files = PICS | {"a.csv": b"\n".join([b"image,label,note", *rows])}
    assert check(files)["classes"] == ["crème", "pâté"]
    assert "Line 7 of" in check(files, "--set=data.encoding=utf-8", refused=True)


@pytest.mark.parametrize(
    "cell", ["pics/0.png;pics/1.png", "pics/0.png pics/1.png", "\"['pics/0.png', 'pics/1.png']\""]
)
def test_several_paths_in_a_cell_are_refused(check, cell):
    table = lines("image,label", "pics/2.png,cat", f"{cell},dog")
    assert "A row can have one" in check(PICS | {"a.csv": table}, refused=True)


def test_images_that_a_table_does_not_name_are_counted(check):
    found = check(PICS | {"a.csv": lines("image,label", *(f"pics/{n}.png,{PETS[n]}" for n in range(6)))})
    assert [(x["count"], x["examples"]) for x in found["passed_over"]] == [(2, ["6.png", "7.png"])]


@pytest.mark.parametrize("other", ["cat.", "\uff43\uff41\uff54", "cat\u200b", "Cät", "'cat'", "c_a-t"])
def test_names_that_are_nearly_the_same_are_warned_of(other):
    assert "nearly the same" in next(odd_names(["cat", other]))
    assert list(odd_names(["A+", "A-", "A", "1.5", "15", "-2", "2", "C", "C#"])) == []


def coco(labels, **more):
    annotations = [{"image_id": n, "category_id": x, **more} for n, own in enumerate(labels) for x in own]
    images = [{"id": n, "file_name": name, "location": n} for n, name in enumerate(PICS)]
    categories = [{"id": 7, "name": "cat"}, {"id": 0, "name": "dog"}]
    return json.dumps({"images": images, "categories": categories, "annotations": annotations})


def cvat(labels, kind="tag"):
    marks = ("".join(f'<{kind} label="{"cat" if x else "dog"}"/>' for x in own) for own in labels)
    images = (f'<image name="{n}.png">{mark}</image>' for n, mark in enumerate(marks))
    return f"<annotations>{''.join(images)}</annotations>"


def fiftyone(labels, wrap=lambda x: x):
    labels = {f"pics/{n}": [wrap(int(not x)) for x in own] for n, own in enumerate(labels)}
    return json.dumps({"classes": ["cat", "dog"], "labels": labels})


def boxes(labels):
    rows = (f"pics/{n}.png,{'cat' if x else 'dog'},0,9" for n, own in enumerate(labels) for x in own)
    return lines("filename,class,xmin,xmax", *rows)


TOOLS = [
    ("a.json", coco),
    ("a.json", lambda labels: coco(labels, bbox=[0, 0, 1, 1])),
    ("a.xml", cvat),
    ("a.xml", lambda labels: cvat(labels, "polygon")),
    ("a.json", fiftyone),
    ("a.json", lambda labels: fiftyone(labels, float)),
    ("a.json", lambda labels: fiftyone(labels, str)),
    ("a.json", lambda labels: fiftyone(labels, lambda x: {"label": x, "confidence": 0.9})),
    ("a.csv", boxes),
]


@pytest.mark.parametrize(("name", "write"), TOOLS)
def test_a_tools_export_gives_each_image_one_class_and_never_a_vote_among_its_things(check, name, write):
    assert are_the_pets(check(PICS | {name: write([[7], [0]] * 4)}))
    found = check({name: write([[7], [0]] * 3 + [[7, 7, 0], [0, 0]])})
    assert found["images"] == 7 and "1 images hold several classes" in found["said"]


def test_a_camera_traps_location_can_be_the_group(check):
    found = check(PICS | {"a.json": coco([[7], [0]] * 4)}, "--group-column=location")
    assert found["reading"]["train"]["group_column"] == "location"
    assert "CVAT for images" in check({"a.xml": "<annotation><filename/></annotation>"}, refused=True)


def test_a_taxonomy_is_an_answer_like_any_other(check):
    def export(*names):
        def results(n):
            values = {"species": {"taxonomy": [["pet", PETS[n]]]}, "choice": {"choices": ["sharp"]}}
            return [{"from_name": x, "type": next(iter(values[x])), "value": values[x]} for x in names]

        tasks = [{"data": {"image": x}, "annotations": [{"result": results(n)}]} for n, x in enumerate(PICS)]
        return PICS | {"a.json": json.dumps(tasks)}

    assert check(export("species"))["classes"] == ["pet/cat", "pet/dog"]
    tasks = json.loads(export("species")["a.json"])
    tasks[0]["annotations"][0]["result"][0]["value"]["taxonomy"] += [["pet"]]
    tasks[1]["annotations"][0]["result"] += tasks[0]["annotations"][0]["result"]
    assert check({"a.json": json.dumps(tasks)})["images"] == 7
    flat = [
        {"image": x, "annotation_id": 1, "choice": y, "kind": [{"taxonomy": [["a"]]}]}
        for x, y in zip(PICS, PETS, strict=True)
    ]
    assert "those to 'kind'" in check({"a.json": json.dumps(flat)})["said"]
    assert "species and choice" in check(export("species", "choice"), refused=True)
    assert check(export("species", "choice"), "--label-column=species")["classes"] == ["pet/cat", "pet/dog"]


@pytest.mark.parametrize("writer", [pa.ipc.new_stream, pa.ipc.new_file])
def test_a_dataset_that_hugging_face_saved_to_disk(check, writer):
    files, names = {"d/dataset_dict.json": "{}"}, {"info": {"features": {"label": {"names": ["cat", "dog"]}}}}
    for name, rows in (
        ("train/data-0", range(6)),
        ("train/cache-1a", range(8, 12)),
        ("test/data-0", range(6, 8)),
    ):
        columns = {
            "image": [{"bytes": IMAGES[n], "path": None} for n in rows],
            "label": [n % 2 for n in rows],
        }
        table = pa.table(columns, metadata={"huggingface": json.dumps(names)})
        with writer(sink := io.BytesIO(), table.schema) as arrow:
            arrow.write_table(table)
        files |= {f"d/{name}.arrow": sink.getvalue(), f"d/{Path(name).parent}/state.json": "{}"}
    found = check(files, train="d")
    assert (found["classes"], found["images"], found["counts"]["test"]) == (["cat", "dog"], 8, 2)


@pytest.mark.parametrize("form", ["files", "webdataset", "parquet"])
@pytest.mark.parametrize("key", ["label", "caption"])
def test_each_output_of_img2dataset(check, tmp_path, form, key):
    for shard in range(2):
        rows, root = (
            range(4 * shard, 4 * shard + 4),
            write_files(tmp_path / "d", {f"0000{shard}_stats.json": "{}"}),
        )
        files = {f"{n}.jpg": IMAGES[n] for n in rows} | {
            f"{n}.json": json.dumps({key: PETS[n]}).encode() for n in rows
        }
        columns = {
            key: [*PETS[:4], "cat"],
            "url": ["u"] * 5,
            "status": ["success"] * 4 + ["failed_to_download"],
        }
        columns |= {"error_message": [""] * 5} | (
            {"jpg": [*IMAGES[rows.start : rows.stop], None]} if form == "parquet" else {}
        )
        write_parquet(root / f"0000{shard}.parquet", **columns)
        if form == "files":
            write_files(root / f"0000{shard}", files)
        elif form == "webdataset":
            with tarfile.open(root / f"0000{shard}.tar", "w") as archive:
                for name in sorted(files):
                    (member := tarfile.TarInfo(name)).size = len(files[name])
                    archive.addfile(member, io.BytesIO(files[name]))
    if key == "caption":
        assert all(word in check({}, train="d", refused=True) for word in ("caption", "--label-column"))
    found = check({}, *["--label-column=caption"] * (key == "caption"), train="d")
    assert (found["classes"], found["images"]) == (["cat", "dog"], 8)


def workbook(sheets, hidden=()):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


LABELS = [["Photo", "label"], *zip(PICS, PETS, strict=True)]


@pytest.mark.parametrize(
    ("other", "is_hidden"),
    [
        ([["File"], ["Pets, 2024"]], False),
        ([["id", "label"], [0, "cat"], [1, "dog"]], False),
        ([["image", "label"], *zip(PICS, ["old1", "old2"] * 4, strict=True)], True),
    ],
)
def test_the_visible_sheet_that_names_images_is_read(check, other, is_hidden):
    files = PICS | {"a.xlsx": workbook({"Other": other, "Labels": LABELS}, ["Other"] * is_hidden)}
    assert check(files)["classes"] == ["cat", "dog"]
    if is_hidden:
        assert check({}, "--set=data.sheet=Other", train="a.xlsx")["classes"] == ["old1", "old2"]


def refusal_under_a_cap(path):
    """With 3 GB of memory and a minute."""
    command = [Path(sys.executable).with_name("coteach"), "check", "--train", path]
    capped = ["bash", "-c", 'ulimit -d 3000000; exec "$@"', "-", *command]
    result = subprocess.run(capped, capture_output=True, text=True, timeout=60)
    assert result.returncode == 2 and "Traceback" not in result.stderr
    return result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="macOS has no cap on memory")
@pytest.mark.parametrize("fault", ["a distant cell", "a huge cell"])
def test_a_workbook_that_would_fill_the_memory_is_refused(tmp_path, fault):
    source = zipfile.ZipFile(io.BytesIO(workbook({"Labels": LABELS})))
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book:
        for name in source.namelist():
            start, end, rest = source.read(name).partition(b"</sheetData>")
            with book.open(name, "w") as part:
                part.write(start)
                if end:
                    row, column = (1_000_000, "XFD") if fault == "a distant cell" else (20, "A")
                    part.write(f'<row r="{row}"><c r="{column}{row}" t="inlineStr"><is><t>x'.encode())
                    part.writelines([b"x" * 10**6] * (800 if fault == "a huge cell" else 0))
                    part.write(b"</t></is></c></row>")
                part.write(end + rest)
    assert "The sheet 'Labels' of" in refusal_under_a_cap(tmp_path / "a.xlsx")


def test_a_file_of_many_gigabytes_is_not_read(check, tmp_path):
    (member := tarfile.TarInfo("0.jpg")).size = 6 << 30
    with (tmp_path / "a.tar").open("wb") as file:
        file.write(member.tobuf())
        file.truncate(member.size + 20 * tarfile.BLOCKSIZE)
    assert "larger than the limit of 1 GB" in refusal_under_a_cap(tmp_path / "a.tar")
    (tmp_path / "a.tar").replace(
        write_files(tmp_path / "d", {f"{PETS[n]}/{n}.png": IMAGES[n] for n in range(8)}) / "cat/9.png"
    )
    assert "limit of 1 GB" in check({}, "--set=data.max_skipped_share=0.5", train="d")["skipped"][0]["reason"]


@pytest.mark.parametrize(("of_train", "of_val"), [(4000, 60_000), (60_000, 1000)])
def test_a_trusted_split_of_another_depth_is_warned_of(check, tmp_path, of_train, of_val):
    def scans(split, white):
        pixels = (
            np.random.default_rng(white + n).integers(white, size=(12, 12), dtype=np.uint16) for n in range(8)
        )
        return {f"{split}/{PETS[n]}/{n}.png": as_png(x) for n, x in enumerate(pixels)}

    def as_png(pixels):
        Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
        return file.getvalue()

    files, val = scans("t", of_train) | scans("v", of_val), f"--val={tmp_path / 'v'}"
    assert "does not suit val" in check(files, val, train="t")["said"]
    assert check({}, val, "--set=data.grey_range=[0,65535]", train="t")["said"] == ""


def test_names_with_line_breaks_come_back_from_the_cleaned_dataset(check, coteach, tmp_path):
    classes = ["big\ndog", "cat"]
    write_files(tmp_path, {f"d/{classes[n % 2]}/a\n{n}.png": IMAGES[n] for n in range(16)})
    coteach("audit", "--train", tmp_path / "d", "--preset=quick", "--out", tmp_path / "audit")
    coteach("clean", tmp_path / "audit", "--output", tmp_path / "cleaned.csv")
    found = check({}, train="cleaned.csv")
    assert (found["classes"], found["images"]) == (classes, 16)
