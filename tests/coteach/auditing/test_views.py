"""Hidden layers come from the usual forward pass, and a teacher of several views exports as it judged."""

import numpy as np
import onnxruntime
import pytest
import safetensors.torch
import timm
import torch

from coteach.auditing.embeddings import open_view
from coteach.auditing.examining import examine
from coteach.auditing.teacher import Features
from coteach.auditing.views import view_encoders
from coteach.data.image_table import AUDITED
from coteach.networks.fitted_members import as_member
from coteach.networks.members import Encoder, Ensemble
from coteach.networks.prediction import all_probabilities
from coteach.quality.blending import View, ViewComponents, blend_of
from coteach.serving.export import FromPixels, export_program
from coteach.serving.packaging import save_model
from orchestrator.config.loading import load_config
from tests.photographs import save_encoder, write_photographs
from tests.runs import without_ray


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_photographs(tmp_path_factory.mktemp("insects"))


def examined(photos, folder, **settings):
    data = {"data.train": photos / "train.csv", "data.val": photos / "val", "data.cache": folder / "cache"}
    config = load_config(None, (data | {"backbone.frozen": True} | settings).items(), "smoke")
    examine(work := without_ray(config, folder / "run"))
    return work


@pytest.mark.parametrize("kind", ["dinov2", "clip", "resnet", "timm"])
def test_the_usual_features_come_first_and_heads_see_only_those(photos, tmp_path, kind):
    if kind == "timm":
        safetensors.torch.save_file(timm.create_model("test_resnet").state_dict(), tmp_path / "w.safetensors")
        backbone = {"backbone.name": "timm/test_resnet", "backbone.weights": tmp_path / "w.safetensors"}
    else:
        save_encoder(tmp_path / "encoder", kind)
        backbone = {"backbone.name": str(tmp_path / "encoder")}
    work = examined(photos, tmp_path, **backbone, **{"data.image_size": 64})
    val, spec = work.table.of("val"), work.encoder.embedding_spec(work.manifest)
    usual, with_layers = (work.data.open(val, input).gather() for input in (spec.id, spec.input))
    assert (
        spec.layers
        and with_layers.shape[1] == sum(spec.widths)
        and spec.crop_size == work.manifest.stored_size
    )
    assert np.array_equal(with_layers[:, : usual.shape[1]], usual) and with_layers.std(0).max() > 0
    plain = Encoder(work.encoder.spec(work.manifest), work.encoder.weights).eval().requires_grad_(False)
    assert usual == pytest.approx(
        plain(torch.from_numpy(work.pixels(val).gather())).numpy(), rel=2e-3, abs=1e-4
    )


def test_a_large_backbone_gives_only_the_layers_that_fit_the_cache(photos, tmp_path):
    save_encoder(tmp_path / "encoder", "resnet")
    encoder = examined(photos, tmp_path, **{"backbone.name": str(tmp_path / "encoder")}).encoder
    assert [len(encoder.as_view(most).layers) for most in (10, 32 + 16, 32 + 32)] == [0, 1, 2]


def test_a_teacher_of_two_encoders_and_the_pixels_answers_alike_in_onnx(coteach, photos, tmp_path):
    save_encoder(tmp_path / "encoder")
    settings = {"backbone.name": str(tmp_path / "encoder"), "backbone.fast_features": False}
    second = {"views.encoder": "tests.factories:maps", "views.image_size": 24}
    work = examined(photos, tmp_path, **settings, **second)
    specs, train, val = view_encoders(work), work.table.of("train"), work.table.of("val")
    assert len(specs) == 4 and "The labels were judged by" in work.folder.record.notes["views"]

    rows = np.arange(len(train))
    views = {name: View(open_view(work.data, train, name), spec.widths) for name, spec in specs.items()}
    components = {name: ViewComponents(view, rows) for name, view in views.items()}
    blend = blend_of(components, dict.fromkeys(reversed(specs), 0.25), 0.25, rows)
    features = Features(work.data, "backbone", "accuracy", blend)
    classifier = features.audit(work.table.of(*AUDITED), {"CPU": 1}).classifier
    expected = classifier.probabilities(features.for_teacher(val))

    ensemble = Ensemble([as_member(classifier, list(specs.values()), blend)]).eval()
    assert all_probabilities(ensemble, work.data, val, torch.device("cpu")) == pytest.approx(
        expected, abs=1e-3
    )
    network = FromPixels(ensemble, work.data.weights)
    assert len(network.encoders) == 2
    program = export_program(network, work.manifest.stored_size)
    save_model(tmp_path / "model", program, torch.__version__, work.manifest, 8)
    coteach("export", tmp_path / "model", "--output", tmp_path / "out.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "out.onnx")
    assert session.run(None, {"images": work.pixels(val).gather()})[0] == pytest.approx(expected, abs=2e-3)
