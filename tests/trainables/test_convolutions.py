import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from coteach.networks.private_torch import cpu_has_bfloat16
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


@pytest.mark.skipif(not cpu_has_bfloat16(), reason="Emulated bfloat16 can crash.")
@pytest.mark.parametrize("side", [2, 8])
@pytest.mark.parametrize(("kind", "tolerance"), [(KINDS[0], 0.02), (KINDS[1], 0.02), (KINDS[2], 1e-5)])
def test_in_16_bits_errors_stay_small_and_depthwise_gradients_are_exact(kind, tolerance, side):
    torch.manual_seed(0)
    layer, maps = nn.Conv2d(64, 64, **kind), torch.randn(3, 64, side, side).bfloat16()
    gradient = torch.randn_like(maps)
    (expected,) = torch.autograd.grad(layer(maps.float()), layer.weight, gradient.float())
    use_fast_convolutions(layer)
    with torch.autocast("cpu", torch.bfloat16):
        output = layer(maps)
    (found,) = torch.autograd.grad(output, layer.weight, gradient)
    assert output.dtype == torch.bfloat16
    torch.testing.assert_close(found, expected, atol=tolerance * float(expected.abs().max()), rtol=0)
