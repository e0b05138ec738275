import json

import mlflow.pyfunc
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import safetensors.torch
import torch

from coteach.networks.members import Encoder, Ensemble, Member
from coteach.quality.types import Correction
from coteach.serving import exporting
from coteach.serving.export import FromPixels, export_program
from coteach.serving.packaging import save_model
from tests.support import COLOURS, REPOSITORY, encode, member_spec


def nested(kept, encoder, **settings):
    member = Member(member_spec(compression="nested", **settings).model_copy(update={"encoder": encoder}))
    member.mask.kept.fill_(kept)
    return member


@pytest.mark.parametrize("frozen", [False, True])
def test_onnx_answers_as_the_networks_do_with_heads_cut_to_their_kept_features(
    coteach, prepared, tmp_path, frozen
):
    torch.manual_seed(0)
    sizes = {"backbone": "timm/resnet10t", "crop_size": 10, "input_size": 32, "frozen_features": 512}
    spec = member_spec().encoder.model_copy(update=sizes if frozen else {})
    pair = Ensemble([nested(7, spec, t1=0.5, t2=1.3), nested(19, spec)], 0.3, flip=not frozen)
    correction = Correction(scale=1.5, biases=(0.1, 0, -0.2), matrix=np.eye(3)[::-1] / 10)
    ensemble, encoder = Ensemble([pair], 0.5, correction).eval(), Encoder(spec).eval()
    safetensors.torch.save_file(encoder.backbone.state_dict(), tmp_path / "weights")
    program = export_program(FromPixels(ensemble, {spec.id: tmp_path / "weights"}), 12)
    save_model(tmp_path / "model", program, torch.__version__, prepared.manifest, 8)

    assert "within" in coteach("export", tmp_path / "model", "--output", tmp_path / "out.onnx").stdout
    images = prepared.split("val").gather(np.arange(30))
    with torch.no_grad():
        pixels = torch.from_numpy(images)
        expected = ensemble({spec.input: encoder(pixels) if frozen else pixels}).numpy()
    session = onnxruntime.InferenceSession(tmp_path / "out.onnx")
    assert session.run(["probabilities"], {"images": images})[0] == pytest.approx(expected, abs=1e-4)
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["classes"]) == list(COLOURS)
    assert json.loads(metadata["preprocessing"])["size"] == 12
    assert json.loads(metadata["kept_features"]) == [7, 19]
    heads = [
        tuple(t.dims) for t in onnx.load(tmp_path / "out.onnx").graph.initializer if "head.weight" in t.name
    ]
    assert sorted(heads) == [(3, 7), (3, 19)]
    assert str(REPOSITORY).encode() not in (tmp_path / "out.onnx").read_bytes()


def test_a_conversion_that_fails_its_check_is_not_written(coteach, trial, tmp_path, monkeypatch):
    monkeypatch.setattr(exporting, "TOLERANCE", -1)
    result = coteach("export", trial / "model", "--output", tmp_path / "out.onnx", status=1)
    assert "nothing was written" in result.stderr and not list(tmp_path.iterdir())


def test_a_model_beyond_pytorchs_limit_for_one_file_is_refused_before_converting(
    coteach, trial, tmp_path, monkeypatch
):
    from torch.onnx._internal.exporter._onnx_program import _LARGE_MODEL_THRESHOLD

    assert exporting.MAX_BYTES_OF_WEIGHTS == _LARGE_MODEL_THRESHOLD == 1.5 * 2**30
    assert "1.5 GiB" in (REPOSITORY / "docs/models.md").read_text()
    monkeypatch.setattr(exporting, "MAX_BYTES_OF_WEIGHTS", 1000)
    assert (
        "too large" in coteach("export", trial / "model", "--output", tmp_path / "out.onnx", status=1).stderr
    )


def test_one_model_holds_several_encoders_at_several_resolutions(coteach, prepared, tmp_path):
    torch.manual_seed(0)
    shapes = [
        {"id": "small", "backbone": "tests.factories:patches", "input_size": 8, "frozen_features": 48},
        {"id": "large", "backbone": "tests.factories:maps", "input_size": 20, "frozen_features": 16},
        {"id": "trained", "backbone": "small_cnn", "input_size": 16},
    ]
    specs = [member_spec().encoder.model_copy(update=shape) for shape in shapes]
    members, encoders = [nested(9, spec).eval() for spec in specs], [Encoder(x).eval() for x in specs[:2]]
    for spec, encoder in zip(specs, encoders, strict=False):
        safetensors.torch.save_file(encoder.backbone.state_dict(), tmp_path / spec.id)
    network = FromPixels(Ensemble(members).eval(), {spec.id: tmp_path / spec.id for spec in specs[:2]})
    save_model(tmp_path / "model", export_program(network, 12), torch.__version__, prepared.manifest, 8)
    coteach("export", tmp_path / "model", "--output", tmp_path / "out.onnx")

    pixels = torch.from_numpy(images := prepared.split("val").gather(np.arange(8)))
    with torch.no_grad():
        inputs = [*(encoder(pixels) for encoder in encoders), pixels]
        alone = [Ensemble([m])({x.input: i}) for m, x, i in zip(members, specs, inputs, strict=True)]
    expected = torch.stack(alone).mean(0).numpy()
    session = onnxruntime.InferenceSession(tmp_path / "out.onnx")
    assert session.run(["probabilities"], {"images": images})[0] == pytest.approx(expected, abs=1e-4)
    served = mlflow.pyfunc.load_model(str(tmp_path / "model"))
    answer = served.predict(pd.DataFrame({"image": list(map(encode, images))}))
    assert answer.confidence.tolist() == pytest.approx(expected.max(1), abs=1e-4)
