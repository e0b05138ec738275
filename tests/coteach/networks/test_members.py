import io

import pytest
import torch
from torch.testing import assert_close

from coteach.networks.backbones.built_in import VGG19
from coteach.networks.fitted_members import save_member
from coteach.networks.losses import recover_probabilities
from coteach.networks.members import Ensemble, Member
from coteach.networks.prediction import load_ensemble
from coteach.networks.specs import EnsembleSpec
from coteach.quality.ensembling import Selection
from coteach.serving.export import FromPixels, export_program
from coteach.serving.onnx_export import run_onnx, to_onnx
from tests.support import member_spec


@pytest.mark.parametrize("backbone", ["small_cnn", "preact_resnet18"])
@pytest.mark.parametrize("side", [4, 9, 28, 70])
def test_backbones_take_any_size(backbone, side):
    member = Member(member_spec(backbone, image_size=side))
    assert member(torch.zeros(2, side, side, 3, dtype=torch.uint8)).shape == (2, 3)


def test_preact_resnet18_has_its_usual_size():
    member = Member(member_spec("preact_resnet18", classes=10))
    assert sum(parameter.numel() for parameter in member.parameters()) == 11_172_170


def test_a_larger_stored_image_is_centre_cropped():
    member, images = Member(member_spec()).eval(), torch.rand(2, 16, 16, 3) * 255
    assert torch.equal(member(images), member(images[:, 2:14, 2:14]))


def test_an_ensemble_averages_each_members_recovered_probabilities():
    first, second = Member(member_spec()).eval(), Member(member_spec(t1=0.3, t2=1.5)).eval()
    images = torch.rand(4, 12, 12, 3) * 255
    mean = (first(images).softmax(1) + recover_probabilities(second(images), 0.3, 1.5)) / 2
    assert_close(Ensemble([first, second])(images), mean)
    assert_close(Ensemble([first, second], temperature=0.5)(images), mean**2 / (mean**2).sum(1, keepdim=True))


def test_an_ensemble_predicts_what_its_selection_promised():
    first, second = Member(member_spec()).eval(), Member(member_spec(t1=0.3, t2=1.5)).eval()
    images = torch.rand(4, 12, 12, 3) * 255
    with torch.no_grad():
        alone = torch.stack([Ensemble([member])(images) for member in (first, second)]).numpy()
        built = Ensemble([Ensemble([first], 0.7), Ensemble([second], 0.1)], 1.4)(images).numpy()
    assert_close(built, Selection({0: 0.7, 1: 0.1}, 1.4).predict(alone))


@pytest.mark.parametrize("backbone", ["small_cnn", "preact_resnet18"])
def test_the_export_gives_the_same_probabilities_at_any_batch_size(backbone):
    torch.manual_seed(0)
    nested = Member(member_spec(backbone, compression="nested", t1=0.5, t2=1.2))
    nested.mask.kept.fill_(5)
    ensemble = Ensemble([Ensemble([nested], 2), Member(member_spec(compression="dropout"))], temperature=0.3)
    exported = torch.export.load(
        io.BytesIO(export_program(FromPixels(ensemble, {}), stored_size=14))
    ).module()
    ensemble.eval()
    for count in 1, 2, 37:
        images = torch.randint(256, (count, 14, 14, 3), dtype=torch.uint8)
        assert_close(exported(images), ensemble(images))


def test_vgg_masks_its_two_sites_in_turn_and_keeps_k_star_at_the_second():
    member = Member(member_spec("vgg19_bn", image_size=16, compression="nested", sigma=1e-3))
    widths = {}

    def watch(name, layer):
        layer.register_forward_pre_hook(lambda _, inputs: widths.update({name: int(inputs[0].any(0).sum())}))

    watch("first", member.encoder.backbone.classifier[3])
    watch("second", member.head)
    images, masked = torch.rand(4, 16, 16, 3) * 255, []
    member.mask.kept.fill_(1)
    with torch.no_grad():
        for training in True, True, True, False, True:
            member.train(training)(images)
            masked.append([name for name, width in widths.items() if width <= 1])
    assert masked == [["first"], ["second"], ["first"], ["second"], ["second"]]


def test_vgg_has_torchvisions_layout():
    from torchvision.models import vgg19_bn

    with torch.device("meta"):
        ours, theirs = ({k: v.shape for k, v in net.state_dict().items()} for net in (VGG19(224), vgg19_bn()))
    assert ours.items() ^ theirs.items() == {
        ("first_sites_turn", ()),
        ("classifier.6.weight", (1000, 4096)),
        ("classifier.6.bias", (1000,)),
    }


@pytest.mark.parametrize(("learnt", "asked"), [(True, True), (True, False), (False, True)])
def test_only_a_network_that_learnt_any_turn_averages_over_quarter_turns(learnt, asked, tmp_path):
    torch.manual_seed(0)
    member = Member(member_spec(learnt_any_turn=learnt)).eval()
    save_member(member, file := tmp_path / "member.safetensors")
    ensemble = load_ensemble(EnsembleSpec(checkpoints={file: 1}, turns=asked))
    program = export_program(FromPixels(ensemble, {}), stored_size=12)
    images = torch.randint(256, (5, 12, 12, 3), dtype=torch.uint8)
    with torch.no_grad():
        logits = [member(images.rot90(turns, (1, 2))) for turns in range(4 if learnt and asked else 1)]
    expected = torch.stack(logits).mean(0).softmax(1)
    assert_close(torch.export.load(io.BytesIO(program)).module()(images), expected)
    if learnt and asked:
        to_onnx(torch.export.load(io.BytesIO(program)), 12, {}).save(onnx := tmp_path / "model.onnx")
        assert_close(torch.tensor(run_onnx(str(onnx), [images.numpy()])[0]), expected)
