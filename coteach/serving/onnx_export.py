"""An exported ensemble as ONNX, with its heads cut to their kept features."""

import logging
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnxruntime
import torch
from torch import fx, nn
from torch.export import ExportedProgram

INPUT, OUTPUT, OUTLIER_SCORE = "images", "probabilities", "outlier_score"


class _ProbabilitiesAlone(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images_BHWC: torch.Tensor) -> torch.Tensor:
        return self.network(images_BHWC)[0]


def cut_heads(network: fx.GraphModule) -> list[int]:
    """Where a head reads a Nested Dropout mask, give it only the first k* features. Returns each k*.

    It works on the graph, since that is all that a registered model holds.
    """
    graph, cut = network.graph, {}
    for head in graph.find_nodes(op="call_function", target=torch.ops.aten.linear.default):
        masked, weight = head.args[:2]
        if (
            masked.target != torch.ops.aten.mul.Tensor
            or getattr(masked.args[1], "target", None) != torch.ops.aten.le.Tensor
        ):
            continue
        if not (count := masked.args[1].args[1].target).endswith(".mask.kept"):
            continue
        kept = cut[count] = int(network.get_buffer(count))
        layer = network.get_submodule(weight.target.removesuffix(".weight"))
        layer.weight = nn.Parameter(layer.get_parameter("weight")[:, :kept].clone(), requires_grad=False)
        with graph.inserting_before(head):
            head.update_arg(0, graph.call_function(torch.ops.aten.slice.Tensor, (masked.args[0], 1, 0, kept)))
    graph.eliminate_dead_code()
    network.recompile()
    return list(cut.values())


def to_onnx(
    program: ExportedProgram, stored_size: int, metadata: Mapping[str, str], outliers: bool = False
) -> Any:
    """A `torch.onnx.ONNXProgram`. It uses `program` up."""
    network = program.module()
    kept = cut_heads(network)
    has_spare_output = len(program.graph_signature.user_outputs) > 1 and not outliers
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # They are about PyTorch's own insides.
        converted: Any = torch.onnx.export(
            _ProbabilitiesAlone(network) if has_spare_output else network,
            (torch.zeros(2, stored_size, stored_size, 3, dtype=torch.uint8),),
            input_names=[INPUT],
            output_names=[OUTPUT, OUTLIER_SCORE] if outliers else [OUTPUT],
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            verbose=False,
        )
    graph = converted.model.graph
    for part in graph, *graph.all_nodes():  # Stack traces, with the paths of the machine that trained it.
        part.metadata_props.clear()
    converted.model.metadata_props.update(metadata, kept_features=str(kept))
    return converted


def run_onnx(file: str, batches: list[np.ndarray], output: str = OUTPUT) -> list[np.ndarray]:
    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    return [session.run([output], {INPUT: images_BHWC})[0] for images_BHWC in batches]
