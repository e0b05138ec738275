import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from trainables.engine.convolutions import use_fast_convolutions

KINDS = [
    {"kernel_size": 3, "padding": 1},
    {"kernel_size": 1},
    {"kernel_size": 5, "padding": 2, "groups": 64},
    {"kernel_size": 3, "padding": 0},
    {"kernel_size": 3, "padding": 2, "dilation": 2},
]


@settings(max_examples=150)
@given(st.sampled_from(KINDS), st.integers(1, 11), st.integers(1, 3), st.booleans(), st.booleans())
def test_outputs_and_gradients_are_those_of_pytorchs_convolution(kind, side, stride, bias, is_square):
    torch.manual_seed(side)
    side += 2 * (kind.get("padding") == 0)
    layer = nn.Conv2d(64, 128, stride=stride, bias=bias, **kind)
    maps = torch.randn(3, 64, side, side + (not is_square), requires_grad=True)
    gradient = torch.randn_like(layer(maps))

    def results():
        return (output := layer(maps)), *torch.autograd.grad(output, [maps, *layer.parameters()], gradient)

    expected, keys = results(), set(layer.state_dict())
    use_fast_convolutions(layer)
    for found, wanted in zip(results(), expected, strict=True):
        torch.testing.assert_close(found, wanted, atol=1e-4 * float(wanted.detach().abs().max()), rtol=0)
    assert set(layer.state_dict()) == keys
