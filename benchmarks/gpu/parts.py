"""The parts, in the order of running. A rehearsal does the same on a CPU, with less of everything."""

import csv
import importlib.util
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import yaml

from benchmarks.accuracy.datasets import write_cifar_subset
from benchmarks.gpu.figures import Figure, Figures
from benchmarks.gpu.photos import measure_photos, untrained_encoder
from benchmarks.gpu.setting import REPOSITORY, MissingError, Setting
from benchmarks.relabel_gap import measure_gap
from benchmarks.speed import GPU_PLAN, Bench, Plan
from coteach.core.settings import merge
from coteach.data.readers.demo import demo_sources
from coteach.data.source import read_content
from coteach.runs.ledger import Ledger
from coteach.runs.steps import STAGE_ONE
from coteach.runs.summary import AuditSummary, Summary
from search_spaces.presets import ADJUSTMENTS

GPU_TESTS = (
    "tests/trainables/test_fast_step.py",
    "tests/trainables/test_loop.py",
    "tests/trainables/test_warm_noise.py",
    "tests/coteach/quality/test_teacher.py::test_blocks_passes_and_pytorch_change_only_the_rounding",
    "tests/coteach/serving/test_predicting.py::test_a_gpu_is_used_and_answers_as_the_cpu_does",
)
SHORTENED = (
    *("--set=stage_one={trials: 1, epochs: 2}", "--set=stage_two={trials: 1, epochs: 1}"),
    *("--set=relabel={rounds: 1, trials: 1, epochs: 1}", "--set=audit.folds=0"),
    "--set=training={batch_size: 16, max_steps_per_epoch: 2}",
)
REHEARSAL_PLAN = Plan(
    "preact_resnet18", 32, compiles=False, batch=8, large_batch=16, images=32, turns=1, tries_variants=True
)


def tests(setting: Setting) -> Figures:
    """The tests that skip without a GPU, and the others of their files."""
    if missing := [name for name in ("pytest", "hypothesis") if not importlib.util.find_spec(name)]:
        raise MissingError(f"It needs {' and '.join(missing)}.")
    report = setting.folder / "tests.xml"
    report.unlink(missing_ok=True)
    options = ["-o", "addopts=--import-mode=importlib", "-p", "no:cacheprovider", f"--junitxml={report}"]
    subprocess.run([sys.executable, "-m", "pytest", *options, *GPU_TESTS], cwd=REPOSITORY)
    cases = list(ElementTree.parse(report).iter("testcase"))
    failed = [case.attrib["name"] for case in cases if {"failure", "error"} & {child.tag for child in case}]
    skipped = sum(case.find("skipped") is not None for case in cases)
    return {
        "passed": Figure(value=len(cases) - len(failed) - skipped, target=(">=", 1)),
        "failed": Figure(value=len(failed), target=("==", 0)),
        "skipped": Figure(value=skipped, target=("==", 0)),
        "names_of_the_failed": Figure(value=", ".join(failed)),
    }


def demo(setting: Setting) -> Figures:
    """The demo on Ray Train workers, and its registered model in a process that sees no GPU."""
    summary = Summary.read(setting.run("demo", *SHORTENED * setting.rehearses) / "summary.json")
    test, predictions = demo_sources()["test"], setting.folder / "demo-predictions.csv"
    with tempfile.TemporaryDirectory() as images:
        for sample in test:
            Path(images, sample.id).write_bytes(read_content(sample.content))
        setting.coteach(
            "predict", summary.model.uri, images, "--output", predictions, CUDA_VISIBLE_DEVICES=""
        )
    predicted = {row["id"]: row["label"] for row in csv.DictReader(predictions.read_text().splitlines())}
    on_a_cpu = sum(predicted[sample.id] == sample.label for sample in test) / len(test)
    in_the_run = summary.results["final"].test_accuracy or 0
    return {
        "champion": Figure(value=summary.model.champion, target=("==", True)),
        "test_accuracy": Figure(value=in_the_run),
        "its_difference_on_a_cpu": Figure(value=abs(on_a_cpu - in_the_run), target=("<=", 0.01)),
    }


@contextmanager
def _bench(setting: Setting) -> Iterator[Bench]:
    with tempfile.TemporaryDirectory() as scratch:
        plan = REHEARSAL_PLAN if setting.rehearses else GPU_PLAN
        yield Bench(None, Path(scratch), setting.claim_device(), plan)


def _speed_figures(measured: dict[str, Any], speedup: float | None, prefix: str = "") -> Figures:
    return {
        f"{prefix}speedup": Figure(value=measured["speedup"], target=(">=", speedup) if speedup else None),
        f"{prefix}captured": Figure(value=measured["captured"], target=("==", True)),
        **{
            f"{prefix}{name}": Figure(value=measured[name])
            for name in ("batch", "compiled", "images_a_second", "baseline_images_a_second")
        },
    }


def stage_one_speed(setting: Setting) -> Figures:
    with _bench(setting) as bench:
        measured = bench.stage_one()
    return (
        _speed_figures(measured, 8)
        | _speed_figures(measured["balanced_batch"], 12, "large_batch.")
        | _speed_figures(measured["not_compiled"], None, "not_compiled.")
    )


def stage_two_speed(setting: Setting) -> Figures:
    with _bench(setting) as bench:
        return _speed_figures(bench.stage_two(), 10)


def training_share(setting: Setting) -> Figures:
    """Of a sweep's wall time."""
    with _bench(setting) as bench:
        measured = (
            bench.sweep(2, 1, [SHORTENED[-1], "--set=resources.runner=train"])
            if setting.rehearses
            else bench.sweep(10, 30)
        )
    return {name: Figure(value=value) for name, value in measured.items()} | {
        "training_share": Figure(value=measured["training_share"], target=(">=", 0.85))
    }


def balanced(setting: Setting) -> Figures:
    """The preset on CIFAR-10N's worst labels, from scratch. Its time includes each turn's start."""
    if not (data := setting.cifar10n):
        raise MissingError("It needs --cifar10n.")
    started = time.monotonic()
    if setting.rehearses:
        write_cifar_subset(data, data := setting.folder / "few", {"train": 100, "val": 40, "test": 40})
    splits = [f"--{split}={data / split}.parquet" for split in ("train", "val", "test")]
    out = setting.run(
        "balanced", *splits, "--preset=balanced", "--name=cifar10n", *SHORTENED * setting.rehearses
    )
    results = Summary.read(out / "summary.json").results
    scores = {step: row.test_accuracy for step, row in results.items() if row.test_accuracy is not None}
    return {
        "test_accuracy": Figure(value=scores.pop("final"), target=(">=", 0.88)),
        "minutes": Figure(
            value=(setting.earlier_seconds + time.monotonic() - started) / 60, target=("<=", 15)
        ),
        **{f"{step}.test_accuracy": Figure(value=score) for step, score in scores.items()},
    }


def photos(setting: Setting) -> Figures:
    """The speed of features and of fine-tuning. No target is set for them."""
    if not setting.photos:
        raise MissingError("It needs --photos.")
    return {name: Figure(value=value) for name, value in measure_photos(setting, setting.photos).items()}


def relabel_gap(setting: Setting) -> Figures:
    share, _ = measure_gap(setting.claim_device(), 2000 if setting.rehearses else 48_000)
    return {"share_of_an_epoch": Figure(value=share, target=("<=", 0.1))}


def pretrained(setting: Setting) -> Figures:
    """An audit of photographs, and a run that fine-tunes its backbone from its teacher's targets."""
    from coteach.serving.mlflow_store import existing_store
    from orchestrator.tracking.registry import is_reproduced

    if not (setting.photos and importlib.util.find_spec("transformers")):
        raise MissingError("It needs --photos, and transformers.")
    encoder = setting.encoder or untrained_encoder(setting.folder / "encoder", is_tiny=setting.rehearses)
    options = [f"--train={setting.photos}", f"--backbone={encoder}"]
    options += ["--set=data.images_per_class=12"] * setting.rehearses
    audit = setting.folder / "audit"
    if not (audit / "summary.json").exists():
        cache = f"--set=data.cache={setting.folder}/prepared"
        setting.coteach("audit", *options, cache, "--out", audit, has_store=False)
    short = [*SHORTENED, "--set=baseline.trials=1"] * setting.rehearses
    summary = Summary.read(setting.run("pretrained", *options, "--no-frozen", *short) / "summary.json")
    audited = AuditSummary.read(audit / "summary.json")
    # With no trusted labels it cannot be champion, but it must pass the champion's check.
    with existing_store(summary.model.tracking_uri) as client:
        version = client.get_model_version(summary.model.name, str(summary.model.version))
    return {
        "reproduced": Figure(value=bool(is_reproduced(version)), target=("==", True)),
        "audit_seconds": Figure(value=audited.seconds),
        "feature_seconds": Figure(value=audited.feature_seconds),
        "run_seconds": Figure(value=summary.seconds),
        **{
            f"{step}.val_accuracy": Figure(value=row.val_accuracy or 0)
            for step, row in summary.results.items()
        },
    }


def encoder_search(setting: Setting) -> Figures:
    """The default sweeps for a GPU, with one transformer and one convolutional network as the encoders."""
    if not (setting.photos and importlib.util.find_spec("transformers")):
        raise MissingError("It needs --photos, and transformers.")
    encoder = str(setting.encoder or untrained_encoder(setting.folder / "encoder", is_tiny=setting.rehearses))
    files = (ADJUSTMENTS[name].read_text() for name in ("encoder-search", "encoder-search-on-gpus"))
    config = reduce(merge, map(yaml.safe_load, files))
    config["stage_one"]["space"]["encoder"] = [
        {"name": encoder, "frozen": False},
        {
            "name": "timm/resnet50",
            "pretrained": False,
            "frozen": False,
            "image_size": 32 if setting.rehearses else 128,
        },
    ]
    (file := setting.folder / "encoder-search.yaml").write_text(yaml.safe_dump(config))
    options = [file, f"--train={setting.photos}", f"--backbone={encoder}", "--frozen", "--preset=balanced"]
    options += [
        *SHORTENED,
        "--set=stage_one={trials: 2, further_epochs: 1}",
        "--set=data.images_per_class=12",
    ] * setting.rehearses
    out = setting.run("encoder-search", *options, "--set=baseline.trials=1")
    summary, trials = Summary.read(out / "summary.json"), Ledger(out / "ledger").trials(STAGE_ONE)
    return {
        "failed_trials": Figure(value=sum(record.state == "failed" for record in trials), target=("==", 0)),
        "halved_batches": Figure(value=sum(bool(record.batch_size) for record in trials)),
        "run_seconds": Figure(value=summary.seconds),
        **{f"{step}.val_accuracy": Figure(value=x.val_accuracy or 0) for step, x in summary.results.items()},
    }


PARTS: dict[str, Callable[[Setting], Figures]] = {
    part.__name__: part
    for part in (
        tests,
        demo,
        stage_one_speed,
        stage_two_speed,
        training_share,
        relabel_gap,
        balanced,
        photos,
        pretrained,
        encoder_search,
    )
}
CONTINUED = ("demo", "balanced", "pretrained", "encoder_search")
"""Out of time, these are stopped, and go on in another turn."""
