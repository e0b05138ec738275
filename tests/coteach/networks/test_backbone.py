"""Choosing a backbone by name, and training what was chosen."""

import pathlib

import pytest
import safetensors.torch
import timm
import torch
import torchvision
from torch.testing import assert_close

from coteach.core.errors import InputError
from coteach.data.run_data import PIXELS, RunData
from coteach.data.sizes import ImageStatistics, Sizes
from coteach.networks.backbones import Preprocessing
from coteach.networks.backbones.libraries import build_backbone, count_features, preprocessing_of
from coteach.networks.checkpoints import Checkpoint
from coteach.networks.choosing import choose_encoder
from coteach.networks.members import Encoder
from coteach.networks.specs import MAIN_ENCODER, MemberSpec
from coteach.runs.ledger import checkpoint_file
from orchestrator.config.loading import load_config
from tests.support import trial_spec
from trainables.engine.loop import TrainingLoop
from trainables.specs import Supervised, Training


def choose(name, side=12, size=None, **settings):
    overrides = {"backbone": {"name": name, **settings}, "data.image_size": size, "preset": "balanced"}
    config = load_config(None, overrides.items())
    return choose_encoder(config.main_encoder, config.data, ImageStatistics(side, side))


@pytest.fixture(scope="module")
def resnet18(tmp_path_factory):
    network, file = torchvision.models.resnet18().eval(), tmp_path_factory.mktemp("weights") / "resnet18.pth"
    torch.save(network.state_dict(), file)
    return network, file


@pytest.mark.parametrize(
    ("name", "side", "size", "sizes"),
    [
        ("small_cnn", 28, None, (28, 28, 28)),
        ("small_cnn", 500, None, (64, 64, 64)),
        ("small_cnn", 500, 224, (256, 224, 224)),
        ("small_cnn", 32, 224, (32, 32, 224)),
        ("test_resnet", 12, None, (12, 12, 32)),
        ("test_resnet", 500, None, (183, 160, 160)),  # Its own size is 160.
        ("test_vit", 12, None, (12, 12, 160)),
        ("test_vit", 500, 64, (64, 64, 64)),
        ("torchvision/alexnet", 32, None, (32, 32, 224)),  # It cannot take 32.
    ],
)
def test_sizes_suit_the_data_and_the_backbone(name, side, size, sizes):
    assert choose(name, side, size).sizes == Sizes(*sizes)


@pytest.mark.parametrize(
    "name",
    [
        *("timm/test_efficientnet", "test_vit", "torchvision/squeezenet1_1", "torchvision/googlenet"),
        *("torchvision/mobilenet_v3_small", "tests.factories:Flat", "tests.factories:maps"),
    ],
)
def test_a_backbone_trains_and_comes_back_from_its_checkpoint(name, prepared, tmp_path):
    member = MemberSpec(
        classes=3, encoder=choose(name, size=32).spec(prepared.manifest), compression="nested"
    )
    training = Training(batch_size=4, min_steps_per_epoch=2, max_steps_per_epoch=2)
    spec = trial_spec(
        prepared, tmp_path, method=Supervised(member=member), training=training, learning_rate=1e-3
    )
    loop = TrainingLoop(spec, torch.device("cpu"))
    (trained,) = loop.step.members
    before = next(trained.encoder.parameters()).clone()
    next(iter(loop))
    assert not torch.equal(before, next(trained.encoder.parameters()))
    (loaded,) = Checkpoint.load(checkpoint_file(tmp_path, 1)).members()
    images = torch.rand(2, 12, 12, 3) * 255
    assert_close(loaded.eval()(images), trained.eval()(images), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", ["timm/resnet18", "torchvision/resnet18"])
def test_pretrained_weights_come_with_their_own_size_and_normalisation(name, resnet18, prepared, tmp_path):
    original, file = resnet18
    network = choose(name, side=300, weights=file, frozen=True)
    assert (network.sizes, network.spec().frozen_features) == (Sizes(256, 224, 224), 512)
    (tmp_path / "weights").write_bytes(network.weights)
    encoder = Encoder(network.spec(prepared.manifest), tmp_path / "weights").eval()

    images = torch.randint(256, (2, 256, 256, 3), dtype=torch.uint8)
    theirs = torchvision.models.ResNet18_Weights.IMAGENET1K_V1.transforms()(images.permute(0, 3, 1, 2))
    assert_close(original.fc(encoder(images)), original(theirs), rtol=1e-3, atol=1e-3)


def test_a_trial_starts_from_the_pretrained_weights(prepared, tmp_path):
    original = timm.create_model("test_resnet")
    safetensors.torch.save_file(original.state_dict(), tmp_path / "model.safetensors")
    network = choose("test_resnet", weights=tmp_path / "model.safetensors")
    (tmp_path / "weights").write_bytes(network.weights)
    member = MemberSpec(classes=3, encoder=network.spec(prepared.manifest))
    data = RunData(entries={PIXELS: prepared.folder}, weights={MAIN_ENCODER: tmp_path / "weights"})
    spec = trial_spec(prepared, tmp_path, method=Supervised(member=member), data=data)
    (started,) = TrainingLoop(spec, torch.device("cpu")).step.members
    assert torch.equal(next(started.parameters()), next(original.parameters()))


def test_a_factorys_weights_have_a_steady_fingerprint():
    assert len({choose("tests.factories:maps", frozen=True).fingerprint for _ in range(2)}) == 1


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("resnet-18", "timm has no such model. Close names: resnet18"),
        ("timm/resnet18.a9_in1k", "Close names: resnet18.a"),
        ("torchvision/fasterrcnn_resnet50_fpn", "torchvision has no such model"),
        ("nowhere:build", "No module named 'nowhere'"),
        ("builtins:dict", "must return a torch.nn.Module"),
        ("torch.nn:Flatten3d", "AttributeError"),
        ("tests.factories:Branching", "Cannot use the backbone tests.factories:Branching"),
    ],
)
def test_an_unusable_backbone_is_refused_before_any_work(name, message):
    with pytest.raises(InputError, match=message):
        choose(name)


@pytest.mark.parametrize(
    ("name", "message"), [("resnet34", "the file lacks layer1.2"), ("resnet50", "size mismatch")]
)
def test_weights_of_another_network_are_refused(resnet18, name, message):
    with pytest.raises(InputError, match=message):
        choose(name, weights=resnet18[1])


def test_nothing_in_a_weights_file_is_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return pathlib.Path.touch, (tmp_path / "opened",)

    torch.save({"weight": Trap()}, tmp_path / "model.pth")
    with pytest.raises(InputError, match="not a state dict of plain tensors"):
        choose("test_resnet", weights=tmp_path / "model.pth")
    assert not (tmp_path / "opened").exists()


def test_an_edited_factory_is_another_network(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    codes = []
    for layer in "ReLU", "Tanh", "ReLU":
        (tmp_path / "edited.py").write_text(f"import torch\nbuild = torch.nn.{layer}\n")
        codes.append(choose("edited:build").code)
    assert codes[0] == codes[2] != codes[1]


def test_timms_old_names_have_the_habits_of_the_new_ones():
    known = {*timm.list_models(), *timm.list_pretrained()}  # A few old names lead to weights that are gone.
    renamed = {old: new for old, new in timm.models.get_deprecated_models().items() if new in known}
    assert len(renamed) > 100 and all(
        preprocessing_of(f"timm/{old}") == preprocessing_of(new) for old, new in renamed.items()
    )
    assert preprocessing_of("xception") == Preprocessing(299, (0.5, 0.5, 0.5), (0.5, 0.5, 0.5))


def test_torchvisions_transformers_are_built_for_the_size_of_their_weights():
    size = preprocessing_of("torchvision/vit_h_14").size
    with torch.device("meta"):
        assert (size, count_features(build_backbone("torchvision/vit_h_14", size), size)) == (518, 1280)
