import pytest
import timm
import torch

from coteach.networks.trainable import own_parameters, set_trainable

NETWORKS = {
    "resnet18": ({}, "layer3.1.conv1.weight"),
    "mobilenetv3_small_050": ({}, "blocks.4.0.conv_pw.weight"),
    "vit_tiny_patch16_224": ({"img_size": 32, "depth": 3}, "blocks.2.norm1.weight"),
}


@pytest.fixture(params=NETWORKS)
def name(request):
    return request.param


def build(name):
    torch.manual_seed(0)
    return timm.create_model(name, num_classes=0, **NETWORKS[name][0]).eval()


def test_the_last_blocks_learn_with_all_that_follows_them(name):
    set_trainable(network := build(name), "last_blocks")
    names = [key for key, _ in network.named_parameters()]
    learning = [key for key, x in network.named_parameters() if x.requires_grad]
    assert learning == names[names.index(NETWORKS[name][1]) :]


def test_adapters_change_nothing_at_first_and_alone_learn(name):
    network, images = build(name), torch.randn(2, 3, 32, 32)
    before, own = network(images), list(network.parameters())
    set_trainable(network, "adapters")
    after = network(images)
    assert torch.equal(after, before)
    after.square().sum().backward()
    assert list(map(id, own_parameters(network))) == list(map(id, own))
    assert all(x.grad is None for x in own)
    assert any(x.grad is not None and x.grad.any() for x in network.parameters())
