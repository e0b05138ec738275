import pytest
import torch

from coteach.networks import features
from coteach.networks.devices import claim
from coteach.networks.features import FeatureExtractor
from coteach.networks.members import Encoder
from coteach.networks.random_pictures import random_pictures
from tests.support import member_spec

IMAGES = torch.from_numpy(random_pictures(64, 7))


def extractor(is_fast, backbone="vit_tiny_patch16_224"):
    torch.manual_seed(0)
    encoder = Encoder(member_spec(backbone, image_size=64).encoder)
    return FeatureExtractor(encoder, torch.device("cpu"), is_fast)


def through(extract, *chunks):
    return torch.cat(list(map(torch.from_numpy, extract(chunks, threads=2))))


@pytest.fixture(scope="module")
def exact():
    return through(extractor(is_fast=False), IMAGES)


@pytest.mark.parametrize(("half", "precision"), [(None, "8 bits"), (torch.bfloat16, "16 bits")])
def test_fast_features_are_close_to_the_exact_ones(exact, half, precision, monkeypatch):
    monkeypatch.setattr(features, "half_type", lambda device: half)
    threads, fast = (
        torch.get_num_threads(),
        through(extract := extractor(is_fast=True), IMAGES[:3], IMAGES[3:]),
    )
    assert extract.precision == precision and torch.get_num_threads() == threads
    assert torch.cosine_similarity(fast, exact).min() > 0.995 and not torch.equal(fast, exact)


def test_in_8_bits_an_images_features_do_not_depend_on_the_others(monkeypatch):
    monkeypatch.setattr(features, "half_type", lambda device: None)
    together, alone = (through(extractor(is_fast=True), images) for images in (IMAGES, IMAGES[4:5]))
    assert torch.equal(together[4:5], alone)


def test_a_backbone_that_rounding_spoils_stays_in_float32(exact, monkeypatch):
    monkeypatch.setattr(features, "MIN_COSINE", 1.1)
    assert torch.equal(through(extract := extractor(is_fast=True), IMAGES), exact)
    assert extract.precision == "float32"


def test_features_keep_no_other_token_alive():
    (part,) = extractor(is_fast=False)([IMAGES[:2]])
    assert part.base.untyped_storage().nbytes() == part.nbytes


@pytest.mark.parametrize("for_training", [False, True])
def test_on_a_gpu_only_training_rounds_to_tf32(for_training, monkeypatch):
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    claim({"CPU": torch.get_num_threads(), "GPU": 1}, for_training)
    allowed = {torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32}
    claim({"CPU": torch.get_num_threads()})
    torch.set_flush_denormal(False)
    assert allowed == {for_training}


def test_an_image_that_overflows_float16_is_computed_again(monkeypatch):
    monkeypatch.setattr(features, "half_type", lambda device: torch.float16)
    monkeypatch.setattr(features, "MIN_PARAMETERS_TO_ROUND", 0)
    encoder = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(12, 2, bias=False))
    encoder.spec = member_spec().encoder
    torch.nn.init.constant_(encoder[1].weight, 100)
    encoder.register_forward_pre_hook(lambda _, inputs: inputs[0].float())
    images = torch.tensor([1, 1, 1, 255], dtype=torch.uint8).view(4, 1, 1, 1).expand(4, 2, 2, 3)
    extract = FeatureExtractor(encoder, torch.device("cpu"), True)
    assert through(extract, images)[:, 0].tolist() == [1200, 1200, 1200, 306_000]
    assert extract.precision == "16 bits"
