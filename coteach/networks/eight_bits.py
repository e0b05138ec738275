"""Running a network's linear layers in 8-bit integers on a CPU, through onnxruntime's kernel.

The network stays in PyTorch, so any backbone will do, and nothing has to be exported.
Suffixes give shapes: T tokens, I inputs, O outputs.
"""

import numpy as np
import onnxruntime
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

# Smaller products gain less than the conversions cost.
MIN_WIDTH, MIN_TOKENS = 96, 16
# Seven bits. With eight, the kernel for CPUs without VNNI overflows.
LARGEST_WEIGHT = 63
# A layer that is this far off on the examples stays in float32.
MAX_RELATIVE_ERROR = 0.08


class EightBitProduct:
    """In place of a linear layer's `forward`. It scales a batch as a whole, so give it single images."""

    def __init__(self, layer: nn.Linear, examples_TI: Tensor) -> None:
        # A few input channels are far larger than the rest. Half of that is moved into the weights.
        of_inputs_I, of_weights_I = (x.square().mean(0).sqrt() for x in (examples_TI, layer.weight))
        ratios_I = (of_weights_I + 0.05 * of_weights_I.mean()) / (of_inputs_I + 0.2 * of_inputs_I.mean())
        self._balance_I = ratios_I.sqrt().nan_to_num(1, 1).clamp(min=1e-6)
        weights_IO = (layer.weight / self._balance_I).T
        steps_O = weights_IO.abs().amax(0).clamp(min=1e-20) / LARGEST_WEIGHT
        constants = {
            "weights": (weights_IO / steps_O).round().to(torch.int8),
            "steps": steps_O,
            "biases": torch.zeros_like(steps_O) if layer.bias is None else layer.bias,
        }
        node = helper.make_node(
            "DynamicQuantizeMatMul", ["x", "weights", "steps", "", "biases"], ["y"], domain="com.microsoft"
        )
        x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in "xy")
        stored = [
            numpy_helper.from_array(value.contiguous().numpy(), name) for name, value in constants.items()
        ]
        model = helper.make_model(
            helper.make_graph([node], "linear", [x], [y], stored),
            ir_version=10,
            opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)],
        )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.enable_cpu_mem_arena = False
        options.enable_mem_pattern = False
        self._session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )

    def __call__(self, inputs: Tensor) -> Tensor:
        balanced = np.ascontiguousarray((inputs * self._balance_I).numpy())
        return torch.from_numpy(self._session.run(None, {"x": balanced})[0])


def use_eight_bits(network: nn.Module, examples: Tensor) -> list[nn.Linear]:
    """Change the layers that gain by it, judging by one pass of the examples. Returns those layers."""
    products: dict[nn.Linear, EightBitProduct] = {}

    def try_out(layer: nn.Linear, arguments: tuple[Tensor, ...], exact: Tensor) -> None:
        inputs_TI = arguments[0].flatten(0, -2)
        if len(inputs_TI) >= MIN_TOKENS * len(examples):
            product = EightBitProduct(layer, inputs_TI)
            if (product(arguments[0]) - exact).norm() <= MAX_RELATIVE_ERROR * exact.norm():
                products[layer] = product

    wide = [m for m in network.modules() if type(m) is nn.Linear and min(m.weight.shape) >= MIN_WIDTH]
    hooks = [layer.register_forward_hook(try_out) for layer in wide]
    if hooks:
        network(examples)
    for hook in hooks:
        hook.remove()
    for layer, product in products.items():
        vars(layer)["forward"] = product
    return list(products)


def use_float32(layers: list[nn.Linear]) -> None:
    for layer in layers:
        del layer.forward
