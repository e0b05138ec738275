"""Hugging Face encoders, transformers at another resolution, and keeping the whole picture."""

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from PIL import Image

import coteach
from coteach.core.errors import InputError
from coteach.data.decoding import PADDING, Framing, decode
from coteach.data.run_data import PIXELS, RunData
from coteach.data.settings import Data
from coteach.data.sizes import ImageStatistics, Sizes
from coteach.networks.backbones import Preprocessing
from coteach.networks.checkpoints import Checkpoint
from coteach.networks.choosing import choose_encoder, frame
from coteach.networks.specs import MemberSpec
from coteach.runs.ledger import checkpoint_file
from orchestrator.config.loading import load_config
from tests.photographs import photograph, save_encoder
from tests.support import encode, trial_spec
from trainables.engine.loop import TrainingLoop
from trainables.specs import Supervised, Training

PICTURE = photograph(0, 0, (128, 128))
SQUARES = ImageStatistics(300, 300)


def choose(name, sides=SQUARES, cache=None, **settings):
    config = load_config(None, [("backbone", str(name)), *settings.items()], "quick")
    return choose_encoder(config.main_encoder, config.data, sides, cache, must_export=False)


@pytest.mark.parametrize("kind", ["dinov2", "vit", "clip", "resnet"])
def test_features_are_those_of_the_model_with_its_own_preprocessing(kind, tmp_path):
    model, processor = save_encoder(tmp_path, kind)
    picture = photograph(0, 0, (160, 128)) if kind == "vit" else PICTURE
    model = getattr(model, "vision_model", None) or model.base_model
    with torch.no_grad():
        output = model(processor(picture, return_tensors="pt").pixel_values)
    theirs = output.last_hidden_state[:, 0] if kind == "vit" else output.pooler_output.flatten(1)
    ours = torch.tensor(coteach.embed(picture, tmp_path).to_numpy())
    assert (ours - theirs).norm() < 0.02 * theirs.norm()


def test_embed_takes_what_predict_takes_and_names_an_unreadable_image(tmp_path):
    PICTURE.save(tmp_path / "a.png")
    images = [tmp_path / "a.png", encode(PICTURE), PICTURE.convert("RGBA"), np.asarray(PICTURE)]
    found = coteach.embed(images, "tests.factories:patches", settings={"data.image_size": 32})
    assert found.index[1:].tolist() == ["#1", "#2", "#3"] and np.ptp(found.to_numpy(), axis=0).max() < 1e-6
    with pytest.raises(coteach.InputError, match="Cannot read #1: not an image"):
        coteach.embed([PICTURE, b"text"], "tests.factories:patches")


def test_one_fine_tunes_at_another_size_and_its_checkpoint_needs_no_folder(prepared, tmp_path):
    save_encoder(tmp_path / "model", "vit")
    network = choose(
        tmp_path / "model", ImageStatistics(12, 12), **{"backbone.frozen": False, "data.image_size": 48}
    )
    (tmp_path / "model").rename(tmp_path / "gone")
    (tmp_path / "weights").write_bytes(network.weights)
    method = Supervised(member=MemberSpec(classes=3, encoder=network.spec()))
    moves = []
    for rate in 1, 0.01:
        training = Training(min_steps_per_epoch=2, max_steps_per_epoch=2, weight_decay=0, backbone_rate=rate)
        loop = TrainingLoop(
            trial_spec(
                prepared,
                tmp_path,
                data=RunData(entries={PIXELS: prepared.folder}, weights={"backbone": tmp_path / "weights"}),
                method=method,
                training=training,
            ),
            torch.device("cpu"),
        )
        (member,) = loop.step.members
        before = [next(part.parameters()).detach().clone() for part in (member.encoder, member.head)]
        next(iter(loop))
        (loaded,) = Checkpoint.load(checkpoint_file(tmp_path, 1)).members()
        after = (next(part.parameters()).detach() for part in (loaded.encoder, loaded.head))
        moves.append(np.array([(new - old).norm() for new, old in zip(after, before, strict=True)]))
    assert moves[1] / moves[0] == pytest.approx([0.01, 1], rel=0.05)


def test_local_weights_replace_an_encoders_own_and_must_fit(tmp_path):
    model, _ = save_encoder(tmp_path / "model")
    own = choose(tmp_path / "model", cache=tmp_path)
    assert choose(tmp_path / "model", cache=tmp_path) == own
    torch.nn.init.ones_(model.embeddings.cls_token)
    model.save_pretrained(tmp_path / "other")
    given = choose(
        tmp_path / "model", cache=tmp_path, **{"backbone.weights": tmp_path / "other/model.safetensors"}
    )
    (tmp_path / "other/model.safetensors").replace(tmp_path / "model/model.safetensors")
    assert own.fingerprint != given.fingerprint == choose(tmp_path / "model", cache=tmp_path).fingerprint
    safetensors.torch.save_file({"other": torch.ones(1)}, tmp_path / "model/model.safetensors")
    with pytest.raises(InputError, match="its weights lack embeddings"):
        choose(tmp_path / "model")


def test_a_folders_pickle_is_not_opened(tmp_path):
    model, _ = save_encoder(tmp_path)
    (tmp_path / "model.safetensors").unlink()
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    with pytest.raises(InputError, match=r"model\.safetensors"):
        choose(tmp_path)


@pytest.mark.parametrize(
    ("name", "message"), [("./nowhere", "no folder"), ("nobody/nothing", "Cannot fetch")]
)
def test_an_encoder_that_is_not_there_is_refused(name, message):
    with pytest.raises(InputError, match=message):
        choose(name)


def test_a_timm_transformers_local_weights_serve_another_resolution(tmp_path):
    safetensors.torch.save_file(timm.create_model("test_vit").state_dict(), tmp_path / "vit.safetensors")
    network = choose("test_vit", **{"backbone.weights": tmp_path / "vit.safetensors", "data.image_size": 64})
    assert safetensors.torch.load(network.weights)["network.pos_embed"].shape[1] == 1 + 4 * 4


@pytest.mark.parametrize(
    ("fit", "elongated", "chosen", "stored"),
    [
        ("auto", 0.1, "crop", 146),
        ("auto", 0.5, "squash", 128),
        ("crop", 1, "crop", 146),
        ("pad", 0, "pad", 128),
    ],
)
def test_the_whole_picture_is_kept_if_asked_or_if_a_crop_would_lose_much(fit, elongated, chosen, stored):
    network = choose(
        "small_cnn", ImageStatistics(300, 300, 900, elongated), **{"data.fit": fit, "data.image_size": 128}
    )
    assert (network.framing.fit, network.sizes) == (chosen, Sizes(stored, 128, 128))


def test_a_teacher_that_chooses_its_views_sees_both_ends_of_a_cameras_picture():
    sides = ImageStatistics(300, 300, 400)
    sizes, framing = frame(Data(), sides, 224, Preprocessing(), cuts_border=False)
    assert (framing.fit, sizes) == ("squash", Sizes(224, 224, 224))
    assert frame(Data(fit="crop"), sides, 224, Preprocessing(), cuts_border=False)[1].fit == "crop"


def test_padding_and_squashing_keep_a_pictures_ends():
    banner = Image.new("RGB", (400, 100), "white")
    banner.paste("red", (0, 0, 50, 100))
    cropped, padded, squashed = (
        decode(encode(banner), 32, Framing(fit)) for fit in ("crop", "pad", "squash")
    )
    assert cropped.min() == 255 and (squashed[:, 0] == (255, 0, 0)).all()
    assert (padded[12:20, 0] == (255, 0, 0)).all() and (padded[:12] == PADDING).all()
