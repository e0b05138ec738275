"""`coteach audit`, and the default backbone."""

import hashlib
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import threading
from contextlib import nullcontext
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import timm

from coteach.auditing import features
from coteach.core.errors import InputError
from coteach.core.terminal import Terminal
from coteach.data.classes import join_classes
from coteach.data.dataset import open_dataset
from coteach.data.image_table import ImageTable
from coteach.data.packs import packs_of
from coteach.networks.hub import REVISIONS
from coteach.runs.folder import RECORD_FILE
from coteach.runs.record import RunRecord
from orchestrator.config.identity import identity, shaping
from orchestrator.config.loading import load_config
from orchestrator.config.schema import Command
from orchestrator.config.trials import searched_encoders
from orchestrator.run_lookup import _as_it_began, find_run, record_of
from tests.photographs import CLASSES, PATCHES, photograph, save_encoder, write_photographs
from tests.support import REPOSITORY, encode, prepare_paths, write_files


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_photographs(tmp_path_factory.mktemp("data") / "insects")


@pytest.fixture
def audit(coteach, photos, tmp_path):
    def run(*more, splits=("val", "test"), train=photos / "train.csv", out=tmp_path / "audit", status=0):
        paths = [word for split in splits for word in (f"--{split}", photos / split)]
        cache = f"--set=data.cache={tmp_path / 'cache'}"
        return coteach("audit", "--train", train, *paths, "--out", out, cache, *more, status=status)

    return run


def names(ids):
    return sorted(id.removeprefix("photos/").removesuffix(".jpg") for id in ids)


def test_it_finds_everything_that_is_wrong(audit, tmp_path, visit, coteach):
    assert "Features: 174 images" in audit(*PATCHES).output
    out = tmp_path / "audit"
    issues, skipped = pd.read_csv(out / "label_issues.csv", index_col="id"), pd.read_csv(out / "skipped.csv")
    junk = names(f"junk-{n}" for n in range(12))
    assert names(issues.index[issues.is_outlier]) == names(skipped.id[skipped.kind == "outlier"]) == junk
    assert names(skipped.id[skipped.kind == "duplicate"]) == ["leak-test", "leak-val"] and len(issues) == 136
    copies = issues.duplicate_of.dropna().sort_index()
    assert names(copies.index) == ["conflict-3", "copy-0", "copy-1", "copy-2"]
    assert copies.tolist() == [f"photos/right-{n}.jpg" for n in (3, 0, 1, 2)]
    wrong = names(["conflict-3", *(f"wrong-{n}" for n in range(7, 120, 8))])
    assert names(issues.index[issues.flagged & ~issues.is_outlier]) == wrong
    summary = json.loads((out / "summary.json").read_bytes())
    assert [summary[key] for key in ("outliers", "copies", "leaks", "test_accuracy")] == [12, 4, 2, 1]

    (out / "report.html").unlink()
    coteach("report", out)
    page = visit(out / "report.html")
    assert page.locator(".cards:not(#gallery) img").count() == 12 and page.locator(".group").count() == 4 + 2
    assert "conflict-3" in page.locator(".group.conflict").text_content()


def test_other_labels_and_a_run_reuse_the_features(audit, photos, tmp_path):
    audit(*PATCHES)
    fix = write_files(tmp_path, {"fix.csv": "id,label\nphotos/junk-0.jpg,bee"}) / "fix.csv"
    output = audit(*PATCHES, "--corrections", fix).output
    row = pd.read_csv(tmp_path / "audit/label_issues.csv", index_col="id").loc["photos/junk-0.jpg"]
    assert "Features" not in output and (row.given_label, row.reviewed, row.is_outlier) == (
        "bee",
        True,
        False,
    )


def test_an_interrupted_feature_pass_continues(audit, monkeypatch):
    done, encode_rows = [], features.encode_rows

    def interrupting(*arguments, **options):
        if len(done) == 2:
            raise KeyboardInterrupt
        done.append(len((found := encode_rows(*arguments, **options))[0]))
        return found

    with monkeypatch.context() as patch:
        patch.setattr(features, "encode_rows", interrupting)
        audit(*PATCHES, status=130)
    assert 0 < int(re.findall(r"Features: (\d+) images", audit(*PATCHES).output)[0]) <= 174 - sum(done)


@pytest.mark.parametrize("precisions", [["8 bits"], ["8 bits", "16 bits"]])
def test_a_datasets_features_have_one_precision(audit, monkeypatch, tmp_path, precisions):
    encode_rows, turns = features.encode_rows, itertools.cycle(precisions)

    def as_on_several_machines(spec, data, fingerprint, is_fast, *arguments):
        found = encode_rows(spec, data, fingerprint, False, *arguments)
        return (found[0], next(turns)) if is_fast else found

    monkeypatch.setattr(features, "encode_rows", as_on_several_machines)
    assert audit(*PATCHES).output.count("Features: 174 images") == len(precisions)
    for entry in (tmp_path / "cache").glob("features-*"):
        assert len({pack.split("/")[1] for pack in packs_of(entry)}) == 1


def test_a_teacher_that_was_asked_for_is_not_left_out_in_silence(coteach, photos):
    command = "run", "--train", photos / "train.csv", "--preset=smoke", "--set=teacher.enabled=true"
    assert "teacher.enabled=true needs pretrained weights" in coteach(*command, status=2).stderr


@pytest.mark.parametrize(("images", "workers"), [(50_000, 8), (1_000_000, 64), (210_000, 8)])
def test_every_gpu_gets_the_same_number_of_tasks(images, workers):
    assert -(-images // features.images_per_task(images, workers, on_gpus=True)) % workers == 0


def test_no_group_of_copies_straddles_the_hold_out_and_each_keeps_its_row(audit, tmp_path):
    files = {
        f"{n % 3}/{n}-{kind}.{kind}": encode(photograph(n % 3, n), format, quality=90)
        for n in range(60)
        for kind, format in {"png": "PNG", "bmp": "BMP", "jpg": "JPEG"}.items()
    }
    audit(*PATCHES, splits=(), train=write_files(tmp_path / "thrice", files))
    issues = pd.read_csv(tmp_path / "audit/label_issues.csv")
    assert (len(issues), issues.duplicate_of.count()) == (180, 120)
    data = ImageTable.read(tmp_path / "audit/targets/images.arrow")
    train, val = ({id.split("-")[0] for id in data.of(x).ids_N.to_pylist()} for x in ("train", "val"))
    assert not train & val and 2 <= len(val) <= 12
    assert all(len(data.of("train").fold_rows(fold, 4)) % 3 == 0 for fold in range(4))


def test_it_writes_to_s3(audit, on_s3):
    audit(*PATCHES, out=on_s3 / "audit")
    assert json.loads((on_s3 / "audit/summary.json").read_bytes())["outliers"] == 12


def test_it_overwrites_nothing_but_an_audit(audit, tmp_path):
    for name, message in {
        "report.html": "would overwrite your report.html",
        "run.json": "holds a run",
    }.items():
        assert message in audit(*PATCHES, out=write_files(tmp_path / name, {name: "mine"}), status=2).stderr


def test_without_the_weights_it_stops_and_names_the_ways_out(audit, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert "Cannot fetch facebook/dinov2-small" in audit(status=2).stderr
    audit("--no-pretrained")
    summary = json.loads((tmp_path / "audit/summary.json").read_bytes())
    assert summary["backbone"] is None and summary["flagged"] >= 16 and summary["leaks"] == 2


@pytest.fixture
def hub(tmp_path):
    """Refuses once, then serves models with random weights. Gives its address, and what was fetched."""
    save_encoder(tmp_path / "facebook")
    write_files(tmp_path / "timm", {"config.json": "{}"})
    safetensors.torch.save_file(
        timm.create_model("resnet18").state_dict(), tmp_path / "timm/model.safetensors"
    )
    fetched, refusals = [], [503]

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            if refusals:
                return self.send_error(refusals.pop())
            content = (tmp_path / self.path.split("/")[1] / self.path.rpartition("/")[2]).read_bytes()
            self.send_response(200)
            headers = {"X-Repo-Commit": self.path.split("/")[-2], "ETag": hashlib.sha256(content).hexdigest()}
            for header in (headers | {"Content-Length": len(content)}).items():
                self.send_header(*header)
            self.end_headers()
            fetched.append(self.path)
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", fetched
        server.shutdown()


def test_photographs_get_the_default_encoder_which_is_fetched_once(hub, photos, tmp_path):
    (address, fetched), outputs = hub, []
    script = (
        "import sys, orchestrator.cli as c; c.app(standalone_mode=False); print('loaded', sorted({'ray', "
    )
    script += "'mlflow', 'torch'} & sys.modules.keys()))"
    env = os.environ | {"HF_ENDPOINT": address, "HOME": str(tmp_path), "HF_HOME": str(tmp_path / "hf")}
    for _ in range(2):
        fetched.clear()
        command = [sys.executable, "-c", script, "audit", "--train", photos / "train.csv"]
        outputs.append(subprocess.check_output(command, env=env, text=True, cwd=REPOSITORY))
    assert "get the pretrained facebook/dinov2-small, frozen" in outputs[0]
    assert f"Downloading facebook/dinov2-small (0 MB) from {address}" in outputs[0]
    assert "Features: 138 images through timm/resnet18.a1_in1k" in outputs[0]
    assert outputs[0].endswith("loaded ['torch']\n") and outputs[1].endswith("loaded []\n") and not fetched
    (config,) = tmp_path.glob("coteach/audits/insects-*/config.yaml")
    assert load_config(config).backbone.revision == REVISIONS["facebook/dinov2-small"]
    assert load_config(config, [("backbone.name", "facebook/dinov2-base")]).backbone.revision is None


@pytest.mark.parametrize(
    ("settings", "frozen"),
    [
        ({}, True),
        ({"resources.gpus_per_worker": 1}, True),
        ({"backbone.frozen": False}, False),
        *(
            ({key: value}, None)
            for key, value in {"preset": "quick", "backbone": "small_cnn", "format": 2}.items()
        ),
        ({"backbone.pretrained": False}, None),
    ],
)
def test_only_a_command_that_names_nothing_has_a_config_for_photographs(settings, frozen):
    config = load_config(None, ({"data.train": "images", "resources.gpus_per_worker": 0} | settings).items())
    assert not config.backbone.is_pretrained
    wanted = config.changed({"seed": 3}).command.for_photographs
    assert (wanted and wanted.backbone.frozen) is frozen
    if wanted:
        assert wanted.has_teacher and wanted.seed == 3 and (wanted.training.optimiser == "adamw") == frozen


@pytest.mark.parametrize("beginning", ["an earlier release", "no weights", "a named preset"])
def test_a_run_that_began_without_the_encoder_goes_on_without_it(beginning, tmp_path):
    files = {f"{n % 3}/{n}.png": encode(photograph(n % 3, n, (96, 40))) for n in range(30)}
    settings = {
        "data.train": write_files(tmp_path / "wide", files),
        "data.cache": tmp_path,
        "out": tmp_path / "run",
    }
    config = load_config(None, settings.items(), "quick")
    is_earlier = beginning == "an earlier release"
    began = load_config(None, (settings | {"format": 2}).items(), "quick") if is_earlier else config
    record = record_of(find_run(began.with_command(Command()), Terminal())[0])
    record.config_format, record.notes = (
        2 if is_earlier else 3,
        {"backbone": ""} if beginning == "no weights" else {},
    )
    record.save(tmp_path / "run" / RECORD_FILE)

    other = config.changed({"backbone": {"name": "tests.factories:patches", "frozen": True}})
    inputs, _ = find_run(config.with_command(replace(config.command, for_photographs=other)), Terminal())
    assert (identity(record_of(inputs)) == identity(record)) == (beginning != "a named preset")
    assert inputs.prepared.manifest.fit == ("crop" if is_earlier else "squash")


def test_small_or_grey_images_get_an_encoder_unless_they_are_tiny(tmp_path):
    for mode, side, are_photographs in (
        ("L", 48, False),
        ("RGB", 12, False),
        ("L", 64, True),
        ("RGB", 28, False),
        ("RGB", 32, True),
    ):
        files = {
            f"{n % 2}/{n}.png": encode(np.asarray(photograph(0, n, (side, side)).convert(mode)))
            for n in range(6)
        }
        data = load_config(
            None, [("data.train", write_files(tmp_path / f"{mode}{side}", files))], "quick"
        ).data
        sides = open_dataset(data, Terminal()).sides
        assert (sides.suit_an_encoder, sides.are_photographs) == (side > 12, are_photographs)


def test_a_command_that_names_a_newer_setting_does_not_mean_an_earlier_releases_run(photos, tmp_path):
    settings = {"data.train": photos / "train.csv", "data.cache": tmp_path, "out": tmp_path / "run"}
    settings |= {"backbone": {"name": "tests.factories:patches", "frozen": True}}
    began = load_config(None, (settings | {"format": 2}).items(), "quick")
    record = record_of(find_run(began, Terminal())[0])
    record.model_copy(update={"given": None, "config_format": 2}).save(tmp_path / "run" / RECORD_FILE)
    for more, has_teacher in ({}, False), ({"teacher.enabled": True}, True):
        config = load_config(None, (settings | more).items(), "quick")
        assert find_run(config, Terminal())[0].config.has_teacher == has_teacher


def test_the_datas_fingerprint_does_not_depend_on_the_size(photos, tmp_path):
    small, large = (
        prepare_paths(tmp_path, size, train=photos / "val", val=photos / "test") for size in (8, 16)
    )
    swapped = prepare_paths(tmp_path, 8, train=photos / "test", val=photos / "val")
    assert small.content_fingerprint == large.content_fingerprint != swapped.content_fingerprint


def test_a_users_file_that_hides_a_package_is_named(tmp_path):
    (tmp_path / "cluster.py").touch()
    env = os.environ | {"PYTHONPATH": str(REPOSITORY)}
    for words in ["-m", "orchestrator.pipeline"], ["-c", "import coteach; coteach.run()"]:
        result = subprocess.run(
            [sys.executable, *words], cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert result.returncode and "cluster.py hides coteach's own package" in result.stderr


def test_the_frames_of_a_scene_are_judged_and_held_out_together_and_all_stay(coteach, tmp_path):
    files = {
        f"{CLASSES[(scene + (scene % 7 == 0)) % 3]}/{scene}-{frame}.png": encode(frame_of(scene, frame))
        for scene in range(60)
        for frame in range(4)
    }
    data, out = write_files(tmp_path / "video", files), tmp_path / "audit"
    said = coteach(
        "audit", "--train", data, "--preset=quick", "--out", out, f"--set=data.cache={tmp_path}"
    ).output
    issues = pd.read_csv(out / "label_issues.csv")
    scenes = issues.id.str.extract(r"(\d+)-")[0].astype(int)
    assert issues.flagged.tolist() == (scenes % 7 == 0).tolist() and issues.duplicate_of.isna().all()
    assert issues.groupby(scenes).scene.nunique().max() == 1 and "Independent scenes: about 60." in said
    inspected = ImageTable.read(out / "targets/images.arrow")
    train, val = (
        {id.split("/")[1].split("-")[0] for id in inspected.of(x).ids_N.to_pylist()} for x in ("train", "val")
    )
    assert val and not train & val
    coteach("clean", out, "--output", tmp_path / "cleaned.csv")
    assert len(pd.read_csv(tmp_path / "cleaned.csv")) == 240


def frame_of(scene, frame):
    """Something bright has moved."""
    pixels = np.array(photograph(scene % 3, scene))
    pixels[20:26, 14 + 8 * frame : 20 + 8 * frame] = 255
    return pixels


def test_a_class_that_only_val_has_is_learnt_and_a_wrong_trusted_label_is_named(audit, photos, tmp_path):
    for name in "val", "test":
        shutil.copytree(photos / name, tmp_path / name)
    more = {f"{('val', 'test')[n % 2]}/fly/{n}.png": encode(photograph(7, 500 + n)) for n in range(8)}
    write_files(tmp_path, more | {"val/ant/slip.png": encode(photograph(1, 600))})
    said = audit(*PATCHES, "--val", tmp_path / "val", "--test", tmp_path / "test", splits=()).output
    summary = json.loads((tmp_path / "audit/summary.json").read_bytes())
    assert "Only the val data has images of 'fly'" in said and summary["test_accuracy"] == 1
    assert "Trusted labels that look wrong: ant/slip.png." in summary["warnings"][-1]
    inspected = ImageTable.read(tmp_path / "audit/targets/images.arrow")
    assert [(inspected.of(name).labels_N == 3).sum() for name in ("train", "val")] == [2, 2]


@pytest.mark.parametrize(
    ("name", "is_class"),
    [
        ("Cat", False),
        ("cats", False),
        ("cta", False),
        ("type_01", False),
        ("car", True),
        ("type 2", True),
        ("wild cat", True),
    ],
)
def test_a_name_that_only_val_has_is_a_class_unless_it_looks_misspelt(name, is_class):
    known = ["cat", "dog", "type 1"]
    with nullcontext() if is_class else pytest.raises(InputError, match="Spell them alike"):
        assert name in join_classes({"train": known, "val": [*known, name]}, ())


@pytest.mark.parametrize(
    ("settings", "trains"),
    [
        ({}, True),
        ({"views.encoder": None}, False),
        ({"augmentation.zoom": 0}, True),
        ({"teacher.enabled": False}, False),
        ({"stage_one.space.encoder.image_size": [112]}, False),
        ({"backbone.frozen": False}, False),
    ],
)
@pytest.mark.parametrize(("gpus", "largest"), [(0, 128), (1, 224)])
def test_the_default_sweeps_fine_tune_pinned_encoders_beside_the_frozen_one(settings, trains, gpus, largest):
    config = load_config(
        None, ({"data.train": "images", "resources.gpus_per_worker": gpus} | settings).items()
    )
    wanted = config.command.for_photographs
    assert wanted.withholds_labels == trains
    if trains:
        assert ("augmentation.zoom" in wanted.stage_one.space.further) != ("augmentation.zoom" in settings)
        main, *trained = searched_encoders(wanted)
        assert main.frozen and all(x.is_fine_tuned and x.revision for x in trained)
        assert len({x.name for x in trained}) > 1 and max(x.image_size for x in trained) == largest


@pytest.mark.parametrize("gpus", [0, 1])
def test_a_run_that_began_before_encoders_were_searched_goes_on_as_it_began(gpus):
    settings = {"data.train": "images", "resources.gpus_per_worker": gpus}
    began = load_config(None, (settings | {"format": 3, "backbone": "facebook/dinov2-small"}).items())
    record = RunRecord(settings=began.by_key(), config_format=3)
    config = load_config(None, settings.items())
    continued = _as_it_began(config, config.command.for_photographs, record, are_photographs=True)
    assert shaping(continued.by_key()) == shaping(began.by_key())
    assert not (continued.chooses_views or continued.withholds_labels or continued.stage_one.space.further)
