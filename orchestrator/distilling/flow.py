"""From the command to the registered student, with its size and its speed."""

import statistics
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from coteach.auditing import locations
from coteach.core.errors import InputError
from coteach.core.mlflow_uris import store_uri
from coteach.core.places import place_of
from coteach.core.settings import nest, validated
from coteach.core.terminal import Terminal
from coteach.data.cache import drafting
from coteach.data.classes import respell
from coteach.data.prepare import estimate_room
from coteach.data.readers.columns import TableOptions
from coteach.data.readers.layouts import open_split
from coteach.data.readers.splits import open_sources
from coteach.data.sizes import ImageStatistics
from coteach.data.source import NoLabelsError, Source
from coteach.networks.backbones import BUILT_IN
from coteach.networks.choosing import choose_encoder
from coteach.networks.hub import DEFAULT_STUDENT, REVISIONS
from coteach.networks.random_pictures import random_pictures
from coteach.networks.specs import EncoderSettings
from coteach.serving.exporting import as_onnx
from coteach.serving.inputs import open_images
from coteach.serving.mlflow_store import client_settings, connect, existing_store
from coteach.serving.model import Model
from coteach.serving.package import Package, open_package
from orchestrator.config.loading import parse_assignment
from orchestrator.config.schema import Config
from orchestrator.distilling.lessons import prepare_lessons
from orchestrator.distilling.registering import register_student, saved_package
from orchestrator.distilling.student import train_student
from orchestrator.tracking import registry
from orchestrator.tracking.tracker import Tracker

# They hold 0.8 million of MobileNetV3's 4.2 million weights.
DEFAULT_STAGES = 4
SMALL_SIDE, LARGE_SIDE = 96, 160
TIMINGS = 15


@dataclass(frozen=True)
class Request:
    """The command's arguments."""

    model_uri: str
    train: str
    unlabelled: Sequence[str] | None = None
    val: str | None = None
    test: str | None = None
    name: str | None = None
    backbone: str | None = None
    image_size: int | None = None
    epochs: int = 30
    tracking_uri: str | None = None
    assignments: Sequence[str] | None = None


def distil_model(request: Request, terminal: Terminal) -> None:
    uri = store_uri(request.tracking_uri)
    parent_uri = _with_its_number(request.model_uri, uri)
    config = _config_of(request, parent_uri)
    package, sources = open_package(parent_uri, uri), _sources_of(request, config, terminal)
    sides, cache = ImageStatistics.measure(dict(sources)["train"]), locations.cache_folder(config)
    side = request.image_size or (SMALL_SIDE if sides.typical <= SMALL_SIDE else LARGE_SIDE)
    name = request.backbone or DEFAULT_STUDENT
    settings = {
        "name": name,
        "revision": REVISIONS.get(name),
        "pretrained": name not in BUILT_IN,
        "image_size": side,
    }
    encoder = choose_encoder(validated(EncoderSettings, [settings]), config.data, sides, cache, terminal.say)
    terminal.say(estimate_room(sum(len(source) for _, source in sources), side, cache))

    with client_settings(uri), drafting(cache, f"distil-{uuid.uuid4().hex}") as folder:
        tracker = Tracker(connect(uri, str(config.name), config.experiment), terminal.warn)
        parent = Model(package)
        lessons = prepare_lessons(parent, sources, side, folder, terminal)
        stages = None if request.backbone else DEFAULT_STAGES
        student = train_student(
            lessons, encoder, stages, request.epochs, parent.device.type == "cuda", terminal
        )
        small = saved_package(student, lessons, folder / "model")
        size, latency, of_parent = len(as_onnx(small)[0]), _latency_ms(small), _latency_ms(package)
        lineage = {
            registry.PARENT_MODEL: parent_uri,
            registry.ENCODERS: f"{name}@{side}" + f", {stages} stages" * bool(stages),
            registry.ONNX_BYTES: str(size),
            registry.LATENCY: f"{latency:.2f}",
            registry.PARENT_LATENCY: f"{of_parent:.2f}",
        }
        terminal.say(
            f"The student is {size / 1e6:.1f} MB as ONNX. "
            f"On one thread it takes {latency:.1f} ms for an image, "
            f"and the model {of_parent:.1f} ms."
        )
        register_student(tracker, student, lessons, dict(sources), folder / "model", lineage, terminal)


def _with_its_number(model_uri: str, uri: str) -> str:
    """An alias may move, so a student names its parent's version."""
    name, _, alias = model_uri.removeprefix("models:/").partition("@")
    if not (model_uri.startswith("models:/") and alias):
        return model_uri
    with existing_store(uri) as client:
        return f"models:/{name}/{client.get_model_version_by_alias(name, alias).version}"


def _config_of(request: Request, parent_uri: str) -> Config:
    if not (request.name or parent_uri.startswith("models:/")):
        raise InputError(f"{parent_uri} is no registered model, so give the student a --name.")
    assignments = list(map(parse_assignment, request.assignments or ()))
    if others := [key for key, _ in assignments if key.partition(".")[0] not in ("data", "experiment")]:
        raise InputError(f"{others[0]} has no effect on distilling. It takes data.* and experiment.")
    name = request.name or f"{parent_uri.removeprefix('models:/').partition('/')[0][:58]}-small"
    data = {"train": request.train, "val": request.val, "test": request.test}
    return validated(Config, [{"name": name, "data": data}, *(nest(*pair) for pair in assignments)])


def _sources_of(request: Request, config: Config, terminal: Terminal) -> list[tuple[str, Source]]:
    """With their splits. Test comes first and train last."""
    data = config.data
    try:
        found = {str(split): x for split, x in open_sources(data, terminal.say, terminal.warn).items()}
    except NoLabelsError:
        scored = {"val": data.val, "test": data.test}
        options = TableOptions(
            data.image_column, trusted=True, trusted_label_column=data.trusted_label_column
        )
        found = {"train": open_images([str(data.train)], data.image_column, data.image_root)}
        found |= {split: open_split(place_of(path), options) for split, path in scored.items() if path}
    found = respell(found, terminal.warn)
    further = [("train", open_images([path], data.image_column)) for path in request.unlabelled or ()]
    return [*((x, found[x]) for x in ("test", "val") if x in found), *further, ("train", found["train"])]


def _latency_ms(package: Package) -> float:
    """For one image at a time, by PyTorch on one thread of the CPU."""
    model, threads, seconds = Model(package, "cpu"), torch.get_num_threads(), []
    pixels_BHWC = random_pictures(model.image_size, 2)[:1]
    torch.set_num_threads(1)
    for _ in range(TIMINGS):
        started = time.perf_counter()
        model.probabilities(pixels_BHWC)
        seconds.append(time.perf_counter() - started)
    torch.set_num_threads(threads)
    return 1000 * statistics.median(seconds)
